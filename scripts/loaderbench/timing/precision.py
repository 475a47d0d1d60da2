"""Whether a cell needs one more run to reach the study's `precision`, and how long.

The rule looks only at how wide the interval is and never at where it lies, so stopping favours no outcome.
"""

import math
from collections.abc import Sequence

from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import Pace
from loaderbench.timing.pairs import Term, mean_term, paired_term

LONGEST = 4  # times the study's `seconds`, for one further run


def after_stopping(term: Term) -> Term:
    """The runs that a rule has stopped at agree a little too well. That costs one degree of freedom."""
    if term.freedom < 2:
        return term
    return Term(term.value, term.variance * term.freedom / (term.freedom - 1), term.freedom - 1)


def shortfall(term: Term, precision: float) -> float:
    """How many times as much measuring the precision needs."""
    if math.isnan(term.variance):
        return math.inf
    term = after_stopping(term)
    quantile = 2 + 3 / term.freedom + 8 / term.freedom**2  # a little over Student's t, which needs scipy
    return quantile**2 * term.variance / math.log1p(precision) ** 2


def stretch(earlier: Sequence[Record[RunResult]], seconds: float, precision: float) -> float:
    """The next run's length, in times `seconds`. 0 if none is needed."""
    if term := paired_term(earlier):
        missing = shortfall(term, precision) - 1
        so_far = sum(end - start for record in earlier if record.turns for start, end in record.turns.own_s)
        return min(max(1.3 * missing * so_far / seconds, 1), LONGEST) if missing > 0 else 0
    return float(not enough_apart([Pace(record.result).rate(record.whole_samples) for record in earlier], precision))


def enough_apart(rates: Sequence[float], precision: float) -> bool:
    """The ratio has the reference's error too, so each gets half of the variance."""
    return 2 * shortfall(mean_term(rates), precision) <= 1
