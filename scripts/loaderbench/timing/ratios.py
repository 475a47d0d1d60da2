"""The ratio of a cell's rate to its reference's, estimated from interleaved runs.

In an interleaved run the cell and its reference alternate on the same cores, so both meet the same drift of the
machine. The words used here:

- A *turn* is one short slice of time in which one loader runs while the other is frozen.
- A *burst* is the batches that a loader delivers after one wait, such as one batch from each worker.
- A *block* is several turns in a row. Each block gives one ratio, and the spread of those ratios gives the error.
- A *rate* is in samples per second. A *speed* has no unit: it is 1 while a loader runs at its average for that part
  of an epoch, and 0.9 while it is 10% slower. See pace.py.

This module needs only the standard library, as jobs import it in every env.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, variance
from typing import Any, NamedTuple

from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import ACCELERATOR_BUSY_SHARE, Pace, stall_fraction

SHORTEST_BLOCK_S = 0.3
# A block spans at least this many of the slower loader's bursts. Shorter blocks would have correlated errors.
BURSTS_PER_BLOCK = 1.7
FEWEST_BLOCKS = 2
# The standard deviation of a log ratio from one run to the next, so about 1.5%. One process is a little faster than
# the next for as long as it lives, and no number of turns averages that out.
BETWEEN_RUNS_SD = 0.015


class LogEstimate(NamedTuple):
    """An estimate of the logarithm of a rate or a ratio."""

    value: float
    variance: float  # of the estimate; NaN if there are too few measurements to estimate it
    freedom: float  # its degrees of freedom


class Span(NamedTuple):
    """A turn, or several in a row, on one run's own clock."""

    start: float
    end: float


def estimate_mean(values: Sequence[float]) -> LogEstimate:
    """Returns the estimate of the geometric mean of independent repeats."""
    logs = [math.log(value) for value in values]
    variance_of_mean = variance(logs) / len(logs) if len(logs) > 1 else math.nan
    return LogEstimate(fmean(logs), variance_of_mean, freedom=len(logs) - 1)


def estimate_paired_ratio(records: Sequence[Record[RunResult]]) -> LogEstimate | None:
    """Returns the estimate of a cell's ratio to its reference, or None unless every run was interleaved.

    A loader that waits, such as for a disk, gains from being frozen, and so its run is not interleaved. One such run
    puts the cell's other runs in doubt too. The result is also None if either loader kept the accelerator busy:
    its rate is then the accelerator's, which has no drift for interleaving to cancel.
    """
    if any(_either_keeps_accelerator_busy(record) for record in records):
        return None
    runs = [log_ratios(record) for record in records]
    return estimate_ratio(runs) if runs and all(runs) else None


def estimate_ratio(runs: Sequence[Sequence[float]]) -> LogEstimate:
    """Returns the estimate of a ratio, from the log ratios of each run's blocks.

    The runs' means are combined by inverse-variance weighting. A run's variance is the pooled variance of the blocks
    over its number of blocks, plus the variance between runs. If the runs disagree by more than that explains, the
    result's variance is inflated by the square of the Birge ratio, which is chi-squared per degree of freedom.
    """
    freedom = sum(len(blocks) - 1 for blocks in runs)
    if not freedom:  # each run has one block
        return estimate_mean([math.exp(blocks[0]) for blocks in runs])
    means = [fmean(blocks) for blocks in runs]
    squared_errors = []
    for blocks, mean in zip(runs, means, strict=True):
        squared_errors += [(block - mean) ** 2 for block in blocks]
    block_variance = sum(squared_errors) / freedom
    weights = [1 / (block_variance / len(blocks) + BETWEEN_RUNS_SD**2) for blocks in runs]
    value = fmean(means, weights)
    chi_squared = sum(weight * (mean - value) ** 2 for weight, mean in zip(weights, means, strict=True))
    inflation = max(chi_squared / max(len(runs) - 1, 1), 1)
    return LogEstimate(value, inflation / sum(weights), freedom)


def log_ratios(record: Record[RunResult]) -> list[float]:
    """Returns the logarithm of the ratio in each block of a run, or an empty list if the run wasn't interleaved."""
    if not record.turns:
        return []
    cell_pace = Pace(record.result)
    reference_pace = Pace(record.turns.reference)
    cell_turns = []
    reference_turns = []
    for cell_turn, reference_turn in zip(record.turns.own_s, record.turns.reference_s, strict=False):
        if _covers(cell_pace, *cell_turn) and _covers(reference_pace, *reference_turn):
            cell_turns.append(Span(*cell_turn))
            reference_turns.append(Span(*reference_turn))
    if not cell_turns:
        return []

    burst_s = max(_mean_burst_s(cell_pace), _mean_burst_s(reference_pace))
    block_s = max(SHORTEST_BLOCK_S, BURSTS_PER_BLOCK * burst_s)
    count = int((cell_turns[-1].end - cell_turns[0].start) / block_s)
    count = min(max(count, FEWEST_BLOCKS), len(cell_turns))
    cell_rates = _log_rates(cell_pace, _blocks(cell_turns, count), record.whole_samples)
    reference_rates = _log_rates(reference_pace, _blocks(reference_turns, count), record.whole_samples)
    return [cell - reference for cell, reference in zip(cell_rates, reference_rates, strict=True)]


def reference_rate(record: Record[Any]) -> float | None:
    """Returns the reference's rate over all its turns.

    It is None if there were no turns, or if the accelerator set the pace, as the rate then says nothing of the machine.
    """
    turns = record.turns
    if not turns or _keeps_accelerator_busy(turns.reference, record.whole_samples):
        return None
    pace = Pace(turns.reference)
    start, _ = turns.reference_s[0]
    _, end = turns.reference_s[-1]
    speed = _speed_where_known(pace, start, end)
    return None if speed is None else _average_rate(pace, record.whole_samples) * speed


def _covers(pace: Pace, start: float, end: float) -> bool:
    """Returns whether the pace is known for all of this time."""
    known_from, known_until = pace.span
    return known_from <= start and end <= known_until


def _speed_where_known(pace: Pace, start: float, end: float) -> float | None:
    """Returns the speed over as much of this time as the pace covers, or None if it covers none."""
    known_from, known_until = pace.span
    start = max(start, known_from)
    end = min(end, known_until)
    return pace.speed(start, end) if end > start else None


def _mean_burst_s(pace: Pace) -> float:
    start, end = pace.span
    return (end - start) / len(pace.bursts)


def _blocks(turns: list[Span], count: int) -> list[Span]:
    """Joins the turns into `count` blocks of about equal length."""
    edges = [round(number * len(turns) / count) for number in range(count + 1)]
    return [Span(turns[first].start, turns[after - 1].end) for first, after in pairwise(edges)]


def _log_rates(pace: Pace, blocks: list[Span], whole_samples: int | None) -> list[float]:
    """Returns the logarithm of one loader's rate in each block, to first order around its overall rate.

    It uses x - 1 for log(x). The mean of the exact logarithms would be biased against the more uneven loader.
    """
    speeds = [pace.speed(block.start, block.end) for block in blocks]
    mean_speed = fmean(speeds)
    overall_rate = _average_rate(pace, whole_samples) * pace.speed(blocks[0].start, blocks[-1].end)
    return [math.log(overall_rate) + speed / mean_speed - 1 for speed in speeds]


def _average_rate(pace: Pace, whole_samples: int | None) -> float:
    """Returns the loader's rate at a speed of 1."""
    rate = pace.rate(whole_samples)
    if pace.is_predicted(whole_samples):  # a prediction rests on all of the run, whose average speed is 1
        return rate
    window = pace.result.window
    speed = _speed_where_known(pace, window.start_s, window.start_s + window.seconds)
    return rate if speed is None else rate / speed


def _keeps_accelerator_busy(result: RunResult, whole_samples: int | None) -> bool:
    """Returns whether the loader kept the accelerator busy."""
    return stall_fraction(result, whole_samples) <= 1 - ACCELERATOR_BUSY_SHARE


def _either_keeps_accelerator_busy(record: Record[RunResult]) -> bool:
    """Returns whether the cell or its reference ran at the accelerator's pace, which has no drift to cancel."""
    if not record.turns:
        return False
    return _keeps_accelerator_busy(record.result, record.whole_samples) or _keeps_accelerator_busy(
        record.turns.reference, record.whole_samples
    )
