"""Which runs a race makes next. docs/advise.md explains the rounds."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from loaderbench.advise.types import Entrant, Race
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import Standing, in_use

MOST_REPEATS = 8
MOST_ROUNDS = 24
PRECISION = 0.05  # of the finalists' ratios
FEWEST_APART = 3  # repeats of a finalist that can't take turns
USUAL_ERROR = 0.12  # of a first run; a wider interval says more about how short it was than about the noise
CLOSE = 0.85  # of the leader
MOST_LEADERS = 2
MOST_FINALISTS = 3
PAIR_S = 15  # a guess at one run, before there is any
ROUND_S = 4  # what choosing a round costs


@dataclass(kw_only=True)
class Candidate(Entrant):
    converts: bool = False
    as_is: bool = False
    has_env: bool = True
    run_s: list[float] = field(default_factory=list)  # what each of its runs cost the budget
    preparation_s: float = 0  # and its conversion and audit
    # The rest is known once it has run. Without a standing it is out.
    standing: Standing | None = None
    is_pick: bool = False
    worth: float = 0
    in_turns: bool = False
    barred: bool = False  # from being picked. Only the baseline then keeps its standing.

    @property
    def runs(self) -> int:
        return len(self.run_s)

    @property
    def error(self) -> float:
        """Of its ratio. Infinite if that has no interval."""
        if not (standing := self.standing):
            return math.inf
        # Without the baseline there is only the rate.
        high = (
            standing.relative_high / standing.relative
            if standing.relative > 0
            else standing.ci_high / standing.samples_per_s
        )
        return math.inf if math.isnan(high) else high - 1

    def next_run_s(self, race: Race) -> float:
        sides, lengthens = (2, self.runs == 1) if self.in_turns else (1, self.runs == FEWEST_APART)
        return self.run_s[-1] + sides * lengthens * (race.later_seconds - race.first_seconds)


def next_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Those that get one more run. None ends the race. Candidates come in the order in which to try them."""
    tried = [each for each in candidates if each.runs]
    if not tried:
        # With no accelerator that the baseline might feed, PyTorch's tuned recipe is sure to be wanted too.
        first = [each for each in candidates if each.loader == "pytorch" and each.workers == race.workers[0]]
        both = not race.has_consumer and seconds_left > 4 * PAIR_S
        return [each for each in first if both or each.is_plain] or candidates[:1]
    # Variants leave time for the finalists' repeats, and each wave leaves time to correct the estimate.
    final_s = 0 if _entrants(candidates, race) else MOST_FINALISTS * fmean(each.next_run_s(race) for each in tried)
    room = (seconds_left - final_s - ROUND_S) / entry_s(tried)
    if (waiting := newcomers(candidates, race)) and room >= 1:
        return waiting[: min(math.ceil(room * 0.75), int(room))]
    chosen = []
    seconds_left -= ROUND_S
    for each in unsettled(candidates, race):
        if each.runs < MOST_REPEATS and seconds_left - each.next_run_s(race) > 0:
            seconds_left -= each.next_run_s(race)
            chosen.append(each)
    return chosen


def seconds_to_settle(candidates: list[Candidate], race: Race) -> float:
    """Roughly, on top of what has been spent."""
    tried, ranked = [each for each in candidates if each.runs], _ranked(candidates)
    needed = len(newcomers(candidates, race)) * entry_s(tried) if tried else 0
    for each in unsettled(candidates, race):
        # The further it is from its nearest rival for first place, the less sharp it need be. A tie takes the most.
        rival = next((other for other in ranked if other is not each), each)
        enough = max(abs(math.log(each.worth / rival.worth)) / 2, 0.7 * PRECISION)
        needed += max((min(each.error, USUAL_ERROR) / enough) ** 2 - 1, 1) * sum(each.run_s)
    return needed


def newcomers(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Those that are yet to run and could be picked. The user's own and PyTorch go before any other."""
    waiting = _entrants(candidates, race) or _variants(candidates, race)
    first = [each for each in waiting if each.loader in (*_theirs(candidates, race), "pytorch")]
    return first if first and (race.has_consumer or not all(each.has_env for each in waiting)) else waiting


def not_raced(candidates: list[Candidate], race: Race) -> list[str]:
    """The loaders that have had no run, and could be picked."""
    raced = {each.loader for each in candidates if each.runs}
    waiting = (each for each in candidates if each.loader not in raced and _could_be_picked(each, candidates, race))
    return list(dict.fromkeys(each.loader for each in waiting))


def unsettled(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Those of which too little is known, the most important first."""
    ranked = _ranked(candidates)
    if not (pick := next((each for each in ranked if each.is_pick), None)):
        return []
    doubted = [
        each for each in ranked if each.standing and each.standing.open and not each.standing.needs_larger_sample
    ]
    close = [] if _is_fed(pick) else [each for each in ranked if each.worth >= CLOSE * ranked[0].worth]
    close = [each for each in close if each.standing and not each.barred and _may_lead(each, race)][:MOST_FINALISTS]
    yours = [next((each for each in ranked if each.loader == loader), pick) for loader in race.own]
    baseline = [each for each in ranked if _is_baseline(each, race)]
    # How far a finalist is measured depends on its interval's width, and not on where that lies.
    wide = [each for each in (pick, *close, *yours) if each.error > PRECISION and not _is_fed(each)]
    few = [each for each in (pick, *close, *yours) if not each.in_turns and each.runs < FEWEST_APART]
    # A ratio of runs that were made apart is only as good as both of its sides.
    apart = any(not each.in_turns for each in (*wide, *few, *doubted))
    behind = [each for each in baseline if apart and each.runs <= max(one.runs for one in (*wide, *few, *doubted))]
    chosen = [*wide, *few, *([pick] if doubted and not (pick.in_turns and _is_baseline(pick, race)) else []), *doubted]
    # The baseline runs beside every other anyway, but only its own runs show whether it feeds the accelerator.
    behind += [each for each in baseline if race.has_consumer and each.runs < 2 and each in doubted]
    chosen = [each for each in chosen if not (each.in_turns and _is_baseline(each, race))] + behind
    return list({id(each): each for each in chosen}.values())


def _may_lead(each: Candidate, race: Race) -> bool:
    """Its verdict is against the fastest, which may be one that can't resume."""
    return race.resumable or bool(each.standing and each.standing.verdict != Outcome.SLOWER)


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted((each for each in candidates if each.standing), key=lambda each: (each.barred, -each.worth))


def _is_baseline(candidate: Candidate, race: Race) -> bool:
    return candidate.is_plain and candidate.workers == race.workers[0]


def _is_fed(candidate: Candidate) -> bool:
    return bool(candidate.standing and candidate.standing.fed)


def entry_s(tried: list[Candidate]) -> float:
    """Two are prepared side by side. The baseline's own run is short, as it has no other beside it."""
    return fmean(each.run_s[0] * (1.6 if each.is_plain else 1) + each.preparation_s / 2 for each in tried)


def _theirs(candidates: list[Candidate], race: Race) -> list[str]:
    """A loader that is out can't be theirs."""
    return in_use(race.own, [each.loader for each in candidates if each.as_is and (each.standing or not each.runs)])


def _could_be_picked(candidate: Candidate, candidates: list[Candidate], race: Race) -> bool:
    """Once the accelerator is fed, only what is no more of a change."""
    if not (pick := next((each for each in candidates if each.is_pick and _is_fed(each)), None)):
        return True
    theirs = _theirs(candidates, race)
    if pick.loader in theirs:
        return candidate.loader in theirs and candidate.recipe == "default" and candidate.workers == race.workers[0]
    return candidate.loader in theirs or candidate.converts < pick.converts


def _entrants(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Each loader once, tuned if it can be. One whose first try is out gets another: its default, or fewer workers."""
    entrants, usual = [], race.workers[0]
    for loader in dict.fromkeys(each.loader for each in candidates):
        own = [each for each in candidates if each.loader == loader and not _is_baseline(each, race)]
        own = [each for each in own if each.workers <= usual and _could_be_picked(each, candidates, race)]
        own.sort(key=lambda each: ((each.recipe == "tuned") == (loader in race.own), -each.workers))
        if not any(each.standing for each in own):
            entrants += [each for each in own[:2] if not each.runs][:1]
    return entrants


def _variants(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """The leaders with more workers, and the user's own loader tuned."""
    ranked, usual = _ranked(candidates), race.workers[0]
    leaders = [each for each in ranked if each.workers == usual and each.worth >= CLOSE * ranked[0].worth]
    if not ranked or _is_fed(ranked[0]):  # more workers may make the user's loader enough
        leaders = [each for each in ranked if each.workers == usual and each.loader in _theirs(candidates, race)][:1]

    def wanted(each: Candidate) -> bool:
        if each.workers == usual:
            return each.loader in race.own
        # Fewer workers rarely win.
        among = leaders[: MOST_LEADERS if each.workers > usual else 1]
        return any((each.loader, each.recipe) == (leader.loader, leader.recipe) for leader in among)

    waiting = [each for each in candidates if not each.runs and _could_be_picked(each, candidates, race)]
    return sorted(filter(wanted, waiting), key=lambda each: each.workers < usual)
