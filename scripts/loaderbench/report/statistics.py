"""Means, intervals and what they show. All on a log scale, as noise on a machine is multiplicative."""

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from scipy.special import stdtrit

from loaderbench.timing.pairs import Term, mean_term

CLOSE, SURELY_CLOSE = 1.05, 1.1  # a tie's ratio, and its whole interval, lie within these either way
BEYOND_NOISE = 2  # a ratio that needs no interval to be believed

Errors = Mapping[str, Sequence[float]]  # a variance and its degrees of freedom, named by what was measured


class Estimate(NamedTuple):
    value: float
    low: float  # a 95% interval; NaN if there is too little to go by
    high: float


class Outcome(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    NOT_KNOWN = "not known"


@cache
def _t_quantile(degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))


def estimate(log_value: float, errors: Iterable[Sequence[float]]) -> Estimate:
    """With independent errors, each a variance and its degrees of freedom, combined as Welch and Satterthwaite do."""
    errors = list(errors)
    total = half_width = sum(variance for variance, _ in errors)
    if total > 0:
        freedom = total**2 / sum(variance**2 / freedom for variance, freedom in errors)
        half_width = _t_quantile(round(freedom, 2)) * math.sqrt(total)
    return Estimate(math.exp(log_value), math.exp(log_value - half_width), math.exp(log_value + half_width))


def interval(term: Term) -> Estimate:
    return estimate(term.value, [term[1:]])


def cautious(log_value: float, errors: Sequence[Sequence[float]]) -> Estimate:
    """Never sharper than one error alone leaves it, as Welch's rule could make it where that one has few blocks."""
    alone = [estimate(log_value, [error]) for error in errors]
    return max([estimate(log_value, errors), *alone], key=lambda each: each.high)


def product(terms: Sequence[Term]) -> Estimate:
    return cautious(sum(term.value for term in terms), [term[1:] for term in terms])


def mean_interval(values: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's t interval."""
    return interval(mean_term(values))


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The ratio of two geometric means, with Welch's interval."""
    above, below = mean_term(numerators), mean_term(denominators)
    return estimate(above.value - below.value, [above[1:], below[1:]])


def cell_ratio(cell: Any, other: Any, of: str = "samples_per_s") -> Estimate:
    """Of two cells' rates, or of a column that goes with them."""
    return shared_ratio(cell[of], cell["errors"], other[of], other["errors"])


def shared_ratio(rate: float, errors: Errors, other: float, its_errors: Errors) -> Estimate:
    return estimate(math.log(rate / other), unshared(errors, its_errors))


def unshared(errors: Errors, others: Errors) -> list[Sequence[float]]:
    """What is left of them in a ratio. One that both have, such as their reference's rate, cancels."""
    return [error for name, error in {**errors, **others}.items() if (name in errors) != (name in others)]


def outcome(ratio: Estimate) -> Outcome:
    if 1 / CLOSE <= ratio.value <= CLOSE and ratio.low >= 1 / SURELY_CLOSE and ratio.high <= SURELY_CLOSE:
        return Outcome.TIE
    if ratio.low > 1 or (math.isnan(ratio.low) and ratio.value > BEYOND_NOISE):
        return Outcome.FASTER
    if ratio.high < 1 or (math.isnan(ratio.high) and ratio.value < 1 / BEYOND_NOISE):
        return Outcome.SLOWER
    return Outcome.NOT_KNOWN


def paper_estimate(stamps: Sequence[float], samples: Sequence[float]) -> float:
    """The paper's speed for one rank: the mean of batch size ÷ interval, over the intervals after the first."""
    intervals = [later - earlier for earlier, later in pairwise(stamps)]
    rates = [count / max(interval, 1e-6) for count, interval in zip(samples[1:], intervals, strict=True)]
    return fmean(rates) if rates else math.nan
