"""Means, intervals and ties. Repeats are compared on a log scale, as noise on a machine is multiplicative."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from statistics import fmean, variance
from typing import NamedTuple

from scipy.special import stdtrit


class Estimate(NamedTuple):
    value: float
    low: float  # a 95% interval; NaN without two repeats
    high: float


@cache
def _t_quantile(degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))


def _estimate(log_value: float, half_width: float) -> Estimate:
    return Estimate(math.exp(log_value), math.exp(log_value - half_width), math.exp(log_value + half_width))


def mean_interval(values: Sequence[float]) -> Estimate:
    """The geometric mean, with Student's t interval."""
    logs = [math.log(value) for value in values]
    if len(logs) < 2:
        return _estimate(logs[0], math.nan)
    return _estimate(fmean(logs), _t_quantile(len(logs) - 1) * math.sqrt(variance(logs) / len(logs)))


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """The ratio of two geometric means, with Welch's interval."""
    groups = [[math.log(value) for value in values] for values in (numerators, denominators)]
    difference = fmean(groups[0]) - fmean(groups[1])
    if min(map(len, groups)) < 2:
        return _estimate(difference, math.nan)
    errors = [variance(group) / len(group) for group in groups]
    if not sum(errors):
        return _estimate(difference, 0)
    freedom = sum(errors) ** 2 / sum(error**2 / (len(group) - 1) for error, group in zip(errors, groups, strict=True))
    return _estimate(difference, _t_quantile(round(freedom, 2)) * math.sqrt(sum(errors)))


def is_tie(first: Sequence[float], second: Sequence[float]) -> bool:
    """True unless the repeats show a difference, which a single repeat never does."""
    ratio = ratio_interval(first, second)
    return not (ratio.low > 1 or ratio.high < 1)


def paper_estimate(stamps: Sequence[float], samples: Sequence[int]) -> float:
    """The paper's speed for one rank: the mean of batch size ÷ interval, over the intervals after the first."""
    intervals = [later - earlier for earlier, later in pairwise(stamps)]
    rates = [count / max(interval, 1e-6) for count, interval in zip(samples[1:], intervals, strict=True)]
    return fmean(rates) if rates else math.nan
