"""Which runs a race makes next. docs/advise.md explains the rounds."""

import math
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean

from loaderbench.advice.types import Entrant, Race
from loaderbench.report.metrics import FED

REPEATS = 3
CLOSE = 0.75  # of the leader; one run on a noisy machine can be that far off
MOST_LEADERS = 2
MOST_FINALISTS = 3
ROUND_S = 3  # what choosing a round costs


@dataclass(kw_only=True)
class Candidate(Entrant):
    rates: list[float] = field(default_factory=list)
    stalls: list[float] = field(default_factory=list)
    run_s: list[float] = field(default_factory=list)  # what each of its runs cost the budget
    preparation_s: float = 0  # and its conversion and audit
    conversion_s: float = 0  # of the whole dataset
    out: bool = False  # it failed, or its audit did

    @property
    def runs(self) -> int:
        return len(self.run_s)

    @property
    def fed(self) -> bool:
        return bool(self.stalls) and fmean(self.stalls) <= 1 - FED


def next_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Those that get one more run. None ends the race. Candidates come in the order in which to try them."""
    usual = race.workers[0]
    plain = next((each for each in candidates if each.is_plain and each.workers == usual), None)
    tried = [each for each in candidates if each.runs]
    if not tried:
        return [plain] if plain else candidates[:1]
    standing = [each for each in tried if not each.out]
    merit = {id(each): race.worth(geometric_mean(each.rates), each.conversion_s) for each in standing}
    standing.sort(key=lambda each: -merit[id(each)])
    close = [each for each in standing if merit[id(each)] >= CLOSE * merit[id(standing[0])]]

    run_s = fmean(seconds for each in tried for seconds in each.run_s)
    entry_s = run_s + fmean(each.preparation_s for each in tried)
    if not (plain and not plain.out and plain.fed):
        # The finalists' repeats come first in the budget, and each wave leaves time to correct the estimate.
        final_s = min(2 * MOST_FINALISTS * run_s, 0.4 * (race.deadline - race.started))
        room = (seconds_left - final_s - ROUND_S) / entry_s
        newcomers = _entrants(candidates, usual) or _variants(candidates, close, usual)
        if newcomers and room >= 1:
            return newcomers[: math.ceil(room / 2)]

    finalists = close[:MOST_FINALISTS]
    finalists += [each for each in close if each.loader == "pytorch" and each not in finalists][:1]
    for loader in race.own:  # the user's own is a baseline too
        finalists += [
            each for each in [each for each in standing if each.loader == loader][:1] if each not in finalists
        ]
    if plain and not plain.out:
        finalists = [plain] if plain.fed else [*finalists, *([plain] if plain not in finalists else [])]
    chosen = []
    for each in (each for each in finalists if each.runs < REPEATS):
        seconds_left -= fmean(each.run_s)
        chosen += [each] if seconds_left > ROUND_S else []
    return chosen


def _entrants(candidates: list[Candidate], usual: int) -> list[Candidate]:
    """Each loader once, tuned if it can be. One whose first try is out gets another: its default, or fewer workers."""
    entrants = []
    for loader in dict.fromkeys(each.loader for each in candidates):
        own = [each for each in candidates if each.loader == loader and not (each.is_plain and each.workers == usual)]
        own = [each for each in own if each.workers <= usual]
        own.sort(key=lambda each: (each.recipe != "tuned", -each.workers))
        if not any(each.runs and not each.out for each in own):
            entrants += [each for each in own[:2] if not each.runs][:1]
    return entrants


def _variants(candidates: list[Candidate], close: list[Candidate], usual: int) -> list[Candidate]:
    """The leaders with other numbers of workers, and the very first with its other recipe."""
    if not close or close[0].fed or any(each.runs > 1 and not each.is_plain for each in close):
        return []
    leaders = [each for each in close if each.workers == usual][:MOST_LEADERS]

    def wanted(each: Candidate, leader: Candidate) -> bool:
        if each.loader != leader.loader:
            return False
        if leader is leaders[0]:  # fewer workers rarely win, and the other recipe hardly ever
            return each.recipe == leader.recipe or each.workers == usual
        return each.recipe == leader.recipe and each.workers > usual

    return [each for each in candidates if not each.runs and any(wanted(each, leader) for leader in leaders)]
