"""`advise` against the whole grid, and the epoch that it predicts: ./run python benchmarks/advice.py grid PHOTOS

`grid` holds the pick and its time against a study of every candidate. `epoch` links the photos over and over into a
dataset ten times the sample, and times real epochs of it. `first` installs a wheel on an empty cache, and times the
first advice; it needs the network. PHOTOS is a folder of class folders.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.advice import sampling  # noqa: E402
from loaderbench.commands.advise import worker_counts  # noqa: E402
from loaderbench.planning.entries import shipped_loaders  # noqa: E402
from loaderbench.planning.yaml_files import write_yaml  # noqa: E402

CELL = ["loader", "recipe", "workers"]


def loaderbench(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([ROOT / "run", "loaderbench", *map(str, arguments)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def advise(photos: Path, arguments: argparse.Namespace, *more: object) -> dict[str, Any]:
    common = ["advise", photos, "--loaders", *arguments.loaders, *more]
    loaderbench(*common, "--conda-create-envs-only")
    seconds = loaderbench(*common, "--budget", arguments.budget, "--json", "advice.json")
    advice = json.loads(Path("advice.json").read_text()) | {"seconds": seconds}
    raced = {each["loader"] for each in advice["raced"]}
    print(
        f"Advice: {[advice[key] for key in CELL]} in {seconds:.0f} s, of {len(raced)} loaders, on {advice['hardware']}"
    )
    for each in (each for each in advice["raced"] if each["verdict"] != "slower" and each["relative_high"]):
        print(
            f"  {[each[key] for key in CELL]}, {each['verdict']}: ±{each['relative_high'] / each['relative'] - 1:.1%}"
        )
    print(f"  conclusive: {advice['conclusive']}", flush=True)
    return advice


def study(photos: Path, grid: dict[str, Any], **settings: Any) -> tuple[pd.DataFrame, float]:
    experiments = {"grid": {"dataset": "photos", "transform": "imagenet", **grid}}
    content = {"datasets": {"photos": {"kind": "folder", "path": str(photos)}}, "experiments": experiments}
    seconds = loaderbench("run", write_yaml(Path("grid.yaml"), content | {"ceilings": False} | settings))
    return pd.read_csv("results/grid/summary.csv").query("status == 'ok'").set_index(CELL), seconds


def against_grid(photos: Path, arguments: argparse.Namespace) -> None:
    advice, (usual, *others) = advise(photos, arguments), worker_counts()
    grid = {"loader": arguments.loaders, "recipe": ["default", "tuned"], "workers": [usual, *others]}
    summary, seconds = study(photos, grid, seconds=2, repeats=arguments.repeats, one_reference=True)
    rates = summary.samples_per_s
    share = rates[tuple(advice[key] for key in CELL)] / rates.max()
    print(f"Pick: {share:.0%} of the speed of the grid's best, {rates.idxmax()}")
    print(f"Time: {advice['seconds'] / seconds:.0%} of the {seconds:.0f} s for all {len(rates)} cells")


def against_epochs(photos: Path, arguments: argparse.Namespace) -> None:
    files = sampling.survey(photos, None).files
    for index, name in zip(range(10 * arguments.samples), itertools.cycle(files), strict=False):
        link = Path("whole", Path(name).parts[0], f"{index}{Path(name).suffix}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photos / name)
    advice = advise(Path("whole").absolute(), arguments, "--samples", arguments.samples)
    raced = {
        tuple(each[key] for key in CELL): each for each in advice["raced"] if each["workers"] == worker_counts()[0]
    }
    grid = {"loader": list(dict.fromkeys(["pytorch", *arguments.loaders])), "recipe": ["default", "tuned"]}
    # Long runs in turns cover whole epochs, and leave the machine's drift out of the ratios.
    seconds = 1.2 * advice["whole"]["samples"] / advice["plain_samples_per_s"]
    summary, _ = study(Path("whole").absolute(), grid | {"workers": worker_counts()[0]}, seconds=seconds, repeats=1)
    for cell, each in raced.items():
        real = summary.loc[cell]
        print(
            f"{cell}: predicted {each['samples_per_s']:.0f}/s, {each['relative']:.2f}× the baseline; "
            f"measured {real.samples_per_s:.0f}/s, {real.relative:.2f}×"
        )


def first_advice(photos: Path, arguments: argparse.Namespace) -> None:
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", ROOT], check=True)
    path = os.pathsep.join(part for part in os.environ["PATH"].split(os.pathsep) if "loaderbench" not in part)
    clean = os.environ | {"XDG_CACHE_HOME": str(Path("cache").absolute()), "PATH": path, "PYTHONPATH": ""}
    started = time.perf_counter()
    command = ["venv/bin/loaderbench", "advise", str(photos), "--json", "advice.json"]
    with subprocess.Popen(command, env=clean, stdout=sys.stderr) as process:
        while process.poll() is None and not Path("advice.json").exists():
            time.sleep(0.5)
        print(f"First advice: {time.perf_counter() - started:.0f} s after the install")
        process.send_signal(signal.SIGINT)


def main() -> None:
    benchmarks = {"grid": against_grid, "epoch": against_epochs, "first": first_advice}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--repeats", type=int, default=2, help="of the grid")
    parser.add_argument("--samples", type=int, default=1024, help="for `epoch`")
    arguments = parser.parse_args()
    photos = arguments.photos.resolve()
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        benchmarks[arguments.what](photos, arguments)


if __name__ == "__main__":
    main()
