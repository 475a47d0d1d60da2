"""`advise` against the whole grid, and the epoch that it predicts: ./run python benchmarks/advice.py grid PHOTOS

`finalists` gives the widths of a race's intervals. `grid` also holds the pick and its time against a study of every
candidate. `epoch` links the photos over and over into a dataset ten times the sample, and times real epochs of it.
`first` installs a wheel on an empty cache, and times the first advice; it needs the network. PHOTOS is a folder of
class folders.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from harness import ROOT, add_keep, loaderbench, photos_in, run_study, working_folder

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.advise.planning import worker_counts
from loaderbench.host.hardware import usable_cores
from loaderbench.study.entries import shipped_loaders
from loaderbench.study.yaml_files import write_yaml

CELL = ["loader", "recipe", "workers"]


def said(cell: Iterable[object]) -> str:
    return "{} ({}, {} workers)".format(*cell)


def advise(photos: Path, arguments: argparse.Namespace, *more: object) -> dict[str, Any]:
    common = ["advise", photos, "--loaders", *arguments.loaders, *more]
    common += ["--shrink", *arguments.shrink] if arguments.shrink != ["usual"] else []
    seconds = loaderbench(*common, "--budget", arguments.budget, "--json", "advice.json")
    advice = json.loads(Path("advice.json").read_text()) | {"seconds": seconds}
    raced = {each["loader"] for each in advice["raced"]}
    print(f"Advice: {said(map(advice.get, CELL))} in {seconds:.0f} s, of {len(raced)} loaders, on {advice['hardware']}")
    for each in (each for each in advice["raced"] if each["verdict"] != "slower"):
        error = f"±{each['relative_high'] / each['relative'] - 1:.1%}" if each["relative_high"] else "no interval"
        print(f"  {said(map(each.get, CELL))}, {each['verdict']}: {error}")
    if shrunk := advice["shrunk"]:
        gain = "{value:.2f}× the pick".format_map(shrunk["gain_over_pick"])
        print(f"  on {shrunk['shrink']}: {said(map(shrunk.get, CELL))}, {gain}")
    print(f"  conclusive: {advice['conclusive']}", flush=True)
    return advice


def study(name: str, photos: Path, grids: list[dict[str, Any]], **settings: Any) -> tuple[pd.DataFrame, float]:
    """All in turns with the race's baseline."""
    grids = [{"loader": "pytorch", "workers": worker_counts(usable_cores())[0]}, *grids]
    experiments = {f"e{at}": {"dataset": "photos", "transform": "imagenet", **grid} for at, grid in enumerate(grids)}
    content: dict[str, Any] = {"datasets": {"photos": {"kind": "folder", "path": str(photos)}}}
    content |= {"experiments": experiments, "ceilings": False, "one_reference": True} | settings
    summary, seconds = run_study(write_yaml(Path(f"{name}.yaml"), content))
    return summary.drop_duplicates(CELL).set_index(CELL), seconds


def grids_of(cells: Iterable[tuple[str, str, int]]) -> list[dict[str, Any]]:
    return [{"loader": loader, "recipe": recipe, "workers": int(workers)} for loader, recipe, workers in cells]


def against_grid(photos: Path, arguments: argparse.Namespace) -> None:
    advice = advise(photos, arguments)
    grid = {"loader": arguments.loaders, "recipe": ["default", "tuned"], "workers": worker_counts(usable_cores())}
    summary, seconds = study("grid", photos, [grid], seconds=2, repeats=arguments.repeats)
    print(f"Time: {advice['seconds'] / seconds:.0%} of the {seconds:.0f} s for all {len(summary)} cells", flush=True)
    # The highest of so many short measurements is partly luck, so the leaders are timed afresh.
    pick = tuple(advice[key] for key in CELL)
    leaders = grids_of(dict.fromkeys([pick, *summary.samples_per_s.nlargest(3).index]))
    final, _ = study("final", photos, leaders, seconds=6, repeats=2, precision="3%")
    for name, table in (("the grid", summary), ("the grid's leaders, timed again", final)):
        best = table.samples_per_s.idxmax()
        share = table.samples_per_s[pick] / table.samples_per_s[best]
        error = math.hypot(*(table.relative_high[cell] / table.relative[cell] - 1 for cell in (pick, best)))
        print(f"Pick: {share:.0%}{f' ±{error:.0%}' * (pick != best)} of the best of {name}, {said(best)}")


def against_epochs(photos: Path, arguments: argparse.Namespace) -> None:
    files = [str(path.relative_to(photos.resolve())) for path in photos_in(photos)]
    for index, name in zip(range(10 * arguments.samples), itertools.cycle(files), strict=False):
        link = Path("whole", Path(name).parts[0], f"{index}{Path(name).suffix}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photos / name)
    advice = advise(Path("whole").absolute(), arguments, "--samples", arguments.samples)
    usual = (each for each in advice["raced"] if each["workers"] == worker_counts(usable_cores())[0])
    raced = {tuple(each[key] for key in CELL): each for each in usual}
    # Long runs in turns cover whole epochs, and leave the machine's drift out of the ratios.
    seconds = advice["whole"]["samples"] / advice["plain_samples_per_s"]
    summary, _ = study("epochs", Path("whole").absolute(), grids_of(raced), seconds=seconds, repeats=1)
    for cell in summary.index.intersection(list(raced)):
        predicted, real = raced[cell], summary.loc[cell]
        print(
            f"{said(cell)}: predicted {predicted['samples_per_s']:.0f}/s, {predicted['relative']:.2f}× the baseline; "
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
        seconds = time.perf_counter() - started
        process.terminate()
    advice = json.loads(Path("advice.json").read_text())
    if not advice["loader"]:
        sys.exit("no loader finished a run")
    print(f"First advice: {said(map(advice.get, CELL))}, {seconds:.0f} s after the install, on {advice['hardware']}")


def main() -> None:
    benchmarks: dict[str, Callable[[Path, argparse.Namespace], object]]
    benchmarks = {"finalists": advise, "grid": against_grid, "epoch": against_epochs, "first": first_advice}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders())
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--shrink", nargs="+", default=["none"], help="as for advise, or `usual` for its default")
    parser.add_argument("--repeats", type=int, default=2, help="of the grid")
    parser.add_argument("--samples", type=int, default=1024, help="for `epoch`")
    add_keep(parser)
    arguments = parser.parse_args()
    photos = arguments.photos.resolve()
    with working_folder(arguments.keep):
        benchmarks[arguments.what](photos, arguments)


if __name__ == "__main__":
    main()
