"""Reading a study's summary.csv and runs.csv back, as `compare` needs them.

Users keep these two files as a baseline, and may have saved them again from a spreadsheet.
"""

import csv
from collections import defaultdict
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.results.migration import upgrade_csv_row
from loaderbench.schema.cell import AXES, FIRST_AXES
from loaderbench.schema.rows import name_machines
from loaderbench.schema.tables import SavedCell
from loaderbench.study.paths import missing_path

KEY = (*AXES, "bound")  # the columns that tell cells apart
REQUIRED = (*FIRST_AXES, "bound", "status", "reason", "hardware", "synthetic", "samples_per_s")

Key = tuple[str, ...]
CsvRow = dict[str, str]


def read_saved_cells(folder: Path) -> dict[Key, SavedCell]:
    """Return the cells of a study's result folder, by their values in the columns of `KEY`."""
    cells = {_key(row): _parse_cell(row) for row in _read_rows(folder / "summary.csv", REQUIRED)}
    # A run is listed once for each experiment that has its cell. Keying by the repeat counts it once.
    rates: dict[Key, dict[str, float]] = defaultdict(dict)
    for run in _read_rows(folder / "runs.csv", (*REQUIRED, "repeat")):
        cell = cells.get(_key(run))
        if cell and cell.status == run["status"] == "ok" and cell.hardware == _machines_of(run):
            try:
                rates[_key(run)][run["repeat"]] = float(run["samples_per_s"])
            except ValueError:
                raise UserError(f"{folder / 'runs.csv'}: {run['samples_per_s']!r} is not a speed") from None
    for key, by_repeat in rates.items():
        cells[key].rates = list(by_repeat.values())
    return cells


def _key(row: CsvRow) -> Key:
    return tuple(row[column] for column in KEY)


def _machines_of(row: CsvRow) -> str:
    return name_machines(row["hardware"], row.get("loading_hardware", ""))


def _parse_cell(row: CsvRow) -> SavedCell:
    def number(column: str) -> float:
        return float(row.get(column) or "nan")

    try:
        return SavedCell(
            loader=row["loader"],
            recipe=row["recipe"],
            workers=int(float(row["workers"])),
            setting=tuple(row[column] for column in KEY if column not in ("loader", "recipe", "workers")),
            status=row["status"],
            reason=row["reason"],
            outdated=row.get("outdated", ""),
            hardware=_machines_of(row),
            synthetic=row["synthetic"],
            versions=row.get("versions", ""),
            loader_digest=row.get("loader_digest", ""),
            timing=row["timing"],
            reference=row.get("reference", ""),
            unit=row["unit"],
            units_per_s=number("units_per_s"),
            samples_per_s=number("samples_per_s"),
            ci_low=number("ci_low"),
            ci_high=number("ci_high"),
            relative=number("relative"),
            relative_low=number("relative_low"),
            relative_high=number("relative_high"),
            expected=number("expected"),
            image_size=number("image_size"),
        )
    except ValueError as error:
        raise UserError(f"summary.csv, {row['loader']}: {error}") from None


def _read_rows(path: Path, required: tuple[str, ...]) -> list[CsvRow]:
    if not path.is_file():
        raise UserError(f"{missing_path('file', path)} (give a study's folder, such as results/quick)")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            for column in required:
                if column not in (reader.fieldnames or ()):
                    raise UserError(f"{path} has no column {column!r}; give it as loaderbench wrote it")
            return [upgrade_csv_row(row) for row in reader if row["loader"]]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8; give it as loaderbench wrote it") from None
