"""A cell's speed over its reference's, estimated from interleaved runs.

The turns of a run are grouped into *blocks*. Each block gives one ratio, and their spread gives the error.
This needs only the standard library, as jobs use it too.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, variance
from typing import Any, NamedTuple

from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import FED, Pace, stall_fraction

BLOCK_S = 0.3  # the shortest block
BURSTS_PER_BLOCK = 1.7  # of the slower side, at least, or neighbouring blocks would share their errors
FEWEST_BLOCKS = 2
# One process is a little faster than the next for as long as it lives, and no number of turns averages that out.
BETWEEN_PROCESSES = 0.015


class Term(NamedTuple):
    """An estimate of the logarithm of a rate or a ratio."""

    value: float
    variance: float  # of the estimate; NaN if it can't be told
    freedom: float  # its degrees of freedom


class Span(NamedTuple):
    """A turn, or several in a row, on one run's own clock."""

    start: float
    end: float


def mean_term(values: Sequence[float]) -> Term:
    """Returns the estimate of the geometric mean of independent repeats."""
    logs = [math.log(value) for value in values]
    variance_of_mean = variance(logs) / len(logs) if len(logs) > 1 else math.nan
    return Term(fmean(logs), variance_of_mean, freedom=len(logs) - 1)


def paired_term(records: Sequence[Record[RunResult]]) -> Term | None:
    """Returns the estimate of a cell's ratio to its reference, or None unless every run was interleaved.

    A loader that was once seen to wait may have gained from being frozen in its other runs too.
    """
    if any(_has_a_fed_side(record) for record in records):
        return None
    runs = [log_ratios(record) for record in records]
    return ratio_term(runs) if runs and all(runs) else None


def ratio_term(runs: Sequence[Sequence[float]]) -> Term:
    """Returns the estimate of a ratio, from the log ratios of each run's blocks.

    It is as uncertain as the blocks say, or as the runs say if they disagree by more.
    """
    freedom = sum(len(blocks) - 1 for blocks in runs)
    if not freedom:  # each run has one block
        return mean_term([math.exp(blocks[0]) for blocks in runs])
    means = [fmean(blocks) for blocks in runs]
    squared_errors = []
    for blocks, mean in zip(runs, means, strict=True):
        squared_errors += [(block - mean) ** 2 for block in blocks]
    block_variance = sum(squared_errors) / freedom
    weights = [1 / (block_variance / len(blocks) + BETWEEN_PROCESSES**2) for blocks in runs]
    value = fmean(means, weights)
    chi_squared = sum(weight * (mean - value) ** 2 for weight, mean in zip(weights, means, strict=True))
    inflation = max(chi_squared / max(len(runs) - 1, 1), 1)
    return Term(value, inflation / sum(weights), freedom)


def log_ratios(record: Record[RunResult]) -> list[float]:
    """Returns the logarithm of the ratio in each block of a run, or nothing if the run wasn't interleaved."""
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
    block_s = max(BLOCK_S, BURSTS_PER_BLOCK * burst_s)
    count = int((cell_turns[-1].end - cell_turns[0].start) / block_s)
    count = min(max(count, FEWEST_BLOCKS), len(cell_turns))
    cell_rates = _log_rates(cell_pace, _blocks(cell_turns, count), record.whole_samples)
    reference_rates = _log_rates(reference_pace, _blocks(reference_turns, count), record.whole_samples)
    return [cell - reference for cell, reference in zip(cell_rates, reference_rates, strict=True)]


def reference_rate(record: Record[Any]) -> float | None:
    """Returns the reference's rate over all its turns.

    It is None if there were no turns, or if the accelerator set the pace, which then says nothing of the machine.
    """
    turns = record.turns
    if not turns or _is_fed(turns.reference, record.whole_samples):
        return None
    pace = Pace(turns.reference)
    start, _ = turns.reference_s[0]
    _, end = turns.reference_s[-1]
    speed = _speed_where_known(pace, start, end)
    return None if speed is None else _usual_rate(pace, record.whole_samples) * speed


def _covers(pace: Pace, start: float, end: float) -> bool:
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
    """Joins the turns into so many blocks of about equal length."""
    edges = [round(number * len(turns) / count) for number in range(count + 1)]
    return [Span(turns[first].start, turns[after - 1].end) for first, after in pairwise(edges)]


def _log_rates(pace: Pace, blocks: list[Span], whole_samples: int | None) -> list[float]:
    """Returns the logarithm of one side's rate in each block, to first order around its overall rate.

    The mean of the exact logarithms would count against whichever side is the more uneven.
    """
    speeds = [pace.speed(block.start, block.end) for block in blocks]
    mean_speed = fmean(speeds)
    overall_rate = _usual_rate(pace, whole_samples) * pace.speed(blocks[0].start, blocks[-1].end)
    return [math.log(overall_rate) + speed / mean_speed - 1 for speed in speeds]


def _usual_rate(pace: Pace, whole_samples: int | None) -> float:
    """Returns the rate that goes with a speed of 1."""
    window = pace.result.window
    rate = pace.rate(whole_samples)
    if rate != window.samples / window.seconds:  # it was predicted from the whole pace
        return rate
    speed = _speed_where_known(pace, window.start_s, window.start_s + window.seconds)
    return rate if speed is None else rate / speed


def _is_fed(result: RunResult, whole_samples: int | None) -> bool:
    """Returns whether the loader kept the accelerator busy."""
    return stall_fraction(result, whole_samples) <= 1 - FED


def _has_a_fed_side(record: Record[RunResult]) -> bool:
    """Returns whether the cell or its reference ran at the accelerator's pace, which has no drift to cancel."""
    if not record.turns:
        return False
    return _is_fed(record.result, record.whole_samples) or _is_fed(record.turns.reference, record.whole_samples)
