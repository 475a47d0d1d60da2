"""Records that lie in a results folder, whichever plan or release they are from."""

import csv
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.results.records import read_record
from loaderbench.schema.records import Record, Result

EVER_TABLED = ".records.txt"


@dataclass(frozen=True)
class Stored:
    path: Path
    record: Record[Result]

    @property
    def started(self) -> str:
        return self.record.provenance.started

    @property
    def subject(self) -> tuple[object, ...]:
        """What it is a record of."""
        record = self.record
        cell = record.cell.audited() if record.cell and record.stage == "audit" else record.cell
        return record.stage, cell, record.bound, record.target_accuracy

    @property
    def machine(self) -> tuple[object, ...]:
        record = self.record
        return record.device, record.provenance.hardware.label, record.provenance.usable_cores


def read_all(paths: Iterable[Path]) -> list[Stored]:
    """Those that can be read, the oldest first."""
    found = []
    for path in paths:
        with suppress(OSError, UserError, KeyError, TypeError):
            found.append(Stored(path, read_record(path, Result)))
            found[-1].record.memory_mb = []  # there may be many thousands of records
    return sorted(found, key=lambda each: each.started)


def flat_records(folder: Path) -> list[Path]:
    """The first release kept a stage's records in one folder, named by digests that can't be worked out again."""
    return list(folder.glob("*.json"))


def went_wrong(record: Path) -> bool:
    return any(found.record.result.status != "ok" for found in read_all([record]))


def tabled_runs(study_folder: Path) -> dict[Path, bool]:
    """The records that the study's runs.csv was made from, and whether each was outdated then."""
    # A spreadsheet may have saved it. These paths are ASCII in any encoding.
    with suppress(FileNotFoundError, csv.Error), (study_folder / "runs.csv").open(errors="replace", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("record")]
        return {_run(study_folder, row["record"]): bool(row.get("outdated")) for row in rows}
    return {}


def known_runs(study_folder: Path) -> set[Path]:
    """The records that the study's tables have ever shown."""
    listed = study_folder / EVER_TABLED
    earlier = listed.read_text("utf-8").splitlines() if listed.exists() else []
    return {*tabled_runs(study_folder), *(_run(study_folder, path) for path in earlier)}


def remember_runs(study_folder: Path) -> None:
    """Before its tables are replaced."""
    if known := [path for path in sorted(known_runs(study_folder)) if path.exists()]:
        write_atomically(study_folder / EVER_TABLED, "".join(f"{path}\n" for path in known))


def _run(study_folder: Path, path: str) -> Path:
    """The results may have been moved since that path was written."""
    return study_folder.parent / "records/runs" / path.rpartition("records/runs/")[2]


def changes(before: dict[str, str], now: dict[str, str]) -> str:
    """Such as "env and transform". Empty if the earlier record doesn't say what it depended on."""
    names = [name for name in now if before and before.get(name) != now[name]]
    if {"loader's code", "loader's options", "env"} & set(names):  # which is why the store did
        names = [name for name in names if name != "store"]
    if len(names) > 1:  # the reference has the same data, machine and settings
        names = [name for name in names if name != "reference"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def keep_copy(record: Path) -> None:
    """Under a name with its time, before another takes its place."""
    written = datetime.fromtimestamp(record.stat().st_mtime, UTC)
    shutil.copy2(record, record.with_name(f"{record.stem}.of-{written:%Y%m%dT%H%M%S}.json"))
