"""The study's tables, and the ways in which figures and conclusions slice them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from loaderbench.host.disk import write_atomically
from loaderbench.report.metrics import COSTS, EPOCH, MEASURES, STEP, TIME_TO_ACCURACY, Columns
from loaderbench.schema.cell import AXES, FIRST_AXES, LATER_AXES, phrase
from loaderbench.schema.findings import Code

CELL = ["experiment", *FIRST_AXES]
AUDIT = ["expected", "delivered", "missing", "duplicates", "pixel_error", "shuffle_score"]
CONTEXT = ["bound", "synthetic", "warnings", "notes", "device", "hardware", "file_system", "versions", "log"]
SUMMARY_COLUMNS = [
    *(*CELL, "status", "reason", "repeats", "samples_per_s", "ci_low", "ci_high", "place", "ties_with_best"),
    *(*MEASURES, *AUDIT, "filter_method", *CONTEXT),
    *("page_cache", "bottleneck", "share_of_ceiling", "ceiling_samples_per_s", "ceiling_stage"),
    *(*COSTS, *TIME_TO_ACCURACY, "image_size"),
    *(LATER_AXES[0], "transform_steps", "pixel_check", "not_checked", "codes", "outdated"),
    *("relative", "relative_low", "relative_high", "reference", "timing", "verdict", "pick", *EPOCH, "api"),
    *("loader_digest", "shrink_s", "shrunk_bytes", *STEP, LATER_AXES[1], "share_low", "share_high"),
    *(*LATER_AXES[2:], "slowest_rank", "slowest_rank_samples_per_s", "efficiency", "efficiency_low", "efficiency_high"),
    *("resume", "resume_lost", "resume_repeated", "resume_s", "resume_case", "resume_growth"),
    *("unit", "units_per_s", "dropped_tokens", "padding_share", "waveform_error"),
]
RUNS_COLUMNS = [
    *(*CELL, "repeat", "status", "reason", "samples_per_s", *MEASURES, "window_samples", *CONTEXT),
    *("host", "usable_cores", "started", "revision", "record", "page_cache", *COSTS, "time_to_accuracy_s", "trace"),
    *(LATER_AXES[0], "codes", "outdated", "timing", "relative", "reference_samples_per_s", *EPOCH),
    *(*STEP, *LATER_AXES[1:], "slowest_rank", "slowest_rank_samples_per_s", "unit", "units_per_s"),
]
TEXT_COLUMNS = [
    "reason",
    "warnings",
    "hardware",
    "log",
    "page_cache",
    "bottleneck",
    "ceiling_stage",
    "codes",
    "transform_steps",
    "pixel_check",
    "not_checked",
    "outdated",
    "resume",
]
COUNTS = [*AUDIT[:4], "place", "window_samples", "usable_cores", "bytes_fetched", "image_size", "slowest_rank"]
COUNTS += ["resume_lost", "resume_repeated", "dropped_tokens"]
# Cells are compared only when they share all of these. Within one, each loader may be at its best tuning.
SCENARIO = [*(name for name, axis in AXES.items() if axis.role == "scenario"), "bound", "hardware", "outdated"]
TUNING = [name for name, axis in AXES.items() if axis.role == "tuning"]
PLAIN = {"ranks": 1, "filter": "", "storage": "local", "cache": "warm"}


def frame(rows: list[Columns], columns: list[str]) -> pd.DataFrame:
    """The rows, with at least these columns."""
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*columns, *TEXT_COLUMNS, *table.columns])))
    table["synthetic_loader"] = table.get("synthetic_loader", False)  # there may be no rows
    return (
        table.astype(dict.fromkeys(TEXT_COLUMNS, object)).fillna(dict.fromkeys(TEXT_COLUMNS, "")).copy()
    )  # in one piece


def write_csv(table: pd.DataFrame, path: Path) -> None:
    def as_text(value: object) -> object:
        # A spreadsheet would run a name such as =1+1.
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    whole = [name for name in COUNTS if name in table]
    table = table.assign(**{name: table[name].astype(float).round().astype("Int64") for name in whole})
    text = {name: table[name].map(as_text) for name in table.select_dtypes(["object", "string"])}
    write_atomically(path, table.assign(**text).to_csv(index=False, float_format="%.6g"))


def ok_cells(summary: pd.DataFrame) -> pd.DataFrame:
    """Each measured cell once, however many experiments share it."""
    return summary[summary.status == "ok"].drop_duplicates([*SCENARIO, *TUNING, "loader"])


def plain(cells: pd.DataFrame) -> pd.DataFrame:
    """One rank, no filter, local disk, warm cache."""
    return cells[(cells[list(PLAIN)] == pd.Series(PLAIN)).all(axis=1)]


def best_per_loader(cells: pd.DataFrame) -> pd.DataFrame:
    """Each loader's fastest cell, the fastest loader first."""
    return cells.sort_values("samples_per_s", ascending=False).drop_duplicates("loader")


def scenarios(cells: pd.DataFrame, ignoring: str = "") -> Iterator[pd.DataFrame]:
    for _, group in cells.groupby([key for key in SCENARIO if key != ignoring], sort=False):
        yield group


def against_baseline(cells: pd.DataFrame, axis: str, baseline: object) -> pd.DataFrame:
    """Cells off the baseline on one axis, each with its twin on the baseline as the columns base_*."""
    keys = [key for key in (*SCENARIO, *TUNING, "loader") if key != axis]
    twins = cells[cells[axis] == baseline].rename(columns=lambda name: name if name in keys else f"base_{name}")
    return cells[cells[axis] != baseline].merge(twins, on=keys)


def found(cells: pd.DataFrame, code: Code) -> pd.Series:
    """Which cells have this finding."""
    return cells.codes.map(lambda codes: code in codes.split()).astype(bool)


def describe_scenario(cell: Columns | pd.Series, without: str = "") -> str:
    parts = {name: phrase(name, cell[name]) for name in SCENARIO if name in AXES}
    parts["transform"] *= cell.get("medium", "image") == "image"  # the others have only one
    parts["consumer"] = parts["consumer"] or "no model"
    parts["bound"] = "" if cell["bound_unit"] == "seconds" else cell["bound"]
    parts["outdated"] = cell["outdated"]
    return ", ".join(text for axis, text in parts.items() if text and axis != without)


def support_table(summary: pd.DataFrame) -> pd.DataFrame:
    """For each loader, dataset and mode: the worst that happened to any of its cells."""
    modes = pd.DataFrame({"filter": summary["filter"] != "", "ranks": summary.ranks > 1, "S3": summary.from_s3})
    modes["nodes"] = summary.nodes > 1
    cells = summary.assign(
        mode=[" + ".join(modes.columns[list(row)]) or "default" for row in modes.itertuples(index=False)],
        severity=summary.status.map({"ok": 0, "unsupported": 1, "pending": 2, "invalid": 3, "failed": 4}),
    )
    groups = cells.groupby(["loader", "dataset", "mode"], sort=False)
    table = cells.loc[groups.severity.idxmax(), ["loader", "dataset", "mode", "status", "reason"]]
    ran = groups.severity.agg(lambda severities: (severities == 0).sum()).to_numpy()
    table = table.assign(cells=groups.size().to_numpy(), ok_cells=ran)
    return table.assign(status=table.status.mask((table.status == "unsupported") & (table.ok_cells > 0), "partly"))
