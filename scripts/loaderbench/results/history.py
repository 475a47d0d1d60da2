"""The records that lie in a results folder, whichever plan made them, and which of them a study's tables have shown."""

import csv
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderbench.results.migration import UNREADABLE, upgrade_records
from loaderbench.results.records import read_record
from loaderbench.schema.records import Record, Result

EVER_TABLED = ".records.txt"  # in a study's folder: the runs that its earlier tables were made from


@dataclass(frozen=True)
class Stored:
    """A record, and where it lies."""

    path: Path
    record: Record[Result]

    @property
    def started(self) -> str:
        return self.record.provenance.started

    @property
    def subject(self) -> tuple[object, ...]:
        """What it is a record of: the stage, the cell, the bound and the target accuracy."""
        record = self.record
        cell = record.cell
        if cell and record.stage == "audit":
            cell = cell.audited()
        return record.stage, cell, record.bound, record.target_accuracy

    @property
    def machine(self) -> tuple[object, ...]:
        """The kind of machine that it was made on."""
        record = self.record
        return record.device, record.provenance.hardware.label, record.provenance.usable_cores


def read_all(paths: Iterable[Path]) -> list[Stored]:
    """Return those of these records that can be read, the oldest first."""
    records = {}
    for path in paths:
        with suppress(*UNREADABLE):
            records[path] = read_record(path, Result)
            records[path].memory_mb = []  # to save memory, as there may be many thousands of records
    upgrade_records(records)
    return sorted((Stored(path, record) for path, record in records.items()), key=lambda stored: stored.started)


def went_wrong(record: Path) -> bool:
    """Return whether this record exists and has another status than ok."""
    return any(stored.record.result.status != "ok" for stored in read_all([record]))


def tabled_runs(study_folder: Path) -> dict[Path, bool]:
    """Return the records that the study's runs.csv was made from, and whether each was outdated then."""
    # A spreadsheet may have saved the file in another encoding. These paths are ASCII in any.
    with suppress(FileNotFoundError, csv.Error), (study_folder / "runs.csv").open(errors="replace", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("record")]
        return {_locate_run(study_folder, row["record"]): bool(row.get("outdated")) for row in rows}
    return {}


def known_runs(study_folder: Path) -> set[Path]:
    """Return the records that the study's tables have ever shown."""
    runs = set(tabled_runs(study_folder))
    listing = study_folder / EVER_TABLED
    if listing.exists():
        runs.update(_locate_run(study_folder, path) for path in listing.read_text("utf-8").splitlines())
    return runs


def remember_runs(study_folder: Path) -> None:
    """Note which records the study's tables have shown. Call it before the tables are replaced."""
    runs = [path for path in sorted(known_runs(study_folder)) if path.exists()]
    if runs:
        write_atomically(study_folder / EVER_TABLED, "".join(f"{path}\n" for path in runs))


def locate(results_dir: Path, kind: str, path: str) -> Path:
    """Return where a record among the "runs" or "audits" lies now, as the results may have been moved since."""
    return results_dir / "records" / kind / path.rpartition(f"records/{kind}/")[2]


def _locate_run(study_folder: Path, path: str) -> Path:
    return locate(study_folder.parent, "runs", path)


def changes(before: dict[str, str], now: dict[str, str]) -> str:
    """Return what differs between two runs' `depends`, such as "env and transform". It is empty if `before` is."""
    if not before:
        return ""
    names = [name for name in now if before.get(name) != now[name]]
    if {"loader's code", "loader's options", "env"} & set(names):  # a changed store then follows from these
        names = [name for name in names if name != "store"]
    if len(names) > 1:  # the reference shares the cell's data, machine and settings, so any other change explains it
        names = [name for name in names if name != "reference"]
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return "".join(names)


def keep_copy(record: Path) -> None:
    """Copy a record to a name with its time in it, before another record takes its place."""
    written = datetime.fromtimestamp(record.stat().st_mtime, UTC)
    shutil.copy2(record, record.with_name(f"{record.stem}.of-{written:%Y%m%dT%H%M%S}.json"))
