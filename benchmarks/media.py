"""The tuned recipes against each medium's baseline: ./run python benchmarks/media.py --text T --audio A --video V

Each is a path that `loaderbench inspect` takes. A small one's files are listed several times, so that an epoch is more
than its start. With the same --keep, it goes on where it was stopped.
"""

import argparse
import math
import sys
from pathlib import Path

import pandas as pd
from harness import ROOT, add_keep, run_study, working_folder
from tabulate import tabulate

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.host.hardware import usable_cores
from loaderbench.inspect.survey import survey
from loaderbench.report.phrases import format_rate, format_ratio
from loaderbench.study.yaml_files import write_yaml

LOADERS = {"text": ["pytorch", "grain"], "audio": ["pytorch", "spdl", "lhotse"], "video": ["pytorch", "pyav", "spdl"]}
SHRINKS = {"text": ["none", "tokens"], "audio": ["none"], "video": ["none", "h264:256", "jpeg:256"]}
SAMPLES_PER_CORE = {"text": 450, "audio": 2400, "video": 44}


def repeated(path: Path, medium: str) -> dict[str, object]:
    """Return the study's entry for a dataset, whose files are linked several times over if it is small.

    A table of labels can't be repeated by links, so a dataset that has one is read as it is.
    """
    dataset = survey(str(path))
    times = math.ceil(usable_cores() * SAMPLES_PER_CORE[medium] / dataset.samples)
    if times == 1 or path.is_file() or (medium != "text" and not dataset.labelled):
        return dataset.entry
    for file in filter(Path.is_file, path.rglob("*")):
        for copy in range(times):
            link = Path(medium, file.relative_to(path)).with_name(f"{copy}-{file.name}")
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(file)
    return dataset.entry | {"path": medium}


def write_study(paths: dict[str, Path], seconds: float, packages: list[str]) -> Path:
    experiments = {}
    for medium in paths:
        grid = {"dataset": medium, "workers": usable_cores()}
        experiments[f"baseline, {medium}"] = grid | {"loader": "pytorch"}
        experiments[f"tuned, {medium}"] = grid | {
            "loader": LOADERS[medium],
            "recipe": "tuned",
            "shrink": SHRINKS[medium],
        }
    datasets = {medium: repeated(path, medium) for medium, path in paths.items()}
    settings = {"repeats": 1, "seconds": seconds, "one_reference": True, "device": "cpu", "packages": packages}
    return write_yaml(Path("media.yaml"), {"datasets": datasets, "experiments": experiments, **settings})


def table_row(cell: pd.Series) -> dict[str, str]:
    share = f"{cell.share_of_ceiling:.0%}"
    if cell.share_low > 0:
        share += f" ({cell.share_low:.0%} to {cell.share_high:.0%})"
    return {
        "data": cell.dataset if cell.shrink == "none" else f"{cell.dataset}, `{cell.shrink}`",
        "loader": f"`{cell.loader}`, {cell.recipe}",
        "per second": f"{format_rate(cell.units_per_s)} {cell.unit}",
        "over the baseline": format_ratio(cell.relative, cell.relative_low, cell.relative_high),
        "of the ceiling": share,
        "padding": f"{cell.padding_share:.1%}" if cell.padding_share >= 0 else "",
        "shuffle score": f"{cell.shuffle_score:.2f}",
    }


def table(summary: pd.DataFrame) -> str:
    rows = [table_row(cell) for _, cell in summary.iterrows()]
    return tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for medium in LOADERS:
        parser.add_argument(f"--{medium}", type=Path, metavar="PATH")
    parser.add_argument("--seconds", type=float, default=5, help="of each run; default: 5")
    parser.add_argument("--with", dest="packages", action="append", default=[], help="such as tokenizers==1.0.1")
    add_keep(parser)
    arguments = parser.parse_args()
    paths = {medium: getattr(arguments, medium).resolve() for medium in LOADERS if getattr(arguments, medium)}
    if not paths:
        parser.error("give at least one of --text, --audio and --video")
    with working_folder(arguments.keep, may_exist=True):
        summary, seconds = run_study(write_study(paths, arguments.seconds, arguments.packages))
        cells = len(pd.read_csv("results/media/summary.csv"))
    print(f"With 95% intervals, on {summary.hardware.iloc[0]}\n\n{table(summary)}\n")
    print(f"{len(summary)} of {cells} cells passed the audit and ran, in {seconds / 60:.0f} min")
    sys.exit(len(summary) < cells)


if __name__ == "__main__":
    main()
