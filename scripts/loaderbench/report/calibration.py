"""Checks of the harness itself, for a study with synthetic loaders.

A synthetic loader delivers at a known rate, or does no work at all. So any deviation in its result is the harness's.
"""

import math
import random
from collections.abc import Iterator
from itertools import combinations

from loaderbench.report.groups import IDENTITY, except_for, group_by, ok_cells
from loaderbench.report.phrases import format_ratio
from loaderbench.report.statistics import Outcome, cell_ratio, mean_interval, outcome, ratio_interval
from loaderbench.schema.cell import label_of
from loaderbench.schema.rows import INTERLEAVED_TIMING, SCENARIO, SEPARATE_TIMING, TUNING, CellRow, RunRow
from loaderbench.schema.tables import CalibrationRow

MOST_RATE_ERROR = 0.02
MOST_BATCH_COST_US = 20
MOST_SAMPLING_SHARE = 0.01
SIMULATED_CELLS = 10_000
SIMULATED_REPEATS = 3
SIMULATED_NOISE = 0.08


def calibration_table(cells: list[CellRow], runs: list[RunRow]) -> list[CalibrationRow]:
    """Return the checks, or none if the study has no synthetic loader."""
    if not any(cell.synthetic_loader for cell in cells):
        return []
    checks: list[CalibrationRow] = []
    real = []
    for cell in ok_cells(cells):
        if not cell.synthetic_loader:
            real.append(cell)
        elif cell.options.get("samples_per_s"):
            checks += _known_rate(cell)
        else:
            checks.append(_cost_per_batch(cell))
    return [*checks, *_sampling(runs), *_short_and_long(real), *_twins(real), _coverage()]


def _known_rate(cell: CellRow) -> Iterator[CalibrationRow]:
    """Check a loader that delivers at the rate which its options give."""
    error = max(abs(rate / cell.options["samples_per_s"] - 1) for rate in cell.rates)
    yield CalibrationRow(
        check="error against the true rate, in the worst repeat",
        case=label_of(cell.loader),
        measured=f"{error:.2%}",
        target=f"{MOST_RATE_ERROR:.0%}",
        met=error <= MOST_RATE_ERROR,
    )
    # A loader that doesn't spin sleeps. Its sleep would go on during the reference's turns, so interleaving is unfair.
    computes = cell.options.get("spin")
    if computes or not cell.is_reference:
        fair_timing = INTERLEAVED_TIMING if computes else SEPARATE_TIMING
        yield CalibrationRow(
            check="timed in turns only where that is fair",
            case=label_of(cell.loader),
            measured=cell.timing,
            target=fair_timing,
            met=cell.timing == fair_timing,
        )


def _cost_per_batch(cell: CellRow) -> CalibrationRow:
    """Check a loader that does nothing, so that all its time is the harness's."""
    microseconds = 1e6 * cell.batch_size / cell.samples_per_s
    return CalibrationRow(
        check="the harness's cost per batch",
        case=label_of(cell.loader),
        measured=f"{microseconds:.1f} µs",
        target=f"{MOST_BATCH_COST_US} µs",
        met=microseconds < MOST_BATCH_COST_US,
    )


def _sampling(runs: list[RunRow]) -> Iterator[CalibrationRow]:
    shares = [run.sampling_core_share for run in runs if not math.isnan(run.sampling_core_share)]
    if shares:
        yield CalibrationRow(
            check="resource sampling, of one core's time",
            case=f"the worst of {len(shares)} runs",
            measured=f"{max(shares):.2%}",
            target=f"{MOST_SAMPLING_SHARE:.0%}",
            met=max(shares) < MOST_SAMPLING_SHARE,
        )


def _short_and_long(cells: list[CellRow]) -> Iterator[CalibrationRow]:
    """Check that a window of a few seconds gives the rate of whole epochs."""
    same = except_for(IDENTITY, "bound")
    short_cells = [cell for cell in cells if cell.bound_unit == "seconds"]
    long_cells = group_by((cell for cell in cells if cell.bound_unit == "epochs"), lambda cell: cell.values(same))
    for short in short_cells:
        for long in long_cells.get(short.values(same), []):
            ratio = ratio_interval(short.rates, long.rates)  # the runs' own rates, as they were made side by side
            yield CalibrationRow(
                check="short window ÷ long run",
                case=label_of(short.loader),
                measured=format_ratio(*ratio),
                target="0.9 to 1.1",
                met=0.9 <= ratio.value <= 1.1,
            )


def _twins(cells: list[CellRow]) -> Iterator[CalibrationRow]:
    """Check that a loader which was entered under two names is not found to differ from itself."""
    same = [*SCENARIO, *TUNING, "library", "versions"]
    groups = group_by(cells, lambda cell: (*cell.values(same), str(cell.options)))
    for key in sorted(groups):
        for first, second in combinations(groups[key], 2):
            ratio = cell_ratio(first, second)
            yield CalibrationRow(
                check="one loader entered twice",
                case=f"{first.loader} ÷ {second.loader}",
                measured=format_ratio(*ratio),
                target="not called different",
                met=outcome(ratio) in (Outcome.TIE, Outcome.NOT_KNOWN),
            )


def _coverage() -> CalibrationRow:
    """Check the intervals on simulated repeats. Their noise is normal, although the intervals assume log-normal."""
    generator = random.Random(0)
    covered = 0
    for _ in range(SIMULATED_CELLS):
        rate = mean_interval([generator.gauss(1, SIMULATED_NOISE) for _ in range(SIMULATED_REPEATS)])
        if rate.low <= 1 <= rate.high:
            covered += 1
    share = covered / SIMULATED_CELLS
    return CalibrationRow(
        check="intervals that cover the truth",
        case=f"{SIMULATED_CELLS:,} simulated cells of {SIMULATED_REPEATS} repeats",
        measured=f"{share:.1%}",
        target="94 to 96%",
        met=0.94 <= share <= 0.96,
    )
