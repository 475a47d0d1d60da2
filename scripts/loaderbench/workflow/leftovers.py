"""Finding the stores and records that `clean` may delete."""

import re
from collections.abc import Iterator
from pathlib import Path

from loaderbench.results.history import Stored, read_all, tabled_runs
from loaderbench.schema.jobs import ConvertJob, DatasetJob, ShrinkJob, UploadJob
from loaderbench.study.places import DIGEST
from loaderbench.workflow.usage import read_uses

DEFAULT_DATA_DIR = Path("resources")
RACE_PREFIX = "advice-"  # of the folder in which `advise` keeps its sample's stores
RACE_MARK = ".loaderbench-race"  # a file in that folder


def data_dirs(results_dir: Path) -> set[Path]:
    """Returns the `data_dir` of each study that has run in this folder."""
    return {DEFAULT_DATA_DIR.resolve(), *(Path(uses.data_dir).resolve() for uses in read_uses(results_dir))}


def stores(results_dir: Path, unused: bool) -> list[Path]:
    """Returns the folders of datasets, stores and uploads, and the folders that races of `advise` have left.

    With `unused`, the datasets, stores and uploads that some study still uses are left out.
    """
    kept = set[Path]()
    if unused:
        for uses in read_uses(results_dir):
            kept.update(Path(uses.data_dir, folder).resolve() for folder in uses.folders)
    marks = DEFAULT_DATA_DIR.glob(f"{RACE_PREFIX}*/{RACE_MARK}")
    races = [mark.parent.resolve() for mark in marks if not mark.parent.is_symlink()]
    folders = list(races)
    for data_dir in data_dirs(results_dir):
        if not any(data_dir.is_relative_to(race) for race in races):
            folders += [folder for folder in _made_in(data_dir) if folder.resolve() not in kept]
    return sorted(folders)


def _made_in(data_dir: Path) -> Iterator[Path]:
    """Yields the folders that jobs have made. They are recognised by a digest in the name and a `lock` file inside."""
    for kind in (DatasetJob, ShrinkJob, ConvertJob, UploadJob):
        parent = data_dir / kind.folder_name
        for lock in (*parent.glob("*/lock"), *parent.glob("*/*/lock")):
            if re.search(f"-{DIGEST}$", lock.parent.name):
                yield lock.parent


def superseded_records(results_dir: Path) -> list[Path]:
    """Returns the records that no study uses or shows, and that a later successful record has replaced.

    A record replaces another if both have the same subject, machine and repeat number.
    """
    in_use = set[Path]()
    for uses in read_uses(results_dir):
        in_use.update(results_dir / path for path in uses.records)
    shown = set[Path]()
    for table in results_dir.glob("*/runs.csv"):
        shown.update(tabled_runs(table.parent))
    runs = read_all((results_dir / "records" / "runs").rglob("*.json"))
    audits = read_all((results_dir / "records" / "audits").rglob("*.json"))

    newest = {}
    for stored in (*runs, *audits):  # each list has the oldest first
        if stored.path in in_use and stored.record.result.status == "ok":
            newest[_role_of(stored)] = stored.started
    older = {stored.path for stored in (*runs, *audits) if stored.started < newest.get(_role_of(stored), "")}
    superseded = older - in_use - shown

    # A run that stays keeps its audit.
    needed_audits = {Path(run.record.audit).name for run in runs if run.record.audit and run.path not in superseded}
    return sorted(superseded - {audit.path for audit in audits if audit.path.name in needed_audits})


def _role_of(stored: Stored) -> tuple[object, ...]:
    """Returns what a record has in common with one that replaces it."""
    return stored.subject, stored.machine, stored.record.repeat
