"""Whether a cell needs one more run to reach the study's `precision`, and how long.

The rule looks only at how wide the interval is and never at where it lies, so stopping favours no outcome.
"""

import math
from collections.abc import Sequence

from loaderbench.measuring.pace import Pace
from loaderbench.measuring.pairs import Term, mean_term, paired_term
from loaderbench.model.records import Record, RunResult

LONGEST = 4  # times the study's `seconds`, for one further run


def shortfall(term: Term, precision: float) -> float:
    """How many times as much measuring the precision needs.

    Stopping as soon as few repeats happen to agree would make intervals too narrow, so it asks for more than
    Student's t does, and the more so the fewer they are.
    """
    if math.isnan(term.variance):
        return math.inf
    quantile = 2 + 4 / term.freedom + 16 / term.freedom**2
    return quantile**2 * term.variance / math.log1p(precision) ** 2


def stretch(earlier: Sequence[Record[RunResult]], seconds: float, precision: float) -> float:
    """The next run's length, in times `seconds`. 0 if none is needed."""
    if term := paired_term(earlier):
        missing = shortfall(term, precision) - 1
        so_far = sum(end - start for record in earlier if record.turns for start, end in record.turns.own_s)
        return min(max(1.3 * missing * so_far / seconds, 1), LONGEST) if missing > 0 else 0
    rates = [Pace(record.result).rate(record.whole_samples) for record in earlier]
    # The ratio has the reference's error too, so each gets half of the variance that is allowed.
    return float(2 * shortfall(mean_term(rates), precision) > 1)
