"""Means, intervals and what they show. All are on a log scale, as the noise on a machine is multiplicative."""

import math
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

from loaderbench.schema.rows import CellRow, Errors
from loaderbench.timing.ratios import LogEstimate, estimate_mean

CLOSE = 1.05  # a tie's ratio lies within this factor of 1
SURELY_CLOSE = 1.1  # and its whole interval lies within this one
BEYOND_NOISE = 2  # a ratio beyond this factor counts as a real difference even if it has no interval
SHORTEST_INTERVAL_S = 1e-6  # between two batches; records round their times to this

Error = tuple[float, float]  # a variance and its degrees of freedom


class Estimate(NamedTuple):
    """A value with its 95% interval, whose ends are NaN if there is too little to go by."""

    value: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


class Outcome(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    NOT_KNOWN = "not known"


@cache
def _t_quantile(degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))


def error_of(log_estimate: LogEstimate) -> Error:
    return log_estimate.variance, log_estimate.freedom


def estimate(log_value: float, errors: Sequence[Error]) -> Estimate:
    """Return a value with the interval that its independent errors give, combined as Welch and Satterthwaite do."""
    total = sum(variance for variance, _ in errors)
    if total > 0:
        freedom = total**2 / sum(variance**2 / freedom for variance, freedom in errors)
        half_width = _t_quantile(round(freedom, 2)) * math.sqrt(total)
    else:
        half_width = total  # 0 if the value is exact, and NaN if an error is not known
    return Estimate(math.exp(log_value), math.exp(log_value - half_width), math.exp(log_value + half_width))


def interval(log_estimate: LogEstimate) -> Estimate:
    return estimate(log_estimate.value, [error_of(log_estimate)])


def cautious(log_value: float, errors: Sequence[Error]) -> Estimate:
    """Return an estimate whose interval is at least as wide as any one of its errors alone would give.

    `estimate` can give a narrower interval than that, if the error has few degrees of freedom.
    """
    candidates = [estimate(log_value, errors)]
    candidates += [estimate(log_value, [error]) for error in errors]
    return max(candidates, key=lambda candidate: candidate.high)


def product(log_estimates: Sequence[LogEstimate]) -> Estimate:
    """Return the product of independently measured values."""
    return cautious(
        sum(log_estimate.value for log_estimate in log_estimates),
        [error_of(log_estimate) for log_estimate in log_estimates],
    )


def mean_interval(values: Sequence[float]) -> Estimate:
    """Return the geometric mean, with Student's t interval."""
    return interval(estimate_mean(values))


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """Return the ratio of two geometric means, with Welch's interval."""
    above = estimate_mean(numerators)
    below = estimate_mean(denominators)
    return estimate(above.value - below.value, [error_of(above), error_of(below)])


def rate_in_units(cell: CellRow) -> Estimate:
    """Return a cell's rate as people read it, such as in tokens per second."""
    return Estimate(cell.samples_per_s, cell.ci_low, cell.ci_high).times(cell.units_per_sample)


def cell_ratio(cell: CellRow, other: CellRow) -> Estimate:
    """Return a cell's rate over another's."""
    return estimate(math.log(cell.samples_per_s / other.samples_per_s), unshared(cell.errors, other.errors))


def ranking_ratio(cell: CellRow, other: CellRow) -> Estimate:
    """Return a cell's `worth`, which is what it is ranked by, over another's."""
    return estimate(math.log(cell.worth / other.worth), unshared(cell.errors, other.errors))


def unshared(errors: Errors, others: Errors) -> list[Error]:
    """Return the errors of a ratio. An error that both sides have, such as that of their reference's rate, cancels."""
    return [error for name, error in (errors | others).items() if (name in errors) != (name in others)]


def outcome(ratio: Estimate) -> Outcome:
    """Return what a ratio of rates shows about its numerator."""
    if 1 / CLOSE <= ratio.value <= CLOSE and ratio.low >= 1 / SURELY_CLOSE and ratio.high <= SURELY_CLOSE:
        return Outcome.TIE
    if ratio.low > 1 or (math.isnan(ratio.low) and ratio.value > BEYOND_NOISE):
        return Outcome.FASTER
    if ratio.high < 1 or (math.isnan(ratio.high) and ratio.value < 1 / BEYOND_NOISE):
        return Outcome.SLOWER
    return Outcome.NOT_KNOWN


def paper_estimate(stamps: Sequence[float], samples: Sequence[float]) -> float:
    """Return the paper's speed for one rank: the mean of batch size ÷ interval, over the batches after the first."""
    intervals = [max(later - earlier, SHORTEST_INTERVAL_S) for earlier, later in pairwise(stamps)]
    rates = [count / seconds for count, seconds in zip(samples[1:], intervals, strict=True)]
    return fmean(rates) if rates else math.nan
