"""The few lines with which a study ends in the terminal, and the sentences with which its report opens."""

import pandas as pd

from loaderbench.model.findings import Code
from loaderbench.report.phrases import format_duration, format_interval, format_rate, name_baseline
from loaderbench.report.statistics import is_tie
from loaderbench.report.tables import best_per_loader, describe_scenario, found, ok_cells, plain, scenarios

MOST_RANKINGS = 3
MOST_PROBLEMS = 20
DOUBTS = (Code.UNSTABLE, Code.TOO_SHORT, Code.BUSY_MACHINE, Code.TARGET_MISSED, Code.PARTIAL)


def conclusion(summary: pd.DataFrame) -> str:
    lines = [line for group in _main_scenarios(summary) for line in _ranking(group)]
    return (
        "\n".join([*caveats(summary), *lines, *_doubts(summary), f"Cells: {_counts(summary)}", *_problems(summary)])
        + "\n"
    )


def caveats(summary: pd.DataFrame) -> list[str]:
    """What a reader must know before any number: that the study isn't finished, or isn't current."""
    pending, partial = (summary.status == "pending").sum(), found(summary, Code.PARTIAL).sum()
    lacking = [f"{pending} have not been measured"] * bool(pending) + [f"{partial} lack repeats"] * bool(partial)
    lines = [f"This report is partial: of {len(summary)} cells, {' and '.join(lacking)}."] * bool(lacking)
    for why, count in summary.outdated[summary.outdated != ""].value_counts().items():
        lines.append(f"{count} cell(s) were {why}, and are ranked only with each other.")
    return lines


def calibration_lines(checks: pd.DataFrame) -> str:
    missed = [f"  missed: {row.check}, {row.case}: {row.measured}\n" for row in checks[~checks.met].itertuples()]
    return "".join([f"Calibration: {checks.met.sum()} of {len(checks)} checks met\n", *missed])


def sentences(summary: pd.DataFrame) -> list[str]:
    winners = [_winner(group) for group in _main_scenarios(summary)] or ["No loader has a speed to report."]
    return [*winners, " ".join([f"Cells: {_counts(summary)}.", *_doubts(summary)])]


def _main_scenarios(summary: pd.DataFrame) -> list[pd.DataFrame]:
    cells = ok_cells(summary[~summary.synthetic_loader])
    groups = scenarios(plain(cells) if len(plain(cells)) else cells)
    return sorted(groups, key=lambda group: -group.loader.nunique())[:MOST_RANKINGS]


def _setting(cell: pd.Series) -> str:
    labels = ", ".join(filter(None, [cell.synthetic, "data in memory" if cell.page_cache == "in memory" else ""]))
    return describe_scenario(cell) + (f" ({labels})" if labels else "")


def _counts(summary: pd.DataFrame) -> str:
    return ", ".join(f"{count} {status}" for status, count in summary.status.value_counts().items())


def _doubts(summary: pd.DataFrame) -> list[str]:
    busy, unstable = (found(summary, code).sum() for code in (Code.BUSY_MACHINE, Code.UNSTABLE))
    doubts = [f"Warning: other programs kept the machine busy during {busy} cell(s), which may look slow."] * bool(busy)
    return doubts + [f"Warning: {unstable} cell(s) are unstable, with repeats over 20% apart."] * bool(unstable)


def _winner(group: pd.DataFrame) -> str:
    best = best_per_loader(group)
    first = best.iloc[0]
    verb = "is the fastest, at" if len(best) > 1 else "delivers"
    text = f"On {_setting(first)}, {first.label} with {first.workers} workers {verb} "
    text += f"{format_rate(first.samples_per_s)} samples/s ({format_interval(first.ci_low, first.ci_high)})."
    if len(best) > 1 and best.repeats.min() < 2:
        text += " One repeat can't show that the difference is real."
    elif ties := [cell.label for cell in best.iloc[1:].itertuples() if is_tie(first.rates, cell.rates)]:
        text += f" It ties with {', '.join(ties)}."
    default = group[(group.loader == "pytorch") & (group.recipe == "default")].samples_per_s.max()
    if default < first.samples_per_s:
        text += f" That is {first.samples_per_s / default:.1f}× {name_baseline(first['transform'])}."
    share = (
        f", and it reaches {first.share_of_ceiling:.0%} of this machine's ceiling" if first.share_of_ceiling > 0 else ""
    )
    return text + f" Its bottleneck is {'' if first.bottleneck == 'storage' else 'the '}{first.bottleneck}{share}."


def _ranking(group: pd.DataFrame) -> list[str]:
    best = best_per_loader(group)
    first, width = best.iloc[0], best.label.str.len().max()
    lines = [f"{_setting(first)}, on {first.hardware}", "samples/s with 95% interval:"]
    for place, (_, cell) in enumerate(best.iterrows()):
        interval = f"({format_interval(cell.ci_low, cell.ci_high).removeprefix('95%: ')})"
        remarks = [f"{cell.workers} workers", f"batch {cell.batch_size}"]
        remarks += [f"accurate after {format_duration(cell.time_to_accuracy_s)}"] if cell.time_to_accuracy_s > 0 else []
        remarks += ["ties with the first"] if place and is_tie(first.rates, cell.rates) else []
        remarks += [code.replace("_", " ") for code in DOUBTS if code in cell.codes.split()]
        lines.append(f"  {cell.label:{width}} {format_rate(cell.samples_per_s):>8}  {interval:20}{', '.join(remarks)}")
    return [*lines, ""]


def _problems(summary: pd.DataFrame) -> list[str]:
    broken = summary[summary.status.isin(["failed", "invalid"])]
    lines = []
    for (status, loader, dataset, reason), group in broken.groupby(
        ["status", "label", "dataset", "reason"], sort=False
    ):
        log = f"\n  log: {group.log.iloc[0]}" if group.log.iloc[0] else ""
        lines.append(f"{status.upper()}: {loader} on {dataset}, {len(group)} cell(s): {reason}{log}")
    more = len(lines) - MOST_PROBLEMS
    return lines[:MOST_PROBLEMS] + ([f"and {more} more in summary.csv"] if more > 0 else [])
