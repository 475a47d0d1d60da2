"""What the benchmarks share: a folder to work in, and a timed command."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.study.datasets import resolve_source  # noqa: E402


def add_keep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave the results there")


@contextlib.contextmanager
def working_folder(keep: Path | None, may_exist: bool = False) -> Iterator[None]:
    """Work in the folder `keep`, or in a temporary one if that is None."""
    with tempfile.TemporaryDirectory() as temporary:
        if keep:
            keep.mkdir(exist_ok=may_exist)
        with contextlib.chdir(keep or temporary):
            yield


def loaderbench(*arguments: object) -> float:
    """Run a command, and return the seconds that it took once its envs were made.

    Its exit status is not checked: a cell that fails spoils no other, so the results say how it went.
    """
    command = [str(ROOT / "run"), "loaderbench", *map(str, arguments)]
    subprocess.run([*command, "--conda-create-envs-only"], check=True, stdout=sys.stderr)
    started = time.perf_counter()
    subprocess.run(command, check=False, stdout=sys.stderr)
    return time.perf_counter() - started


def run_study(study: str | Path) -> tuple[pd.DataFrame, float]:
    """Run a study and print the cells that are not ok. Return the rows of those that are, and the seconds."""
    seconds = loaderbench("run", study)
    summary = pd.read_csv(f"results/{Path(study).stem}/summary.csv")
    for row in summary.query("status != 'ok'").itertuples():
        print(f"  {row.experiment}: {row.loader}, {row.recipe}, {row.workers} workers is {row.status}: {row.reason}")
    return summary.query("status == 'ok'"), seconds


def photos_in(folder: Path) -> list[Path]:
    """Return the images in a folder of class folders."""
    located = resolve_source({"kind": "folder", "path": str(folder.resolve())})
    return [Path(located.source.path, name) for name in located.index.files()]
