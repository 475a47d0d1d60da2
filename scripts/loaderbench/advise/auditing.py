"""Which candidates of a race are audited, and when.

An audit reads two whole epochs, so it can cost more than a candidate's runs. Most candidates lose, and are only timed.
The race ranks them as if they would pass, and audits one before anything rests on its rate. If it fails, it leaves the
ranking, and the candidates that it had pushed aside are in the race again.
"""

from loaderbench.advise.advice import ORIGINALS
from loaderbench.advise.candidates import Candidate
from loaderbench.advise.pick_wording import MOST_NAMED
from loaderbench.advise.race_types import Race
from loaderbench.advise.rounds import PREPARED_AT_ONCE, ROUND_S, has_first_tries_left
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import BEST

MOST_RESERVED_SHARE = 0.25  # of the budget


def before_more_runs(originals: list[Candidate], race: Race) -> list[Candidate]:
    """Returns the candidates to audit before the race spends its further runs on them, and none on their rivals.

    One audit of a loader and recipe will do for that, with any number of workers.
    """
    if has_first_tries_left(originals, race):
        return []
    passed = {
        (candidate.loader, candidate.recipe)
        for candidate in originals
        if candidate.standing and not candidate.missing_audit
    }
    return [candidate for candidate in _deciding(originals) if (candidate.loader, candidate.recipe) not in passed]


def before_advice(everyone: list[Candidate], seconds_left: float) -> list[Candidate]:
    """Returns the candidates to audit before an advice is given.

    Those that decide a pick are audited whatever time is left. Those that the advice only names follow if they fit.
    """
    deciding = _unaudited(_deciding_any_pick(everyone))
    if deciding:
        return deciding
    named = _unaudited(_named(everyone))
    return named if _cost_s(len(named), everyone) <= seconds_left else []


def reserved_s(everyone: list[Candidate], race: Race) -> float:
    """Returns the seconds that runs must leave for the last audits."""
    if not any(candidate.runs and candidate.missing_audit for candidate in everyone):
        return 0
    due = _unaudited([*_deciding_any_pick(everyone), *_named(everyone)])
    # The next runs may bring one more candidate to the front.
    return min(_cost_s(len(due) + 1, everyone), MOST_RESERVED_SHARE * race.budget_s)


def _cost_s(audits: int, everyone: list[Candidate]) -> float:
    """Estimates what a round of so many audits costs, from the longest so far."""
    longest_s = max(candidate.audit_s for candidate in everyone)
    return ROUND_S + longest_s * max(audits / PREPARED_AT_ONCE, 1)


def _deciding_any_pick(everyone: list[Candidate]) -> list[Candidate]:
    originals = [candidate for candidate in everyone if candidate.shrink == ORIGINALS]
    shrunk = [candidate for candidate in everyone if candidate.shrink != ORIGINALS]
    return [*_deciding(originals), *_deciding(shrunk)]


def _deciding(candidates: list[Candidate]) -> list[Candidate]:
    """Returns the pick of one ranking, and the fastest candidate if the pick was chosen by being close to it."""
    pick = next((candidate for candidate in candidates if candidate.is_pick), None)
    if not pick:
        return []
    fastest = _best_first(candidates)[0]
    # A false lead keeps no smaller change from the pick, if the pick is no change at all.
    is_no_change = pick.is_plain and not pick.converts
    if fastest is pick or pick.keeps_accelerator_busy or is_no_change:
        return [pick]
    return [pick, fastest]


def _named(everyone: list[Candidate]) -> list[Candidate]:
    """Returns the alternatives that the advice names: the pick's first ties, and one with no conversion."""
    ranked = _best_first([candidate for candidate in everyone if candidate.shrink == ORIGINALS])
    others = [candidate for candidate in ranked if not candidate.is_pick]
    close = [
        candidate for candidate in others if candidate.standing and candidate.standing.verdict in (BEST, Outcome.TIE)
    ]
    named = close[:MOST_NAMED]
    if any(candidate.is_pick and candidate.converts for candidate in ranked):
        named += [candidate for candidate in others if not candidate.converts][:1]
    return named


def _best_first(candidates: list[Candidate]) -> list[Candidate]:
    eligible = [candidate for candidate in candidates if candidate.standing and not candidate.barred]
    return sorted(eligible, key=lambda candidate: -candidate.score)


def _unaudited(candidates: list[Candidate]) -> list[Candidate]:
    return list({id(candidate): candidate for candidate in candidates if candidate.missing_audit}.values())
