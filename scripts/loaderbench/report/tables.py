"""A study's CSV files: their columns, and how rows are flattened and written."""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from loaderbench.host.disk import write_atomically
from loaderbench.report.collect import Collection
from loaderbench.report.resuming import resume_audits
from loaderbench.report.support import support_table
from loaderbench.schema.cell import AXES, FIRST_AXES
from loaderbench.schema.rows import ResumeCaseRow
from loaderbench.schema.serial import Json
from loaderbench.schema.tables import (
    CalibrationRow,
    CeilingRow,
    ClaimRow,
    ConversionRow,
    DatasetRow,
    SupportRow,
    Tables,
)

# Users' programs may read columns by their places, so a new column goes at the end of its file's list.
SUMMARY_COLUMNS = [
    "experiment",
    "dataset",
    "loader",
    "recipe",
    "consumer",
    "batch_size",
    "workers",
    "ranks",
    "filter",
    "storage",
    "cache",
    "status",
    "reason",
    "repeats",
    "samples_per_s",
    "ci_low",
    "ci_high",
    "place",
    "ties_with_best",
    "paper_samples_per_s",
    "early_samples_per_s",
    "init_s",
    "first_batch_s",
    "total_s",
    "epoch1_s",
    "epoch2_s",
    "window_s",
    "stall_fraction",
    "cpu_s_per_sample",
    "peak_memory_mb",
    "filter_setup_s",
    "latency_ms",
    "bandwidth_mb_s",
    "bytes_fetched",
    "expected",
    "delivered",
    "missing",
    "duplicates",
    "pixel_error",
    "shuffle_score",
    "filter_method",
    "bound",
    "synthetic",
    "warnings",
    "notes",
    "device",
    "hardware",
    "file_system",
    "versions",
    "log",
    "page_cache",
    "bottleneck",
    "share_of_ceiling",
    "ceiling_samples_per_s",
    "ceiling_stage",
    "disk_read_mb",
    "gpu_utilisation",
    "gpu_memory_mb",
    "gpu_joules_per_sample",
    "other_cores_busy",
    "sampling_core_share",
    "best_accuracy",
    "time_to_accuracy_s",
    "time_to_accuracy_low",
    "time_to_accuracy_high",
    "image_size",
    "transform",
    "transform_steps",
    "pixel_check",
    "not_checked",
    "codes",
    "outdated",
    "relative",
    "relative_low",
    "relative_high",
    "reference",
    "timing",
    "verdict",
    "pick",
    "steady_samples_per_s",
    "epoch_start_s",
    "api",
    "loader_digest",
    "shrink_s",
    "shrunk_bytes",
    "gpu_waiting_fraction",
    "cached_samples_per_s",
    "shrink",
    "share_low",
    "share_high",
    "nodes",
    "slowest_rank",
    "slowest_rank_samples_per_s",
    "efficiency",
    "efficiency_low",
    "efficiency_high",
    "resume",
    "resume_lost",
    "resume_repeated",
    "resume_s",
    "resume_case",
    "resume_growth",
    "unit",
    "units_per_s",
    "dropped_tokens",
    "padding_share",
    "waveform_error",
    "loading_nodes",
    "loading_hardware",
    "loading_cpu_share",
    "loading_gain",
    "loading_gain_low",
    "loading_gain_high",
    "loading_gain_over",
]
RUNS_COLUMNS = [
    "experiment",
    "dataset",
    "loader",
    "recipe",
    "consumer",
    "batch_size",
    "workers",
    "ranks",
    "filter",
    "storage",
    "cache",
    "repeat",
    "status",
    "reason",
    "samples_per_s",
    "paper_samples_per_s",
    "early_samples_per_s",
    "init_s",
    "first_batch_s",
    "total_s",
    "epoch1_s",
    "epoch2_s",
    "window_s",
    "stall_fraction",
    "cpu_s_per_sample",
    "peak_memory_mb",
    "filter_setup_s",
    "latency_ms",
    "bandwidth_mb_s",
    "bytes_fetched",
    "window_samples",
    "bound",
    "synthetic",
    "warnings",
    "notes",
    "device",
    "hardware",
    "file_system",
    "versions",
    "log",
    "host",
    "usable_cores",
    "started",
    "revision",
    "record",
    "page_cache",
    "disk_read_mb",
    "gpu_utilisation",
    "gpu_memory_mb",
    "gpu_joules_per_sample",
    "other_cores_busy",
    "sampling_core_share",
    "best_accuracy",
    "time_to_accuracy_s",
    "trace",
    "transform",
    "codes",
    "outdated",
    "timing",
    "relative",
    "reference_samples_per_s",
    "steady_samples_per_s",
    "epoch_start_s",
    "gpu_waiting_fraction",
    "cached_samples_per_s",
    "shrink",
    "nodes",
    "slowest_rank",
    "slowest_rank_samples_per_s",
    "unit",
    "units_per_s",
    "loading_nodes",
    "loading_hardware",
    "loading_cpu_share",
]
RESUME_COLUMNS = [
    "experiment",
    *FIRST_AXES,
    "transform",
    "shrink",
    "nodes",
    *(field.name for field in fields(ResumeCaseRow)),
]
# An axis that the lists above don't name gets a last column in each file.
SUMMARY_COLUMNS += [axis for axis in AXES if axis not in SUMMARY_COLUMNS]
RUNS_COLUMNS += [axis for axis in AXES if axis not in RUNS_COLUMNS]
RESUME_COLUMNS += [axis for axis in AXES if axis not in RESUME_COLUMNS]
ROUNDED = ("window_samples", "bytes_fetched")  # counts that are floats, being weighted or averaged
FORMULA_STARTS = tuple("=+-@\t\r")


def write_csv_files(folder: Path, collection: Collection, tables: Tables) -> None:
    write_csv(folder / "summary.csv", SUMMARY_COLUMNS, (cell.columns() for cell in collection.cells))
    write_csv(folder / "runs.csv", RUNS_COLUMNS, (run.columns() for run in collection.runs))
    _write_dataclasses(folder / "conversions.csv", ConversionRow, tables.conversions)
    _write_dataclasses(folder / "datasets.csv", DatasetRow, collection.datasets.values())
    _write_dataclasses(folder / "support.csv", SupportRow, support_table(collection.cells))
    _write_dataclasses(folder / "claims.csv", ClaimRow, tables.claims)

    ceiling_columns = [name for name in _field_names(CeilingRow) if name not in ("errors", "rests_on")]
    write_csv(folder / "ceilings.csv", ceiling_columns, map(vars, tables.ceilings))

    cases = []
    for cell, resuming in resume_audits(collection.cells):
        cases += [cell.columns() | vars(case) for case in resuming.cases]
    write_csv(folder / "resume.csv", RESUME_COLUMNS, cases)

    if tables.calibration:
        _write_dataclasses(folder / "calibration.csv", CalibrationRow, tables.calibration)
    else:
        (folder / "calibration.csv").unlink(missing_ok=True)


def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _write_dataclasses(path: Path, kind: type, rows: Iterable[object]) -> None:
    write_csv(path, _field_names(kind), map(vars, rows))


def write_csv(path: Path, columns: list[str], rows: Iterable[Json]) -> None:
    """Write these columns of the rows. What a row lacks or doesn't know is left empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_format_value(column, row.get(column)) for column in columns])
    write_atomically(path, text.getvalue())


def _format_value(column: str, value: Any) -> Any:
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return round(value) if column in ROUNDED else f"{value:.6g}"
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"  # a spreadsheet would run a name such as =1+1
    return value
