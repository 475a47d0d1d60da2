"""`advise` against the exhaustive grid, its budget and the epoch it predicts: ./run python benchmarks/advice.py PHOTOS

PHOTOS is a folder of class folders. Its images are linked over and over into a dataset ten times the sample.
"""

import argparse
import itertools
import json
import os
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
from loaderbench.report.statistics import is_tie  # noqa: E402

CELL = ["loader", "recipe", "workers"]


def loaderbench(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([ROOT / "run", "loaderbench", *map(str, arguments)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def study(name: str, dataset: dict[str, Any], grid: dict[str, Any]) -> tuple[pd.DataFrame, float]:
    experiments = {name: {"dataset": "photos", **grid}}
    content = {"datasets": {"photos": dataset}, "seconds": 2, "experiments": experiments}
    seconds = loaderbench("run", write_yaml(Path(f"{name}.yaml"), content))
    return pd.read_csv(f"results/{name}/runs.csv"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--transform", default="imagenet", help="a preset")
    parser.add_argument("--tight-budget", type=int, default=90, help="seconds")
    arguments = parser.parse_args()
    photos = sampling.survey(arguments.photos.resolve(), None)

    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        for index, name in zip(range(10 * arguments.samples), itertools.cycle(photos.files), strict=False):
            link = Path("whole", Path(name).parts[0], f"{index}{Path(name).suffix}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photos.root / name)
        common = ["advise", "whole", "--json", "advice.json", "--samples", arguments.samples, "--size", arguments.size]
        common += ["--batch-size", arguments.batch_size, "--transform", arguments.transform]
        dataset = {"kind": "folder", "path": "whole", "size": arguments.size}
        batch = {"batch_size": arguments.batch_size, "transform": arguments.transform}

        loaderbench(*common, "--conda-create-envs-only")
        advice_s = loaderbench(*common, "--loaders", *arguments.loaders)
        advice = json.loads(Path("advice.json").read_text())
        pick = tuple(advice[key] for key in CELL)
        runs, _ = study("epoch", dataset, dict(zip(CELL, pick, strict=True)) | batch | {"epochs": 2, "repeats": 2})
        error = advice["epoch_s"] / runs.epoch2_s.mean() - 1
        print(
            f"Epoch: predicted {advice['epoch_s']:.1f} s, measured {runs.epoch2_s.mean():.1f} s: {error:+.0%}",
            flush=True,
        )

        loaderbench(*common, "--budget", f"{arguments.tight_budget}s")
        print(
            f"Budget: {json.loads(Path('advice.json').read_text())['took_s']:.0f} s of {arguments.tight_budget} s",
            flush=True,
        )

        grid = {"loader": arguments.loaders, "recipe": ["default", "tuned"], "workers": worker_counts()}
        runs, grid_s = study("grid", dataset | {"samples": arguments.samples}, grid | batch)
        rates = runs.groupby(CELL).samples_per_s.apply(list)
        means = runs.groupby(CELL).samples_per_s.mean()
        best = means.idxmax()
        tie = "a tie" if is_tie(rates[pick], rates[best]) else "no tie"
        share, named = means[pick] / means[best], ", ".join(map(str, best))
        print(f"Pick: {pick} has {share:.0%} of the speed of the grid's best, {named}: {tie}")
        print(f"Time: {advice_s:.0f} s, against {grid_s:.0f} s for all {len(means)} cells: {advice_s / grid_s:.0%}")


if __name__ == "__main__":
    main()
