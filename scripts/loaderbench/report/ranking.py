"""The few lines with which a study ends in the terminal."""

import math

import pandas as pd

from loaderbench.report.statistics import is_tie
from loaderbench.report.tables import best_per_loader, describe_scenario, ok_cells, plain, scenarios

MOST_RANKINGS = 3
MOST_PROBLEMS = 20


def conclusion(summary: pd.DataFrame) -> str:
    cells = ok_cells(summary)
    groups = sorted(scenarios(plain(cells) if len(plain(cells)) else cells), key=lambda group: -group.loader.nunique())
    lines = [line for group in groups[:MOST_RANKINGS] for line in _ranking(group)]
    counts = summary.status.value_counts()
    lines.append("Cells: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return "\n".join(lines + _problems(summary)) + "\n"


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _ranking(group: pd.DataFrame) -> list[str]:
    best = best_per_loader(group)
    first, width = best.iloc[0], best.loader.str.len().max()
    synthetic = f" ({first.synthetic})" if first.synthetic else ""
    lines = [f"{describe_scenario(first)}{synthetic}, on {first.hardware}", "samples/s with 95% interval:"]
    for place, (_, cell) in enumerate(best.iterrows()):
        interval = (
            "one repeat" if math.isnan(cell.ci_low) else f"{format_rate(cell.ci_low)} to {format_rate(cell.ci_high)}"
        )
        remarks = [f"{cell.workers} workers", f"batch {cell.batch_size}"]
        remarks += ["ties with the first"] if place and is_tie(first.rates, cell.rates) else []
        remarks += [word for word in ("unstable", "too short") if word in cell.warnings]
        lines.append(
            f"  {cell.loader:{width}} {format_rate(cell.samples_per_s):>8}  {f'({interval})':20}{', '.join(remarks)}"
        )
    return [*lines, ""]


def _problems(summary: pd.DataFrame) -> list[str]:
    broken = summary[summary.status.isin(["failed", "invalid"])]
    lines = []
    for (status, loader, dataset, reason), group in broken.groupby(
        ["status", "loader", "dataset", "reason"], sort=False
    ):
        log = f"\n  log: {group.log.iloc[0]}" if group.log.iloc[0] else ""
        lines.append(f"{status.upper()}: {loader} on {dataset}, {len(group)} cell(s): {reason}{log}")
    more = len(lines) - MOST_PROBLEMS
    return lines[:MOST_PROBLEMS] + ([f"and {more} more in summary.csv"] if more > 0 else [])
