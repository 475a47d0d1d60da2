"""Which candidates on shrunk copies of the data get the next runs, beside those on the originals (see rounds.py).

The shrunk candidates get a share of the budget, and whatever time the originals leave. The first rival reads each copy
first, then the loader that is fastest on the originals does, and then the candidates that decide the pick are repeated.
"""

import math

from loaderbench.advise.advice import ORIGINALS
from loaderbench.advise.candidates import Candidate
from loaderbench.advise.race_types import Race
from loaderbench.advise.rounds import (
    PRECISION,
    PREPARED_AT_ONCE,
    ROUND_S,
    first_rival,
    first_run_cost_s,
    have_envs,
    next_round,
    waiting_to_run,
)

SHARE = 0.2  # the share of the budget for shrunk candidates
FIRST_SHARE = 0.35  # the first shrunk run may take this share, so that a short budget gives an answer too
MOST_RUNS = 4  # for each shrunk candidate


def choose_next_runs(everyone: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Returns the original and the shrunk candidates that get one more run, or [] to end the race."""
    originals = [candidate for candidate in everyone if candidate.shrink == ORIGINALS]
    shrunk = [candidate for candidate in everyone if candidate.shrink != ORIGINALS]
    original_runs = next_round(originals, race, seconds_left)
    shrinking_may_gain = any(candidate.is_pick and not candidate.keeps_accelerator_busy for candidate in originals)
    waiting = waiting_to_run(originals, race)
    # No shrunk run holds up the provisional result.
    provisional_result_is_due = race.may_pause and original_runs and not have_envs(waiting)
    if provisional_result_is_due or not shrinking_may_gain:
        return original_runs
    originals_are_waiting = bool(original_runs and waiting)
    # A loader that is still to come may keep the accelerator busy, and then shrinking gains nothing.
    if race.has_consumer and originals_are_waiting and seconds_left > 2 * SHARE * race.budget_s:
        return original_runs

    wanting = _wanting_a_run(shrunk, originals, leader_is_known=not originals_are_waiting)
    chosen, cost_s = _affordable(wanting, shrunk, originals, race, seconds_left, shares_the_budget=bool(original_runs))
    if not chosen:
        return original_runs
    return chosen + next_round(originals, race, seconds_left - cost_s)


def _affordable(
    wanting: list[Candidate],
    shrunk: list[Candidate],
    originals: list[Candidate],
    race: Race,
    seconds_left: float,
    shares_the_budget: bool,
) -> tuple[list[Candidate], float]:
    """Returns those of `wanting` whose runs fit in the time and in the shrunk copies' share, and their seconds."""
    spent_s = sum(sum(candidate.run_s) + candidate.preparation_s / PREPARED_AT_ONCE for candidate in shrunk)
    first_run_s = first_run_cost_s([candidate for candidate in originals if candidate.runs])
    chosen: list[Candidate] = []
    cost_s = 0.0
    for candidate in wanting:
        share = SHARE if spent_s or chosen else FIRST_SHARE
        allowed_s = share * race.budget_s - spent_s if shares_the_budget else math.inf
        needed_s = candidate.next_run_s(race) if candidate.runs else first_run_s
        if cost_s + needed_s <= min(allowed_s, seconds_left - ROUND_S):
            cost_s += needed_s
            chosen.append(candidate)
    return chosen, cost_s


def _wanting_a_run(shrunk: list[Candidate], originals: list[Candidate], leader_is_known: bool) -> list[Candidate]:
    """Returns the shrunk candidates that should run next if there is time, the most important first.

    The leader is the fastest loader on the originals. It is known once no candidate there waits for its first run.
    """
    first_tries = _first_tries(first_rival(originals), shrunk, originals)
    if first_tries:
        return first_tries
    if not leader_is_known:  # keep the budget's share for the leader, and spend none on repeats
        return []
    ranked = [candidate for candidate in shrunk if candidate.standing]
    ranked.sort(key=lambda candidate: (not candidate.is_pick, -candidate.score))
    if not (ranked and ranked[0].keeps_accelerator_busy):
        first_tries = _first_tries_of_leader(shrunk, originals)
    if first_tries:
        best_first = [candidate.shrink for candidate in ranked] + [candidate.shrink for candidate in first_tries]
        return sorted(first_tries, key=lambda candidate: best_first.index(candidate.shrink))
    return [candidate for candidate in ranked if _needs_repeat(candidate)]


def _needs_repeat(candidate: Candidate) -> bool:
    if candidate.runs >= MOST_RUNS:
        return False
    is_imprecise = candidate.error > PRECISION or candidate.lacks_repeats
    return candidate.is_in_doubt or (candidate.is_pick and is_imprecise)


def _first_tries_of_leader(shrunk: list[Candidate], originals: list[Candidate]) -> list[Candidate]:
    """Returns the first tries of the fastest loader on the originals that can also read a shrunk copy."""
    shrunk_loaders = {candidate.loader for candidate in shrunk}
    contenders = [candidate for candidate in originals if candidate.standing and candidate.loader in shrunk_loaders]
    if not contenders:
        return []
    leader = max(contenders, key=lambda candidate: candidate.score)
    return _first_tries(leader.loader, shrunk, originals)


def _first_tries(loader: str, shrunk: list[Candidate], originals: list[Candidate]) -> list[Candidate]:
    """Returns this loader on each copy that it is yet to read, with the workers that suited it on the originals."""
    with_a_rate = [candidate for candidate in originals if candidate.loader == loader and candidate.standing]
    if not with_a_rate:
        return []
    workers = max(with_a_rate, key=lambda candidate: candidate.score).workers
    settings = [candidate for candidate in shrunk if candidate.loader == loader]
    tried = {candidate.shrink for candidate in settings if candidate.runs}
    return [candidate for candidate in settings if candidate.workers == workers and candidate.shrink not in tried]
