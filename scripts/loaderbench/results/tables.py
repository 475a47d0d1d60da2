"""Writing and reading tables.json, from which a study's figures, page and traces are made."""

from dataclasses import replace
from pathlib import Path

from loaderbench.results.migration import upgrade_tables
from loaderbench.results.records import read_json, write_record
from loaderbench.schema.rows import CellRow
from loaderbench.schema.serial import from_json, to_json
from loaderbench.schema.tables import Tables

FILE = "tables.json"


def write_tables(study_folder: Path, tables: Tables) -> None:
    content = to_json(tables)
    content["cells"] = [cell.columns() for cell in tables.cells]
    if not tables.calibration:
        del content["calibration"]
    write_record(study_folder / FILE, content)


def read_tables(study_folder: Path) -> Tables:
    content = upgrade_tables(read_json(study_folder / FILE))
    cells = [CellRow.from_columns(columns) for columns in content["cells"]]
    return replace(from_json(Tables, content | {"cells": []}), cells=cells)
