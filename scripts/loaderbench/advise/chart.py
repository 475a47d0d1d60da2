"""The page's chart of candidates: a bar for each one's speed, with its 95% interval. The template draws it."""

import math
from dataclasses import dataclass

from loaderbench.advise.advice import ORIGINALS, Pick, Raced
from loaderbench.report.phrases import format_rate, format_ratio
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import BEST
from loaderbench.schema.cell import format_workers, label_of

VERDICTS: dict[str, str] = {
    BEST: "best",
    Outcome.TIE: "ties with the best",
    Outcome.SLOWER: "slower",
    Outcome.NOT_KNOWN: "not shown to be slower",
}
MOST_STEPS = 5  # the most intervals between the axis's ticks
# An interval from few runs can be huge. It is cut off at so many times the highest speed, so that the bars stay long.
FARTHEST = 1.3


@dataclass
class Bar:
    """A row of the chart. `length`, `low` and `high` are percentages of the axis's length."""

    loader: str
    settings: str
    role: str  # "pick", "rival" or "ineligible"
    remarks: list[str]
    rate: str
    interval: str
    ratio: str  # over the baseline; empty if it isn't known
    length: float
    low: float | None  # None if there is no interval
    high: float | None
    is_cut_off: bool  # the interval goes on beyond the axis


@dataclass
class Tick:
    place: float
    label: str


@dataclass
class Chart:
    bars: list[Bar]
    ticks: list[Tick]


def chart_of(pick: Pick) -> Chart:
    """Returns the chart of the candidates that the pick was ranked with."""
    highest_rate = max(candidate.rate for candidate in pick.raced)
    ends = [candidate.rate_high for candidate in pick.raced if _has_interval(candidate)]
    farthest = min(max([highest_rate, *ends]), FARTHEST * highest_rate)
    step = _round_step(farthest / MOST_STEPS)
    steps = math.ceil(farthest / step)
    ticks = [Tick(100 * number / steps, _tick_label(number * step)) for number in range(steps + 1)]
    return Chart([_bar(candidate, pick, steps * step) for candidate in pick.raced], ticks)


def _round_step(least: float) -> float:
    """Returns the smallest of 1, 2, 5, 10, 20 and so on, or of their tenths, that is no less than `least`."""
    power = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _tick_label(rate: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rate >= size:
            return f"{rate / size:g}{suffix}"
    return f"{rate:g}"


def _has_interval(candidate: Raced) -> bool:
    return candidate.ci_low > 0  # NaN if it has none


def _bar(candidate: Raced, pick: Pick, axis_end: float) -> Bar:
    settings = f"{candidate.recipe}, {format_workers(candidate.workers)}"
    if candidate.shrink != ORIGINALS:
        settings += f", on {candidate.shrink}"
    bar = Bar(
        loader=label_of(candidate.loader),
        settings=settings,
        role=_role(candidate, pick),
        remarks=_remarks(candidate, pick),
        rate=format_rate(candidate.rate),
        interval="no interval",
        ratio=_ratio(candidate, pick),
        length=100 * candidate.rate / axis_end,
        low=None,
        high=None,
        is_cut_off=candidate.rate_high > axis_end,
    )
    if _has_interval(candidate):
        bar.interval = f"{format_rate(candidate.rate_low)} to {format_rate(candidate.rate_high)}"
        bar.low = 100 * candidate.rate_low / axis_end
        bar.high = 100 * min(candidate.rate_high / axis_end, 1)
    return bar


def _ratio(candidate: Raced, pick: Pick) -> str:
    """Returns the candidate's speed over the baseline's. For the pick, that is `pick.gain`, as in the text."""
    if not pick.plain_samples_per_s:
        return ""
    if pick.gain and candidate.is_same_as(pick):
        return format_ratio(pick.gain.value, pick.gain.low, pick.gain.high)
    return format_ratio(candidate.relative, candidate.relative_low, candidate.relative_high)


def _role(candidate: Raced, pick: Pick) -> str:
    if candidate.is_same_as(pick):
        return "pick"
    return "rival" if candidate.eligible else "ineligible"


def _remarks(candidate: Raced, pick: Pick) -> list[str]:
    remarks = []
    if candidate.is_plain and candidate.samples_per_s == pick.plain_samples_per_s:
        remarks.append("the baseline")
    remarks.append(VERDICTS[candidate.verdict])
    if not candidate.audited:
        remarks.append("not audited")
    if not candidate.eligible:
        remarks.append("doesn't resume exactly")
    return remarks
