"""`advise` against the whole grid, and the epoch that it predicts: ./run python benchmarks/advice.py grid PHOTOS

`finalists` gives the widths of a race's intervals. `grid` also holds the pick and its time against a study of every
candidate. `epoch` links the photos over and over into a dataset ten times the sample, and times real epochs of it.
`first` installs a wheel on an empty cache, and times the provisional result by phase; it needs the network.
PHOTOS is a folder of class folders.
"""

import argparse
import itertools
import json
import math
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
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
# The lines with which the phases before the provisional result begin.
PHASES = {
    r"^Installing conda": "installing conda",
    r"^The budget is|round \d+: (?!the audit)": "starting Snakemake",
    r"Making the env (\w+)": r"making the env \1",
    r"\] dataset ": "the baseline's audit",
    r"\] audit .*\bpytorch on ": "the timed runs",
    r"round \d+: the audit": "the pick's audit",
    r"\] audit ": "the export",
}


def name_of(cell: Iterable[object]) -> str:
    return "{} ({}, {} workers)".format(*cell)


def cell_of(candidate: dict[str, Any]) -> tuple[Any, ...]:
    """Returns the loader, recipe and workers of a candidate in advice.json."""
    return tuple(candidate[key] for key in CELL)


def advise(photos: Path, arguments: argparse.Namespace, *extra_flags: object) -> dict[str, Any]:
    """Runs `advise` and prints a summary. Returns its JSON, with the `seconds` that it took."""
    command = ["advise", photos, "--loaders", *arguments.loaders, *extra_flags]
    if arguments.shrink != ["usual"]:
        command += ["--shrink", *arguments.shrink]
    seconds = loaderbench(*command, "--budget", arguments.budget, "--json", "advice.json")
    advice = json.loads(Path("advice.json").read_text()) | {"seconds": seconds}
    print_summary(advice)
    return advice


def print_summary(advice: dict[str, Any]) -> None:
    """Prints the pick, and the interval of each candidate that was not shown to be slower."""
    loaders = {candidate["loader"] for candidate in advice["raced"]}
    pick = name_of(map(advice.get, CELL))
    print(f"Advice: {pick} in {advice['seconds']:.0f} s, of {len(loaders)} loaders, on {advice['hardware']}")
    for candidate in advice["raced"]:
        if candidate["verdict"] == "slower":
            continue
        error = "no interval"
        if candidate["relative_high"]:
            error = f"±{candidate['relative_high'] / candidate['relative'] - 1:.1%}"
        print(f"  {name_of(cell_of(candidate))}, {candidate['verdict']}: {error}")
    shrunk = advice["shrunk"]
    if shrunk:
        gain = shrunk["gain_over_pick"]["value"]
        print(f"  on {shrunk['shrink']}: {name_of(map(shrunk.get, CELL))}, {gain:.2f}× the pick")
    print(f"  conclusive: {advice['conclusive']}", flush=True)


def study(name: str, photos: Path, grids: list[dict[str, Any]], **settings: Any) -> tuple[pd.DataFrame, float]:
    """Runs these grids, interleaved with the race's baseline. Returns a row for each cell, and the seconds taken."""
    grids = [{"loader": "pytorch", "workers": worker_counts(usable_cores())[0]}, *grids]
    experiments = {f"e{at}": {"dataset": "photos", "transform": "imagenet", **grid} for at, grid in enumerate(grids)}
    content: dict[str, Any] = {"datasets": {"photos": {"kind": "folder", "path": str(photos)}}}
    content |= {"experiments": experiments, "ceilings": False, "one_reference": True} | settings
    summary, seconds = run_study(write_yaml(Path(f"{name}.yaml"), content))
    return summary.drop_duplicates(CELL).set_index(CELL), seconds


def grids_for(cells: Iterable[tuple[str, str, int]]) -> list[dict[str, Any]]:
    return [{"loader": loader, "recipe": recipe, "workers": int(workers)} for loader, recipe, workers in cells]


def against_grid(photos: Path, arguments: argparse.Namespace) -> None:
    advice = advise(photos, arguments)
    grid = {"loader": arguments.loaders, "recipe": ["default", "tuned"], "workers": worker_counts(usable_cores())}
    summary, seconds = study("grid", photos, [grid], seconds=2, repeats=arguments.repeats)
    print(f"Time: {advice['seconds'] / seconds:.0%} of the {seconds:.0f} s for all {len(summary)} cells", flush=True)
    # The highest of so many short measurements is partly luck, so the leaders are timed afresh.
    pick = cell_of(advice)
    leaders = grids_for(dict.fromkeys([pick, *summary.samples_per_s.nlargest(3).index]))
    final, _ = study("final", photos, leaders, seconds=6, repeats=2, precision="3%")
    for name, table in (("the grid", summary), ("the grid's leaders, timed again", final)):
        best = table.samples_per_s.idxmax()
        share = table.samples_per_s[pick] / table.samples_per_s[best]
        error = math.hypot(*(table.relative_high[cell] / table.relative[cell] - 1 for cell in (pick, best)))
        margin = "" if pick == best else f" ±{error:.0%}"
        print(f"Pick: {share:.0%}{margin} of the best of {name}, {name_of(best)}")


def against_epochs(photos: Path, arguments: argparse.Namespace) -> None:
    files = [str(path.relative_to(photos.resolve())) for path in photos_in(photos)]
    for index, name in zip(range(10 * arguments.samples), itertools.cycle(files), strict=False):
        link = Path("whole", Path(name).parts[0], f"{index}{Path(name).suffix}")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photos / name)
    advice = advise(Path("whole").absolute(), arguments, "--samples", arguments.samples)
    usual_workers = worker_counts(usable_cores())[0]
    raced = {cell_of(candidate): candidate for candidate in advice["raced"] if candidate["workers"] == usual_workers}
    # Long interleaved runs cover whole epochs, and leave the machine's drift out of the ratios.
    seconds = advice["whole"]["samples"] / advice["plain_samples_per_s"]
    summary, _ = study("epochs", Path("whole").absolute(), grids_for(raced), seconds=seconds, repeats=1)
    for cell in summary.index.intersection(list(raced)):
        predicted = raced[cell]
        real = summary.loc[cell]
        print(
            f"{name_of(cell)}: predicted {predicted['samples_per_s']:.0f}/s, "
            f"{predicted['relative']:.2f}× the baseline; "
            f"measured {real.samples_per_s:.0f}/s, {real.relative:.2f}×"
        )


def first_advice(photos: Path, arguments: argparse.Namespace) -> None:
    """Times the provisional result from a fresh install, and prints how long each phase took."""
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", ROOT], check=True)
    path = os.pathsep.join(part for part in os.environ["PATH"].split(os.pathsep) if "loaderbench" not in part)
    clean = os.environ | {"XDG_CACHE_HOME": str(Path("cache").absolute()), "PATH": path, "PYTHONPATH": ""}
    command = ["venv/bin/loaderbench", "advise", str(photos), "--json", "advice.json"]
    if arguments.step_ms:
        command += ["--step-ms", arguments.step_ms]

    phase = "starting, and looking at the data"
    phase_seconds = defaultdict[str, float](float)
    started = time.perf_counter()
    last_line_at = started
    with subprocess.Popen(command, env=clean, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            now = time.perf_counter()
            print(f"{now - started:6.1f} {line}", end="", file=sys.stderr)
            phase_seconds[phase] += now - last_line_at
            last_line_at = now
            phase = phase_after(line) or phase
            if Path("advice.json").exists():
                break
        process.terminate()
        process.communicate()
    advice = json.loads(Path("advice.json").read_text())
    if not advice["loader"]:
        sys.exit("no loader finished a run")
    for phase, seconds in phase_seconds.items():
        print(f"{seconds:6.1f} s  {phase}")
    pick = name_of(map(advice.get, CELL))
    print(f"First advice: {pick}, {last_line_at - started:.0f} s after the install, on {advice['hardware']}")


def phase_after(line: str) -> str | None:
    """Returns the phase that begins with this line of `advise`, if one does."""
    for pattern, phase in PHASES.items():
        match = re.search(pattern, line)
        if match:
            return match.expand(phase)
    return None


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
    parser.add_argument("--step-ms", help="for `first`")
    add_keep(parser)
    arguments = parser.parse_args()
    photos = arguments.photos.resolve()
    with working_folder(arguments.keep):
        benchmarks[arguments.what](photos, arguments)


if __name__ == "__main__":
    main()
