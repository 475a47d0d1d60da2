"""Judging one cell of two studies for `compare`: whether B is slower than the baseline, A.

There are two measures of a change: B's rate over A's, and B's ratio to its reference over A's ratio to its reference.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from loaderbench.report.ratios import name_reference
from loaderbench.report.statistics import UNKNOWN, Estimate, Outcome, outcome, ratio_interval
from loaderbench.schema.cell import Cell
from loaderbench.schema.rows import INTERLEAVED_TIMING
from loaderbench.schema.tables import SavedCell

# The exit statuses of `compare`.
PASSED = 0
REGRESSION = 1
CANNOT_TELL = 2


@dataclass
class Judgement:
    verdict: str
    status: int  # the exit status that this cell asks for
    of_rates: Estimate = UNKNOWN  # B's rate over A's
    of_ratios: Estimate = UNKNOWN  # B's ratio to its reference over A's


def judge(a: SavedCell, b: SavedCell, same_reference: bool, limit: float | None, strict: bool) -> Judgement:
    """Judge a cell, as study A and study B measured it.

    `limit` is the share of its speed that the cell may lose. If `strict`, the cell passes only if the intervals rule
    out a larger loss.
    """
    if b.status == "pending" or b.outdated:
        return Judgement(f"B was {b.outdated or 'not measured'}", CANNOT_TELL)
    if not a.rates:
        return Judgement("", PASSED)
    if not b.rates:
        return Judgement(f"BROKEN: {b.reason}", REGRESSION)

    is_interleaved = INTERLEAVED_TIMING in (a.timing, b.timing)  # then a rate rests on more runs than the cell's own
    of_rates = _quotient(_rate(b), _rate(a)) if is_interleaved else ratio_interval(b.rates, a.rates)
    of_ratios = _quotient(_relative(b), _relative(a)) if same_reference else UNKNOWN
    # The ratios come first, as they are more precise. Only the rates show a loss that the reference has too.
    with_intervals = [change for change in (of_ratios, of_rates) if change.low > 0]
    least_allowed = 0 if limit is None else 1 - limit
    past_limit = [change for change in with_intervals if change.value < least_allowed]

    verdict = _describe_change(of_rates, with_intervals)
    status = CANNOT_TELL
    if a.hardware != b.hardware:
        verdict += ", on other hardware"
    elif _is_other_data(a, b):
        verdict += ", on other data"
    elif not with_intervals:
        verdict = "one repeat"
    elif any(change.high < 1 for change in past_limit):
        verdict = "REGRESSION, which its reference shares" if of_ratios.high >= 1 else "REGRESSION"
        status = REGRESSION
    elif strict and not (of_rates.low >= least_allowed and with_intervals[0].low >= least_allowed):
        verdict += "; such a loss is not ruled out"
    else:
        status = PASSED
        if past_limit:
            verdict += "; more repeats would tell"
    return Judgement(verdict, status, of_rates, of_ratios)


def _describe_change(of_rates: Estimate, with_intervals: list[Estimate]) -> str:
    """Return the first outcome that is known, and say so if the rates and the ratios disagree."""
    outcomes = [outcome(change) for change in with_intervals]
    verdict = next((known for known in outcomes if known != Outcome.NOT_KNOWN), Outcome.NOT_KNOWN)
    by_rates = outcome(of_rates)
    if len(outcomes) < 2 or by_rates == verdict or by_rates not in (Outcome.SLOWER, Outcome.FASTER):
        return str(verdict)
    if verdict == Outcome.TIE:
        return f"{by_rates}, as is its reference"
    return f"{verdict} against its reference"


def _rate(cell: SavedCell) -> Estimate:
    return Estimate(cell.samples_per_s, cell.ci_low, cell.ci_high)


def _relative(cell: SavedCell) -> Estimate:
    return Estimate(cell.relative, cell.relative_low, cell.relative_high)


def _quotient(above: Estimate, below: Estimate) -> Estimate:
    """Return the quotient of two independent estimates, with an interval from their two intervals."""
    value = above.value / below.value
    spread = math.exp(math.hypot(math.log(above.high / above.value), math.log(below.high / below.value)))
    return Estimate(value, value / spread, value * spread)


def _is_other_data(a: SavedCell, b: SavedCell) -> bool:
    for in_a, in_b in ((a.expected, b.expected), (a.image_size, b.image_size)):
        if in_a > 0 and in_b > 0 and in_a != in_b:
            return True
    # The same number of samples is other data if their mean length differs, as with documents of more tokens.
    return not math.isclose(a.units_per_s / a.samples_per_s, b.units_per_s / b.samples_per_s, rel_tol=0.01)


def identify_reference(cell: SavedCell, study: Iterable[SavedCell]) -> tuple[str, str, str] | None:
    """Return the name, versions and code of a cell's reference, or None if the study has no other row for it.

    Ratios are compared only if these are equal, as a change in the reference would pass for a change in the cell.
    """
    for other in study:
        if other is cell or other.setting != cell.setting:
            continue
        as_reference = Cell(dataset="", loader=other.loader, recipe=other.recipe, workers=other.workers)
        if name_reference(as_reference, cell.workers) == cell.reference:
            return cell.reference, other.versions, other.loader_digest
    return None
