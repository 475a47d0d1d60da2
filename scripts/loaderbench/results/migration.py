"""The one place that knows how earlier releases stored their results. Each function here is applied on reading.

All releases so far wrote format 1. A key that a record lacks takes its field's default, in schema/records.py. Beyond
that, only the first release differs from today:

- It kept a stage's records in one flat folder, named by digests that can't be worked out again.
- Its runs don't name their study, their audit or what they depended on.
- Its tables lack the later axes, the units, the references and the errors of the ceilings.
- Its ceilings have no stage "in series". None is made up for them, so its cells keep the ceiling that they had.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.results.records import read_record
from loaderbench.schema.cell import DEFAULTS, LATER_AXES
from loaderbench.schema.records import Record, Result
from loaderbench.schema.rows import SEPARATE_TIMING
from loaderbench.schema.serial import Json

UNREADABLE = (OSError, UserError, KeyError, TypeError)  # what reading a missing or damaged record raises
FIRST_RELEASE = "first release"  # all that such a run is known to have depended on
_LATER_AXIS_DEFAULTS = {axis: DEFAULTS[axis] for axis in LATER_AXES}  # what a table without these columns meant


def flat_records(folder: Path) -> list[Path]:
    """Return the records that the first release left in this stage's folder."""
    return list(folder.glob("*.json"))


def runs_digest(run: Path) -> str:
    """Return the digest that the repeats of a cell share, from the path of the first repeat's record."""
    named = run if _is_flat_run(run) else run.parent
    return named.name.rpartition("-")[2]


def _is_flat_run(path: Path) -> bool:
    return path.parts[-3:-1] == ("records", "runs")


def upgrade_records(records: dict[Path, Record[Result]]) -> None:
    """Give each run of the first release its audit, also in `depends`, so that different audits' runs aren't pooled."""
    audits_in = cache(_read_flat_audits)
    for path, run in records.items():
        if run.depends or not _is_flat_run(path):
            continue
        audits = audits_in(path.parent.with_name("audits"))
        run.audit = _last_audit_before(run, audits)
        run.depends = {FIRST_RELEASE: run.audit or ""}


def _read_flat_audits(folder: Path) -> dict[Path, Record[Result]]:
    audits = {}
    for path in flat_records(folder):
        with suppress(*UNREADABLE):
            audits[path] = read_record(path, Result)
    return audits


def _last_audit_before(run: Record[Result], audits: dict[Path, Record[Result]]) -> str | None:
    if run.cell is None:
        return None
    cell = run.cell.audited()
    candidates = []
    for path, audit in audits.items():
        if audit.cell and audit.cell.audited() == cell and audit.provenance.started <= run.provenance.started:
            candidates.append((audit.provenance.started, str(path)))
    return max(candidates)[1] if candidates else None


def is_of_first_release(run: Record[Result]) -> bool:
    """Return whether a run that has been through `upgrade_records` was measured by the first release."""
    return FIRST_RELEASE in run.depends


def unclaimed_runs(study_folder: Path, runs_shown_by: Callable[[Path], set[Path]]) -> set[Path]:
    """Return the runs of the first release that a study may take for its own, if its tables list none of them.

    These are the runs that no other study's tables have shown.
    """
    results_dir = study_folder.parent
    runs = set(flat_records(results_dir / "records" / "runs"))
    if not runs or runs & runs_shown_by(study_folder):
        return set()
    for table in results_dir.glob("*/runs.csv"):
        runs -= runs_shown_by(table.parent)
    return runs


def upgrade_tables(content: Json) -> Json:
    """Return the content of a tables.json with every key that today's rows need."""
    later_cell_keys = _LATER_AXIS_DEFAULTS | {"codes": ""}
    later_conversion_keys = {"shrink": DEFAULTS["shrink"], "shrink_s": math.nan}
    return content | {
        "cells": [_upgrade_cell(later_cell_keys | cell) for cell in content["cells"]],
        "conversions": [later_conversion_keys | conversion for conversion in content["conversions"]],
        "ceilings": [_upgrade_ceiling(ceiling) for ceiling in content["ceilings"]],
        "earlier_ceilings": [_upgrade_ceiling(ceiling) for ceiling in content.get("earlier_ceilings", [])],
    }


def _upgrade_cell(cell: Json) -> Json:
    """Return the cell with None for an image size that was stored as NaN."""
    image_size = cell["image_size"]
    if image_size is not None and math.isnan(image_size):
        return cell | {"image_size": None}
    return cell


def _upgrade_ceiling(ceiling: Json) -> Json:
    """Return the ceiling with its transform, and with an unknown error (NaN) if none was stored."""
    errors = ceiling.get("errors") or {"ceiling": (math.nan, 0)}
    return {"transform": DEFAULTS["transform"]} | ceiling | {"errors": errors}


def upgrade_csv_row(row: dict[str, str]) -> dict[str, str]:
    """Return a row of summary.csv or runs.csv with the later columns that `compare` reads."""
    later_columns = {axis: str(value) for axis, value in _LATER_AXIS_DEFAULTS.items()}
    later_columns |= {"unit": "images", "units_per_s": row.get("samples_per_s", ""), "timing": SEPARATE_TIMING}
    return later_columns | row
