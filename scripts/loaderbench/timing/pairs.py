"""A cell's speed over its reference's, from the turns that they took. The standard library only, as jobs use it too."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, variance
from typing import Any, NamedTuple

from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import FED, Pace, stall_fraction

BLOCK_S = 0.3
BURSTS_PER_BLOCK = 1.7  # of the slower side, at least, or neighbouring blocks would share their errors
FEWEST_BLOCKS = 2
# One process is a little faster than the next for as long as it lives, and no number of turns averages that out.
BETWEEN_PROCESSES = 0.015


class Term(NamedTuple):
    """A logarithm that was measured."""

    value: float
    variance: float  # NaN if it can't be told
    freedom: float


def mean_term(values: Sequence[float]) -> Term:
    """Of the geometric mean of independent repeats."""
    logs = [math.log(value) for value in values]
    return Term(fmean(logs), variance(logs) / len(logs) if len(logs) > 1 else math.nan, len(logs) - 1)


def log_ratios(record: Record[RunResult]) -> list[float]:
    """One for each block of turns. Empty if the run took none."""
    if not (turns := record.turns):
        return []
    paces = Pace(record.result), Pace(turns.reference)
    both = [
        pair
        for pair in zip(turns.own_s, turns.reference_s, strict=False)
        if all(pace.span[0] <= start and end <= pace.span[1] for pace, (start, end) in zip(paces, pair, strict=True))
    ]
    if not both:
        return []
    burst_s = max((pace.span[1] - pace.span[0]) / len(pace.bursts) for pace in paces)
    count = int((both[-1][0][1] - both[0][0][0]) / max(BLOCK_S, BURSTS_PER_BLOCK * burst_s))
    count = min(max(count, FEWEST_BLOCKS), len(both))
    blocks = list(pairwise(round(edge * len(both) / count) for edge in range(count + 1)))
    sides = []
    for side, pace in enumerate(paces):
        speeds = [pace.speed(both[first][side][0], both[end - 1][side][1]) for first, end in blocks]
        usual = _usual_rate(pace, record.whole_samples)
        # The mean of the logarithms would count against whichever side is the more uneven.
        level = math.log(usual * pace.speed(both[0][side][0], both[-1][side][1]))
        sides.append([level + speed / fmean(speeds) - 1 for speed in speeds])
    return [own - reference for own, reference in zip(*sides, strict=True)]


def reference_rate(record: Record[Any]) -> float | None:
    """Over all its turns. None if it took none, or if its pace was its accelerator's and so says nothing of drift."""
    if not (turns := record.turns) or _is_fed(turns.reference, record.whole_samples):
        return None
    pace = Pace(turns.reference)
    start, end = max(turns.reference_s[0][0], pace.span[0]), min(turns.reference_s[-1][1], pace.span[1])
    return _usual_rate(pace, record.whole_samples) * pace.speed(start, end) if end > start else None


def _usual_rate(pace: Pace, whole_samples: int | None) -> float:
    """The rate that goes with a speed of 1."""
    window, rate = pace.result.window, pace.rate(whole_samples)
    if rate != window.samples / window.seconds:  # it was predicted from the whole pace
        return rate
    start, end = max(window.start_s, pace.span[0]), min(window.start_s + window.seconds, pace.span[1])
    return rate / pace.speed(start, end) if end > start else rate


def ratio_term(runs: Sequence[Sequence[float]]) -> Term:
    """From each run's blocks. It is as uncertain as the blocks say, or as the runs say if they disagree by more."""
    freedom = sum(len(blocks) - 1 for blocks in runs)
    if not freedom:
        return mean_term([math.exp(blocks[0]) for blocks in runs])
    means = [fmean(blocks) for blocks in runs]
    spread = sum((block - mean) ** 2 for blocks, mean in zip(runs, means, strict=True) for block in blocks) / freedom
    weights = [1 / (spread / len(blocks) + BETWEEN_PROCESSES**2) for blocks in runs]
    value = fmean(means, weights)
    disagreement = sum(weight * (mean - value) ** 2 for weight, mean in zip(weights, means, strict=True))
    return Term(value, max(disagreement / max(len(runs) - 1, 1), 1) / sum(weights), freedom)


def _is_fed(side: RunResult, whole_samples: int | None) -> bool:
    return stall_fraction(side, whole_samples) <= 1 - FED


def _has_a_fed_side(record: Record[RunResult]) -> bool:
    """An accelerator's pace doesn't drift with the machine, so then there is nothing to cancel."""
    sides = [record.result, record.turns.reference] if record.turns else []
    return any(_is_fed(side, record.whole_samples) for side in sides)


def paired_term(records: Sequence[Record[RunResult]]) -> Term | None:
    """None unless every run took turns. A loader that was once seen to wait can't be trusted to the freezes."""
    runs = [[] if _has_a_fed_side(record) else log_ratios(record) for record in records]
    return ratio_term(runs) if runs and all(runs) else None
