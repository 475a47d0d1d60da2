"""Which shrunk candidates run beside the race of the originals. They get a share of its budget, and what it leaves."""

import math

from loaderbench.advise.race import FEWEST_APART, PRECISION, ROUND_S, Candidate, entry_s, newcomers, next_round
from loaderbench.advise.types import Race

SHARE = 0.2  # of the budget
FIRST_SHARE = 0.35  # that the first may take, so that a short budget has an answer too
MOST_RUNS = 4  # of each


def next_of_both(everyone: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Those that get one more run. None ends the race."""
    originals = [each for each in everyone if each.shrink == "none"]
    shrunk = [each for each in everyone if each.shrink != "none"]
    alone = next_round(originals, race, seconds_left)
    if not any(each.is_pick and each.standing and not each.standing.fed for each in originals):
        return alone
    pausing = race.first_answer and not all(each.has_env for each in alone)
    entering = bool(alone and newcomers(originals, race))
    # A loader that is still to come may feed the accelerator, and then shrinking gains nothing.
    if race.has_consumer and entering and not pausing and seconds_left > 2 * SHARE * race.budget_s:
        return alone

    spent = sum(sum(each.run_s) + each.preparation_s / 2 for each in shrunk)
    first_run_s, chosen, cost = entry_s([each for each in originals if each.runs]), list[Candidate](), 0.0
    for each in _wanted(shrunk, originals, leader_known=not entering):
        share = SHARE if spent or chosen else FIRST_SHARE
        allowed = share * race.budget_s - spent if alone else math.inf
        needed = each.next_run_s(race) if each.runs else first_run_s
        if cost + needed <= min(allowed, seconds_left - ROUND_S):
            cost += needed
            chosen.append(each)
    if not chosen:
        return alone
    others = next_round(originals, race, seconds_left - cost)
    # The first answer waits for these, as they need no other env.
    return chosen if race.first_answer and not all(each.has_env for each in others) else chosen + others


def _wanted(shrunk: list[Candidate], originals: list[Candidate], leader_known: bool) -> list[Candidate]:
    """PyTorch on each copy, then the leader on each, then repeats."""
    if entrants := _entrants("pytorch", shrunk, originals):
        return entrants
    if not leader_known:  # repeats would use up its share
        return []
    ranked = sorted((each for each in shrunk if each.standing), key=lambda each: (not each.is_pick, -each.worth))
    if not (ranked and ranked[0].standing and ranked[0].standing.fed):
        able = (each for each in originals if each.standing and any(each.loader == one.loader for one in shrunk))
        leader = max(able, key=lambda each: each.worth, default=None)
        if leader and (entrants := _entrants(leader.loader, shrunk, originals)):
            order = [each.shrink for each in ranked]
            return sorted(entrants, key=lambda each: [*order, each.shrink].index(each.shrink))
    doubted = [each for each in ranked if each.standing and each.standing.open]
    doubted = [each for each in doubted if each.standing and not each.standing.needs_larger_sample]
    return [each for each in ranked if each.runs < MOST_RUNS and (each in doubted or (each.is_pick and _blunt(each)))]


def _blunt(each: Candidate) -> bool:
    return each.error > PRECISION or (not each.in_turns and each.runs < FEWEST_APART)


def _entrants(loader: str, shrunk: list[Candidate], originals: list[Candidate]) -> list[Candidate]:
    """This loader on each copy that it is yet to read, with the workers that suited it on the originals."""
    ran = [each for each in originals if each.loader == loader and each.standing]
    if not ran:
        return []
    workers, own = max(ran, key=lambda each: each.worth).workers, [each for each in shrunk if each.loader == loader]
    tried = {each.shrink for each in own if each.runs}
    return [each for each in own if each.workers == workers and each.shrink not in tried]
