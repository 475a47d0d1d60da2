"""Each adapter against a bare script that uses its library the same way: ./run python benchmarks/bare.py

The scripts are those that `advise` writes. The two take turns, an epoch each, in one process of the loader's env,
on generated noise at 256 px. `calibrate` measures what the timed loop adds to the adapter.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts"))
SIZE, BATCH_SIZE, WORKERS, TARGET = 256, 64, 2, 0.95


def take_turns(job: dict[str, Any], turns: int) -> None:
    """Runs in the loader's env, in the folder with the script."""
    import importlib

    import torch

    from loaderbench.running.ranks import Ranks
    from loaderbench.running.request import make_request
    from loaderbench.toolkit.importing import import_file

    def seconds(batches: Iterable[Any]) -> float:
        started = time.perf_counter()
        for _ in batches:
            pass
        return time.perf_counter() - started

    adapter, script = import_file(job["adapter"]), importlib.import_module("load_data")
    if hasattr(script, "convert"):
        script.STORE.mkdir()
        script.convert(script.list_samples(), script.STORE)
    sides = [adapter.read(make_request(job, Ranks(0, 1, torch.device("cpu"), None))).epoch, script.make_loader()]
    times: list[list[float]] = [[], []]
    for number in range(turns + 1):
        for side in (0, 1) if number % 2 else (1, 0):
            times[side].append(seconds(sides[side](number)))
    Path("ratios.json").write_text(json.dumps([bare / own for own, bare in zip(*times, strict=True)][1:]))


def main() -> None:
    import numpy as np
    from PIL import Image

    from loaderbench.advice import sampling, standalone
    from loaderbench.commands import workflow
    from loaderbench.planning.entries import shipped_loaders
    from loaderbench.planning.study import write_yaml
    from loaderbench.report.statistics import mean_interval

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--recipes", nargs="+", default=["default", "tuned"])
    parser.add_argument("--samples", type=int, default=1024)
    parser.add_argument("--turns", type=int, default=6)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        generator = np.random.default_rng(0)
        for index in range(arguments.samples):
            (folder := Path("images", str(index % 20))).mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(0, 256, (SIZE, SIZE, 3), np.uint8)).save(folder / f"{index}.jpg")
        grid = {"dataset": "noise", "loader": arguments.loaders, "recipe": arguments.recipes}
        study = {"datasets": {"noise": {"kind": "folder", "path": "images", "size": SIZE}}, "device": "cpu"}
        path = write_yaml(Path("bare.yaml"), study | {"experiments": {"all": grid}})
        subprocess.run(workflow.command(path, [], "--conda-create-envs-only"), check=True, capture_output=True)
        subprocess.run(workflow.command(path, [], "stores"), check=True, capture_output=True)
        listed = subprocess.check_output(workflow.command(path, [], "--list-conda-envs"), text=True)
        envs = dict(re.findall(r"(\w+)\.yaml\t\t(\S+)", listed))
        plan, whole = workflow.plan_of(path, []), sampling.survey(Path("images").absolute(), None)

        print("loader, recipe: the adapter's speed as a share of the script's (95% interval)")
        for job in (plan["jobs"][row["audit"]] for row in plan["rows"]):
            loader, recipe = job["cell"]["loader"], job["cell"]["recipe"]
            (folder := Path(f"{loader}-{recipe}").absolute()).mkdir()
            script = standalone.script(whole, SIZE, loader, recipe, WORKERS, BATCH_SIZE, "cpu", resize=False)
            (folder / "load_data.py").write_text(script)
            variables = dict.fromkeys(("HOME", "TMPDIR", "PYTHONPATH"), str(folder)) | job["variables"]
            variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
            python = Path(envs[loader], "bin", "python").absolute()
            command = [str(python), __file__, "--take-turns", json.dumps(job), str(arguments.turns)]
            ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
            if not (folder / "ratios.json").exists():
                sys.exit(ran.stderr)
            share, low, high = mean_interval(json.loads((folder / "ratios.json").read_text()))
            verdict = "" if share >= TARGET else ", under the target" + " but within the noise" * (high >= TARGET)
            print(f"{loader}, {recipe}: {share:.0%} ({low:.0%} to {high:.0%}){verdict}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--take-turns"]:
        take_turns(json.loads(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
