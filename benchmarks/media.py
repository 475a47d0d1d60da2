"""The tuned recipes against each medium's baseline: ./run python benchmarks/media.py --text T --audio A --video V

Each takes one or more paths that `loaderbench inspect` takes. A small set of recordings or videos is listed several
times, so that an epoch is more than its start. Text is never repeated, as tokenizers cache words: each run is one
epoch, in new processes. documentation_corpus.py writes enough text for that, and mp3_corpus.py writes MP3s. With the
same --keep, it goes on where it was stopped.
"""

import argparse
import math
import re
import sys
from pathlib import Path

import pandas as pd
from harness import ROOT, add_keep, run_study, working_folder
from tabulate import tabulate

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.advise.tokenizer_warnings import FAST_VERSION
from loaderbench.host.hardware import usable_cores
from loaderbench.inspect.survey import survey
from loaderbench.report.phrases import format_rate, format_ratio
from loaderbench.results.tables import read_tables
from loaderbench.study.packages import with_packages
from loaderbench.study.yaml_files import write_yaml

LOADERS = {"text": ["pytorch"], "audio": ["pytorch", "spdl", "lhotse"], "video": ["pytorch", "pyav", "spdl"]}
SHRINKS = {"text": ["none", "tokens"], "audio": ["none"], "video": ["none", "h264:256", "jpeg:256"]}
SAMPLES_PER_CORE = {"audio": 2400, "video": 44}
TEXT_BOUND = {"epochs": 1, "repeats": 3}
ON_VERSION_1 = "pytorch_tokenizers_1"  # the baseline's code, in an env with a `tokenizers` that transformers refuses
TARGET_GAIN = 4  # of text that is tokenised as it loads
TARGET_SHARE = 0.75  # of audio's ceiling


def repeated(path: Path, medium: str, name: str) -> dict[str, object]:
    """Return the study's entry for a dataset, whose files are linked several times over if it is small.

    A table of labels can't be repeated by links, so a dataset that has one is read as it is.
    """
    dataset = survey(str(path))
    times = math.ceil(usable_cores() * SAMPLES_PER_CORE.get(medium, 0) / dataset.samples)
    if times <= 1 or path.is_file() or not dataset.labelled:
        return dataset.entry
    for file in filter(Path.is_file, path.rglob("*")):
        for copy in range(times):
            link = Path("repeated", name, file.relative_to(path)).with_name(f"{copy}-{file.name}")
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(file)
    return dataset.entry | {"path": f"repeated/{name}"}


def write_study(paths: dict[str, list[Path]], seconds: float, packages: list[str]) -> Path:
    datasets = {}
    experiments = {}
    for medium, of_medium in paths.items():
        for number, path in enumerate(of_medium, start=1):
            name = medium if len(of_medium) == 1 else f"{medium}{number}"
            print(f"{name} is {path}")
            datasets[name] = repeated(path, medium, name)
            grid = {"dataset": name, "workers": usable_cores()}
            baselines = ["pytorch"]
            if medium == "text":
                grid |= TEXT_BOUND
                baselines.append(ON_VERSION_1)
            experiments[f"baseline, {name}"] = grid | {"loader": baselines}
            tuned = {"loader": LOADERS[medium], "recipe": "tuned", "shrink": SHRINKS[medium]}
            experiments[f"tuned, {name}"] = grid | tuned

    env = Path("tokenizers-1.yaml")
    env.write_text(with_packages((ROOT / "envs" / "pytorch.yaml").read_text(), [f"tokenizers=={FAST_VERSION}"]))
    loaders = {ON_VERSION_1: {"adapter": "pytorch", "env": str(env)}}
    settings = {"repeats": 1, "seconds": seconds, "one_reference": True, "device": "cpu", "packages": packages}
    study = {"datasets": datasets, "loaders": loaders, "experiments": experiments, **settings}
    return write_yaml(Path("media.yaml"), study)


def table_row(cell: pd.Series) -> dict[str, str]:
    share = f"{cell.share_of_ceiling:.0%}"
    if cell.share_low > 0:
        share += f" ({cell.share_low:.0%} to {cell.share_high:.0%})"
    tokenizer = re.search(r"tokenising with ([^;]+)", cell.transform_steps)
    return {
        "data": cell.dataset if cell.shrink == "none" else f"{cell.dataset}, `{cell.shrink}`",
        "loader": f"`{cell.loader}`, {cell.recipe}" + (f", with {tokenizer[1]}" if tokenizer else ""),
        "per second": f"{format_rate(cell.units_per_s)} {cell.unit}",
        "over the baseline": format_ratio(cell.relative, cell.relative_low, cell.relative_high),
        "of the ceiling": share,
        "padding": f"{cell.padding_share:.1%}" if cell.padding_share >= 0 else "",
        "shuffle score": f"{cell.shuffle_score:.2f}",
        "doubts": "" if pd.isna(cell.codes) else cell.codes,
    }


def table(summary: pd.DataFrame) -> str:
    rows = [table_row(cell) for _, cell in summary.iterrows()]
    return tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def against_target(name: str, cells: pd.DataFrame, converted: int) -> str | None:
    """Return how the best tuned loader of a dataset's own files compares with its medium's target, if it has one."""
    tuned = cells.query("recipe == 'tuned' and shrink == 'none'")
    if tuned.empty:
        return None
    best = tuned.loc[tuned.units_per_s.idxmax()]
    if name.startswith("text"):
        line = f"{name}: `{best.loader}` is {best.relative:.1f} times the tutorial (target {TARGET_GAIN})"
        for rate in cells.query("loader == @ON_VERSION_1").units_per_s:
            line += f", and {best.units_per_s / rate:.1f} times the tutorial on tokenizers {FAST_VERSION}"
        return line
    if name.startswith("audio"):
        files = f"{converted:,} of its files were timed as converted copies"
        share = f"{best.share_of_ceiling:.0%} of its ceiling (target {TARGET_SHARE:.0%})"
        return f"{name}: `{best.loader}` is at {share}; {files}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for medium in LOADERS:
        parser.add_argument(f"--{medium}", type=Path, nargs="+", default=[], metavar="PATH")
    parser.add_argument("--seconds", type=float, default=5, help="of each run of audio or video; default: 5")
    parser.add_argument("--with", dest="packages", action="append", default=[], help="a package for every loader's env")
    add_keep(parser)
    arguments = parser.parse_args()
    paths = {medium: [path.resolve() for path in getattr(arguments, medium)] for medium in LOADERS}
    if not any(paths.values()):
        parser.error("give at least one of --text, --audio and --video")
    with working_folder(arguments.keep, may_exist=True):
        summary, seconds = run_study(write_study(paths, arguments.seconds, arguments.packages))
        cells = read_tables(Path("results/media")).cells
    converted = {cell.dataset: sum(cell.converted.values()) for cell in cells if cell.status == "ok"}
    print(f"With 95% intervals, on {summary.hardware.iloc[0]}\n\n{table(summary)}\n")
    for name, of_dataset in summary.groupby("dataset", sort=False):
        if line := against_target(str(name), of_dataset, converted[str(name)]):
            print(line)
    print(f"{len(summary)} of {len(cells)} cells passed the audit and ran, in {seconds / 60:.0f} min")
    sys.exit(len(summary) < len(cells))


if __name__ == "__main__":
    main()
