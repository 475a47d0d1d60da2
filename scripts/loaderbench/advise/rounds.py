"""Which candidates on the original files get the next runs. docs/advise.md explains the rounds."""

import math
from statistics import fmean

from loaderbench.advise.candidates import Candidate
from loaderbench.advise.question import BASELINE
from loaderbench.advise.types import Race
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import in_use

MOST_REPEATS = 8
PRECISION = 0.05  # of the finalists' ratios
TIE_PRECISION = 0.7 * PRECISION  # that it takes to call two candidates tied
USUAL_ERROR = 0.12  # of a first run; a wider interval says more about how short it was than about the noise
CLOSE = 0.85  # of the leader's worth
MOST_LEADERS = 2
MOST_FINALISTS = 3
WAVE_SHARE = 0.75  # of the newcomers that seem to fit, so that the next wave can correct the estimate
PAIR_S = 15  # a guess at one run, before there is any
ROUND_S = 4  # what starting the workflow costs
PAIR_OVER_BASELINE = 1.6  # a run that is interleaved takes this much longer than one of the baseline alone


def next_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Returns those that get one more run, or none to end the race. Candidates come in the order to try them."""
    tried = [candidate for candidate in candidates if candidate.runs]
    if not tried:
        return _first_round(candidates, race, seconds_left)

    # Variants leave time for the finalists' repeats.
    final_s = 0.0
    if not _entrants(candidates, race):
        final_s = MOST_FINALISTS * fmean(candidate.next_run_s(race) for candidate in tried)
    room = (seconds_left - final_s - ROUND_S) / entry_s(tried)
    waiting = newcomers(candidates, race)
    if waiting and room >= 1:
        return waiting[: min(math.ceil(room * WAVE_SHARE), int(room))]

    chosen = []
    seconds_left -= ROUND_S
    for candidate in unsettled(candidates, race):
        if candidate.runs < MOST_REPEATS and candidate.next_run_s(race) < seconds_left:
            seconds_left -= candidate.next_run_s(race)
            chosen.append(candidate)
    return chosen


def _first_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    recipes = [one for one in candidates if one.loader == BASELINE and one.workers == race.usual_workers]
    # With no accelerator that the baseline might keep busy, PyTorch's tuned recipe is sure to be wanted too.
    wants_both = not race.has_consumer and seconds_left > 4 * PAIR_S
    return [candidate for candidate in recipes if wants_both or candidate.is_plain] or candidates[:1]


def seconds_to_settle(candidates: list[Candidate], race: Race) -> float:
    """Returns roughly how much more time the race would need to be conclusive."""
    tried = [candidate for candidate in candidates if candidate.runs]
    ranked = _ranked(candidates)
    needed = len(newcomers(candidates, race)) * entry_s(tried) if tried else 0
    for candidate in unsettled(candidates, race):
        # The further it is from its nearest rival for first place, the less sharp it need be. A tie takes the most.
        rival = next((other for other in ranked if other is not candidate), candidate)
        enough = max(abs(math.log(candidate.worth / rival.worth)) / 2, TIE_PRECISION)
        times_as_long = (min(candidate.error, USUAL_ERROR) / enough) ** 2
        needed += max(times_as_long - 1, 1) * sum(candidate.run_s)
    return needed


def newcomers(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns those that are yet to run and could be picked.

    The user's loader and PyTorch go alone first if they might make the others needless, or if those need an env made.
    """
    waiting = _entrants(candidates, race) or _variants(candidates, race)
    familiar_loaders = (*_in_use(candidates, race), BASELINE)
    familiar = [candidate for candidate in waiting if candidate.loader in familiar_loaders]
    if familiar and (race.has_consumer or not have_envs(waiting)):
        return familiar
    return waiting


def not_raced(candidates: list[Candidate], race: Race) -> list[str]:
    """Returns the loaders that have had no run, and could be picked."""
    raced = {candidate.loader for candidate in candidates if candidate.runs}
    waiting = [one for one in candidates if one.loader not in raced and _could_be_picked(one, candidates, race)]
    return list(dict.fromkeys(candidate.loader for candidate in waiting))


def unsettled(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns those of which too little is known, the most important first."""
    ranked = _ranked(candidates)
    pick = next((candidate for candidate in ranked if candidate.is_pick), None)
    if not pick:
        return []
    finalists = _finalists(ranked, pick, race)
    # How far a finalist is measured depends on its interval's width, and not on where that lies.
    imprecise = [candidate for candidate in finalists if candidate.error > PRECISION and not candidate.is_fed]
    too_few_runs = [candidate for candidate in finalists if candidate.lacks_repeats]
    doubted = [candidate for candidate in ranked if candidate.is_in_doubt]

    chosen = [*imprecise, *too_few_runs]
    if doubted:  # the doubt is about how they compare with the pick
        chosen += [pick, *doubted]
    # A baseline that is interleaved runs beside every other anyway.
    chosen = [candidate for candidate in chosen if not (candidate.in_turns and _is_baseline(candidate, race))]
    for candidate in ranked:
        if _is_baseline(candidate, race) and _baseline_lags(candidate, [*imprecise, *too_few_runs, *doubted], race):
            chosen.append(candidate)
    return list({id(candidate): candidate for candidate in chosen}.values())


def _finalists(ranked: list[Candidate], pick: Candidate, race: Race) -> list[Candidate]:
    """Returns the pick, the candidates close to the lead, and the best setting of each of the user's own loaders."""
    close = []
    if not pick.is_fed:
        close = [one for one in ranked if one.worth >= CLOSE * ranked[0].worth and _may_lead(one, race)]
    users = [next((candidate for candidate in ranked if candidate.loader == loader), pick) for loader in race.own]
    return [pick, *close[:MOST_FINALISTS], *users]


def _baseline_lags(baseline: Candidate, going_on: list[Candidate], race: Race) -> bool:
    """Whether the baseline needs another run of its own, as these candidates get theirs."""
    # A ratio of runs that were timed separately is only as good as both of its sides.
    any_separate = any(not candidate.in_turns for candidate in going_on)
    if any_separate and baseline.runs <= max(candidate.runs for candidate in going_on):
        return True
    # Only the baseline's own runs show whether it keeps the accelerator busy.
    return race.has_consumer and baseline.runs < 2 and baseline.is_in_doubt


def _may_lead(candidate: Candidate, race: Race) -> bool:
    if candidate.barred or not candidate.standing:
        return False
    # Its verdict is against the fastest, which may be one that can't resume.
    return race.resumable or candidate.standing.verdict != Outcome.SLOWER


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Returns those that have a rate, the best first."""
    with_a_rate = [candidate for candidate in candidates if candidate.standing]
    return sorted(with_a_rate, key=lambda candidate: (candidate.barred, -candidate.worth))


def _is_baseline(candidate: Candidate, race: Race) -> bool:
    return candidate.is_plain and candidate.workers == race.usual_workers


def have_envs(candidates: list[Candidate]) -> bool:
    return all(candidate.has_env for candidate in candidates)


def entry_s(tried: list[Candidate]) -> float:
    """Returns what a newcomer is likely to cost, going by these. Two are prepared side by side."""
    costs = []
    for candidate in tried:
        run_s = candidate.run_s[0] * (PAIR_OVER_BASELINE if candidate.is_plain else 1)
        costs.append(run_s + candidate.preparation_s / 2)
    return fmean(costs)


def _in_use(candidates: list[Candidate], race: Race) -> list[str]:
    """Returns the loaders that the user is taken to have today. A loader that is out can't be one of them."""
    reading_as_is = [one.loader for one in candidates if one.as_is and (one.standing or not one.runs)]
    return in_use(race.own, reading_as_is)


def _could_be_picked(candidate: Candidate, candidates: list[Candidate], race: Race) -> bool:
    """Any could, until the pick keeps the accelerator busy. Then only those that are no more of a change could."""
    pick = next((one for one in candidates if one.is_pick and one.is_fed), None)
    if not pick:
        return True
    users = _in_use(candidates, race)
    if pick.loader in users:
        return candidate.loader in users and candidate.recipe == "default" and candidate.workers == race.usual_workers
    return candidate.loader in users or (pick.converts and not candidate.converts)


def _entrants(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns a first try for each loader that has no rate: tuned if it is shipped, and as it is if it is the user's.

    A loader whose first try is out gets one more, with fewer workers or else its other recipe.
    """

    def may_enter(candidate: Candidate) -> bool:
        if _is_baseline(candidate, race) or candidate.workers > race.usual_workers:
            return False
        return _could_be_picked(candidate, candidates, race)

    entrants = []
    for loader in dict.fromkeys(candidate.loader for candidate in candidates):
        settings = [candidate for candidate in candidates if candidate.loader == loader and may_enter(candidate)]
        first_recipe = "default" if loader in race.own else "tuned"
        settings.sort(key=lambda candidate: (candidate.recipe != first_recipe, -candidate.workers))
        if not any(candidate.standing for candidate in settings):
            entrants += [candidate for candidate in settings[:2] if not candidate.runs][:1]
    return entrants


def _variants(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns the leaders with other numbers of workers, and the user's own loaders tuned."""
    usual = race.usual_workers
    ranked = _ranked(candidates)
    with_usual = [candidate for candidate in ranked if candidate.workers == usual]
    if ranked and not ranked[0].is_fed:
        leaders = [candidate for candidate in with_usual if candidate.worth >= CLOSE * ranked[0].worth]
    else:  # more workers may make the user's loader enough
        leaders = [candidate for candidate in with_usual if candidate.loader in _in_use(candidates, race)][:1]

    def is_wanted(candidate: Candidate) -> bool:
        if candidate.workers == usual:
            return candidate.loader in race.own
        among = leaders[:MOST_LEADERS] if candidate.workers > usual else leaders[:1]  # fewer workers rarely win
        return any(candidate.loader == leader.loader and candidate.recipe == leader.recipe for leader in among)

    waiting = [one for one in candidates if not one.runs and _could_be_picked(one, candidates, race)]
    return sorted(filter(is_wanted, waiting), key=lambda candidate: candidate.workers < usual)
