"""Which shrunk candidates run beside the race of the originals. They get a share of its budget, and what it leaves."""

import math

from loaderbench.advise.advice import ORIGINALS
from loaderbench.advise.candidates import Candidate
from loaderbench.advise.question import BASELINE
from loaderbench.advise.rounds import PRECISION, ROUND_S, entry_s, have_envs, newcomers, next_round
from loaderbench.advise.types import Race

SHARE = 0.2  # of the budget
FIRST_SHARE = 0.35  # that the first may take, so that a short budget has an answer too
MOST_RUNS = 4  # of each


def next_of_both(everyone: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Returns the original and the shrunk candidates that get one more run, or none to end the race."""
    originals = [candidate for candidate in everyone if candidate.shrink == ORIGINALS]
    shrunk = [candidate for candidate in everyone if candidate.shrink != ORIGINALS]
    of_originals = next_round(originals, race, seconds_left)
    has_room_to_gain = any(candidate.is_pick and not candidate.is_fed for candidate in originals)
    if not has_room_to_gain:
        return of_originals
    is_pausing = race.first_answer and not have_envs(of_originals)
    are_entering = bool(of_originals and newcomers(originals, race))
    # A loader that is still to come may keep the accelerator busy, and then shrinking gains nothing.
    if race.has_consumer and are_entering and not is_pausing and seconds_left > 2 * SHARE * race.budget_s:
        return of_originals

    spent_s = sum(sum(candidate.run_s) + candidate.preparation_s / 2 for candidate in shrunk)
    first_run_s = entry_s([candidate for candidate in originals if candidate.runs])
    chosen: list[Candidate] = []
    cost_s = 0.0
    for candidate in _wanted(shrunk, originals, leader_is_known=not are_entering):
        share = SHARE if spent_s or chosen else FIRST_SHARE
        allowed_s = share * race.budget_s - spent_s if of_originals else math.inf
        needed_s = candidate.next_run_s(race) if candidate.runs else first_run_s
        if cost_s + needed_s <= min(allowed_s, seconds_left - ROUND_S):
            cost_s += needed_s
            chosen.append(candidate)
    if not chosen:
        return of_originals
    of_originals = next_round(originals, race, seconds_left - cost_s)
    if race.first_answer and not have_envs(of_originals):
        return chosen  # the provisional result waits for these, as they need no other env
    return chosen + of_originals


def _wanted(shrunk: list[Candidate], originals: list[Candidate], leader_is_known: bool) -> list[Candidate]:
    """Returns PyTorch on each copy, or once that has run the leader on each, or else those that need a repeat."""
    entrants = _entrants(BASELINE, shrunk, originals)
    if entrants:
        return entrants
    if not leader_is_known:  # repeats would use up its share
        return []
    ranked = [candidate for candidate in shrunk if candidate.standing]
    ranked.sort(key=lambda candidate: (not candidate.is_pick, -candidate.worth))
    if not (ranked and ranked[0].is_fed):
        entrants = _entrants_of_leader(shrunk, originals)
    if entrants:
        best_first = [candidate.shrink for candidate in ranked] + [candidate.shrink for candidate in entrants]
        return sorted(entrants, key=lambda candidate: best_first.index(candidate.shrink))
    return [candidate for candidate in ranked if _needs_repeat(candidate)]


def _needs_repeat(candidate: Candidate) -> bool:
    if candidate.runs >= MOST_RUNS:
        return False
    is_imprecise = candidate.error > PRECISION or candidate.lacks_repeats
    return candidate.is_in_doubt or (candidate.is_pick and is_imprecise)


def _entrants_of_leader(shrunk: list[Candidate], originals: list[Candidate]) -> list[Candidate]:
    """Returns the first tries of the loader that leads on the originals, of those that can read a shrunk copy."""
    able_loaders = {candidate.loader for candidate in shrunk}
    able = [candidate for candidate in originals if candidate.standing and candidate.loader in able_loaders]
    if not able:
        return []
    leader = max(able, key=lambda candidate: candidate.worth)
    return _entrants(leader.loader, shrunk, originals)


def _entrants(loader: str, shrunk: list[Candidate], originals: list[Candidate]) -> list[Candidate]:
    """Returns this loader on each copy that it is yet to read, with the workers that suited it on the originals."""
    with_a_rate = [candidate for candidate in originals if candidate.loader == loader and candidate.standing]
    if not with_a_rate:
        return []
    workers = max(with_a_rate, key=lambda candidate: candidate.worth).workers
    settings = [candidate for candidate in shrunk if candidate.loader == loader]
    tried = {candidate.shrink for candidate in settings if candidate.runs}
    return [candidate for candidate in settings if candidate.workers == workers and candidate.shrink not in tried]
