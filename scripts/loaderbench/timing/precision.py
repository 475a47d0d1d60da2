"""Whether a cell needs one more run to reach the study's `precision`, and how long that run should be.

The rule looks only at how wide the interval is and never at where it lies, so stopping favours no outcome.
"""

import math
from collections.abc import Sequence

from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import Pace
from loaderbench.timing.ratios import LogEstimate, estimate_mean, estimate_paired_ratio

LONGEST_RUN = 4  # a further run takes at most this many times the study's `seconds`
MARGIN = 1.3  # a further run is made this many times as long as it is estimated to need


def next_run_length(earlier: Sequence[Record[RunResult]], seconds: float, precision: float) -> float:
    """Returns the next run's length as a multiple of `seconds`, or 0 if the earlier runs are enough."""
    ratio = estimate_paired_ratio(earlier)
    if ratio is None:  # the runs were timed separately
        rates = [Pace(record.result).rate(record.whole_samples) for record in earlier]
        return 0.0 if separate_runs_suffice(rates, precision) else 1.0
    missing_share = shortfall(ratio, precision) - 1
    if missing_share <= 0:
        return 0
    turns = []
    for record in earlier:
        if record.turns:
            turns += record.turns.own_s
    measured_s = sum(end - start for start, end in turns)
    return min(max(MARGIN * missing_share * measured_s / seconds, 1), LONGEST_RUN)


def separate_runs_suffice(rates: Sequence[float], precision: float) -> bool:
    """Returns whether these repeats, which were timed separately, reach the precision.

    The variance of a ratio is the cell's plus the reference's, so the cell may use only half of what is allowed.
    """
    return 2 * shortfall(estimate_mean(rates), precision) <= 1


def shortfall(log_estimate: LogEstimate, precision: float) -> float:
    """Returns the measuring time that the precision needs, as a multiple of the time spent so far."""
    if math.isnan(log_estimate.variance):
        return math.inf
    log_estimate = after_stopping(log_estimate)
    quantile = (
        2 + 3 / log_estimate.freedom + 8 / log_estimate.freedom**2
    )  # a little over Student's t, which needs scipy
    return quantile**2 * log_estimate.variance / math.log1p(precision) ** 2


def after_stopping(log_estimate: LogEstimate) -> LogEstimate:
    """Returns the estimate with one degree of freedom fewer, which corrects for the stopping rule.

    Measuring stops as soon as the runs agree well enough, so their spread understates the error a little.
    """
    if log_estimate.freedom < 2:
        return log_estimate
    return LogEstimate(
        log_estimate.value,
        log_estimate.variance * log_estimate.freedom / (log_estimate.freedom - 1),
        log_estimate.freedom - 1,
    )
