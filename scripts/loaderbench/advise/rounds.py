"""Which candidates on the original files get the next runs. docs/advise.md explains the rounds.

A *candidate* is a loader with a recipe and a number of workers. The *baseline* is the plain DataLoader with the usual
number of workers. The *pick* is the candidate that would be advised now. A race goes through these steps:

1. The baseline runs, and with it the *first rival*, from which the provisional result comes.
2. Each loader gets a *first try*, with one setting.
3. The fastest loaders run with other numbers of workers, and the user's own loaders with their other recipe.
4. The *finalists* are repeated until their ratios to the baseline are precise. They are the pick, the candidates close
   to the fastest, and the user's own loaders.

Most candidates are timed before they are audited. auditing.py says which are audited, and when.
"""

import math
from statistics import fmean

from loaderbench.advise.candidates import Candidate
from loaderbench.advise.question import BASELINE
from loaderbench.advise.race_types import Race
from loaderbench.report.statistics import Outcome
from loaderbench.report.verdict import current_loaders_of
from loaderbench.schema.cell import OUR_LOADER

MOST_REPEATS = 8
PRECISION = 0.05  # the relative error that a finalist's ratio is measured to
TIE_PRECISION = 0.7 * PRECISION  # the error at which two candidates can be called tied
USUAL_ERROR = 0.12  # a first run's typical error; estimates use no more, as more comes from the run's shortness
CLOSE_SHARE = 0.85  # a candidate is close to the fastest if it has this share of its score
MOST_LEADERS = 2  # this many of the fastest loaders are also tried with more workers
MOST_FINALISTS = 3
MOST_FIRST_TRIES = 2  # for one loader
# A round starts only this share of the first runs that seem to fit, so that the next round can correct the estimate.
ROUND_SHARE = 0.75
GUESSED_RUN_S = 15  # what one run is taken to cost, before there has been any
PREPARED_AT_ONCE = 2  # about this many conversions and audits run side by side
ROUND_S = 4  # what starting the workflow costs
INTERLEAVING_FACTOR = 1.6  # an interleaved run takes this many times as long as a run of the baseline alone


def next_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Returns the candidates that get one more run, or [] to end the race. `candidates` is in the order to try."""
    tried = [candidate for candidate in candidates if candidate.runs]
    if not tried:
        return _first_round(candidates, race, seconds_left)

    # Once every loader has had its first try, other settings must leave time for the finalists' repeats.
    reserved_s = 0.0
    if not _first_tries(candidates, race):
        reserved_s = MOST_FINALISTS * fmean(candidate.next_run_s(race) for candidate in tried)
    runs_that_fit = (seconds_left - reserved_s - ROUND_S) / first_run_cost_s(tried)
    waiting = waiting_to_run(candidates, race)
    if waiting and runs_that_fit >= 1:
        return waiting[: min(math.ceil(runs_that_fit * ROUND_SHARE), int(runs_that_fit))]

    chosen = []
    seconds_left -= ROUND_S
    for candidate in unsettled(candidates, race):
        if candidate.runs < MOST_REPEATS and candidate.next_run_s(race) < seconds_left:
            seconds_left -= candidate.next_run_s(race)
            chosen.append(candidate)
    return chosen


def _first_round(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    chosen = [candidate for candidate in candidates if _is_baseline(candidate, race)]
    # If the baseline keeps the accelerator busy, nothing else need run. With no accelerator, the first rival will run
    # in any case, so it starts at once.
    if not race.has_consumer and seconds_left > 4 * GUESSED_RUN_S:
        rival = first_rival(candidates)
        chosen += [candidate for candidate in _first_tries(candidates, race) if candidate.loader == rival]
    return chosen or candidates[:1]


def next_without_a_pick(candidates: list[Candidate], race: Race, seconds_left: float) -> list[Candidate]:
    """Returns the candidates to run while there is no pick, or [] if all have failed.

    These run whatever time is left, as a race must end with an answer. So after the first round they run one by one.
    """
    if not any(candidate.runs for candidate in candidates):
        return _first_round(candidates, race, seconds_left)
    leaner_plain = [
        candidate
        for candidate in candidates
        if candidate.is_plain and candidate.workers < race.usual_workers and not candidate.runs
    ]
    # Don't install loader after loader past the budget, if the memory limit is what stands in the way.
    if seconds_left < 0 and least_over_memory(candidates, race):
        return leaner_plain[:1]
    return (waiting_to_run(candidates, race) or leaner_plain)[:1]


def least_over_memory(candidates: list[Candidate], race: Race) -> Candidate | None:
    """Returns the candidate with the fewest workers, of those that only the memory limit has kept from the pick."""
    over = [candidate for candidate in candidates if candidate.took_too_much_memory]
    if race.resumable:
        over = [candidate for candidate in over if candidate.resume_audit]
    return min(over, key=lambda candidate: candidate.workers, default=None)


def has_first_tries_left(candidates: list[Candidate], race: Race) -> bool:
    return bool(_first_tries(candidates, race))


def first_rival(candidates: list[Candidate]) -> str:
    """Returns the loader whose tuned recipe is tried before any further env is installed.

    That is loaderkit, which runs in the baseline's env. It is PyTorch if loaderkit is not in the race, or has failed.
    """
    ours = [candidate for candidate in candidates if candidate.loader == OUR_LOADER]
    has_run = any(candidate.runs for candidate in ours)
    has_rate = any(candidate.standing for candidate in ours)
    if ours and (has_rate or not has_run):
        return OUR_LOADER
    return BASELINE


def seconds_to_settle(candidates: list[Candidate], race: Race) -> float:
    """Returns roughly how much more time the race would need to be conclusive."""
    tried = [candidate for candidate in candidates if candidate.runs]
    ranked = _ranked(candidates)
    needed = len(waiting_to_run(candidates, race)) * first_run_cost_s(tried) if tried else 0
    for candidate in unsettled(candidates, race):
        # The larger its gap to its best rival, the larger an error will do. Showing a tie needs the smallest error.
        rival = next((other for other in ranked if other is not candidate), candidate)
        needed_error = max(abs(math.log(candidate.score / rival.score)) / 2, TIE_PRECISION)
        times_as_long = (min(candidate.error, USUAL_ERROR) / needed_error) ** 2
        needed += max(times_as_long - 1, 1) * sum(candidate.run_s)
    return needed


def waiting_to_run(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns the candidates that should get their first run next.

    The user's own loader and the first rival run before the others if those must wait for an env to be installed. Once
    the provisional result has come from them, or if none is needed, the user's current loader and PyTorch go first if
    they may keep the accelerator busy, which makes the others needless.
    """
    waiting = _first_tries(candidates, race) or _other_settings(candidates, race)
    current_loaders = set(_current_loaders(candidates, race))
    familiar = [candidate for candidate in waiting if candidate.loader in current_loaders | {BASELINE}]
    provisional_result_is_due = race.may_pause and not have_envs(waiting)
    if familiar and race.has_consumer and not provisional_result_is_due:
        return familiar
    if have_envs(waiting):
        return waiting
    early_loaders = (current_loaders - {BASELINE}) | {first_rival(candidates)}
    return [candidate for candidate in waiting if candidate.loader in early_loaders] or waiting


def not_raced(candidates: list[Candidate], race: Race) -> list[str]:
    """Returns the loaders that have had no run, and could be picked."""
    raced = {candidate.loader for candidate in candidates if candidate.runs}
    waiting = [
        candidate
        for candidate in candidates
        if candidate.loader not in raced and _could_be_picked(candidate, candidates, race)
    ]
    return list(dict.fromkeys(candidate.loader for candidate in waiting))


def unsettled(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns the candidates that need more runs, the most important first."""
    ranked = _ranked(candidates)
    pick = next((candidate for candidate in ranked if candidate.is_pick), None)
    if not pick:
        return []
    finalists = _finalists(ranked, pick, race)
    # Only the width of a finalist's interval decides, and not its position, so stopping favours no outcome.
    imprecise = [
        candidate for candidate in finalists if candidate.error > PRECISION and not candidate.keeps_accelerator_busy
    ]
    too_few_runs = [candidate for candidate in finalists if candidate.lacks_repeats]
    doubted = [candidate for candidate in ranked if candidate.is_in_doubt]

    chosen = [*imprecise, *too_few_runs]
    if doubted:  # the doubt is about how they compare with the pick
        chosen += [pick, *doubted]
    # An interleaved baseline needs no runs of its own, as it is timed in every other candidate's run.
    chosen = [candidate for candidate in chosen if not (candidate.interleaved and _is_baseline(candidate, race))]
    for candidate in ranked:
        if _is_baseline(candidate, race) and _baseline_lags(candidate, [*imprecise, *too_few_runs, *doubted], race):
            chosen.append(candidate)
    return list({id(candidate): candidate for candidate in chosen}.values())


def _finalists(ranked: list[Candidate], pick: Candidate, race: Race) -> list[Candidate]:
    """Returns the pick, the candidates close to the lead, and the best setting of each of the user's own loaders."""
    close = []
    if not pick.keeps_accelerator_busy:
        close = [
            candidate
            for candidate in ranked
            if candidate.score >= CLOSE_SHARE * ranked[0].score and _may_lead(candidate, race)
        ]
    best_of_users_loaders = []
    for loader in race.own:
        settings = [candidate for candidate in ranked if candidate.loader == loader]
        best_of_users_loaders += settings[:1]
    return [pick, *close[:MOST_FINALISTS], *best_of_users_loaders]


def _baseline_lags(baseline: Candidate, repeating: list[Candidate], race: Race) -> bool:
    """Whether the baseline needs another run of its own, while the `repeating` candidates get theirs."""
    # A separately timed candidate's ratio is only as precise as the baseline's rate, so both need as many runs.
    any_separate = any(not candidate.interleaved for candidate in repeating)
    if any_separate and baseline.runs <= max(candidate.runs for candidate in repeating):
        return True
    # Only the baseline's own runs show whether it keeps the accelerator busy.
    return race.has_consumer and baseline.runs < 2 and baseline.is_in_doubt


def _may_lead(candidate: Candidate, race: Race) -> bool:
    """Whether the candidate may still turn out to be the fastest of those that can be picked."""
    if candidate.barred or not candidate.standing:
        return False
    # "Slower" means slower than the fastest of all. If the pick must resume, the fastest may not be eligible.
    return race.resumable or candidate.standing.verdict != Outcome.SLOWER


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Returns the candidates that have a rate, the best first."""
    with_a_rate = [candidate for candidate in candidates if candidate.standing]
    return sorted(with_a_rate, key=lambda candidate: (candidate.barred, -candidate.score))


def _is_baseline(candidate: Candidate, race: Race) -> bool:
    return candidate.is_plain and candidate.workers == race.usual_workers


def have_envs(candidates: list[Candidate]) -> bool:
    return all(candidate.has_env for candidate in candidates)


def first_run_cost_s(tried: list[Candidate]) -> float:
    """Estimates what a candidate's first run costs, with its preparation, from those that have run."""
    costs = []
    for candidate in tried:
        run_s = candidate.run_s[0] * (INTERLEAVING_FACTOR if candidate.is_plain else 1)
        costs.append(run_s + candidate.preparation_s / PREPARED_AT_ONCE)
    return fmean(costs)


def _current_loaders(candidates: list[Candidate], race: Race) -> list[str]:
    """Returns the loaders that the user is taken to have today. A loader that was ruled out is not among them."""
    reading_as_is = [
        candidate.loader for candidate in candidates if candidate.as_is and (candidate.standing or not candidate.runs)
    ]
    return current_loaders_of(race.own, reading_as_is)


def _could_be_picked(candidate: Candidate, candidates: list[Candidate], race: Race) -> bool:
    """Whether the candidate could become the pick.

    Any candidate could, until the pick keeps the accelerator busy. After that, speed gains nothing, and a candidate
    can win only by being a smaller change for the user.
    """
    pick = next((other for other in candidates if other.is_pick and other.keeps_accelerator_busy), None)
    if not pick:
        return True
    current_loaders = _current_loaders(candidates, race)
    if pick.loader in current_loaders:
        return (
            candidate.loader in current_loaders
            and candidate.recipe == "default"
            and candidate.workers == race.usual_workers
        )
    return candidate.loader in current_loaders or (pick.converts and not candidate.converts)


def _first_tries(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns a first try for each loader that has no rate yet.

    A shipped loader starts with its tuned recipe, and the user's own with its default. If that try is ruled out, the
    loader gets one more, with fewer workers or else with its other recipe.
    """

    def may_enter(candidate: Candidate) -> bool:
        if _is_baseline(candidate, race) or candidate.workers > race.usual_workers:
            return False
        return _could_be_picked(candidate, candidates, race)

    first_tries = []
    for loader in dict.fromkeys(candidate.loader for candidate in candidates):
        settings = [candidate for candidate in candidates if candidate.loader == loader and may_enter(candidate)]
        first_recipe = "default" if loader in race.own else "tuned"
        settings.sort(key=lambda candidate: (candidate.recipe != first_recipe, -candidate.workers))
        if not any(candidate.standing for candidate in settings):
            untried = [candidate for candidate in settings[:MOST_FIRST_TRIES] if not candidate.runs]
            first_tries += untried[:1]
    return first_tries


def _other_settings(candidates: list[Candidate], race: Race) -> list[Candidate]:
    """Returns the untried candidates of step 3: the leaders with other workers, and the user's loaders' recipes."""
    usual = race.usual_workers
    ranked = _ranked(candidates)
    with_usual = [candidate for candidate in ranked if candidate.workers == usual]
    if ranked and not ranked[0].keeps_accelerator_busy:
        leaders = [candidate for candidate in with_usual if candidate.score >= CLOSE_SHARE * ranked[0].score]
    else:  # with more workers, the user's current loader may keep the accelerator busy too
        leaders = [candidate for candidate in with_usual if candidate.loader in _current_loaders(candidates, race)][:1]

    def is_wanted(candidate: Candidate) -> bool:
        if candidate.workers == usual:
            return candidate.loader in race.own
        among = leaders[:MOST_LEADERS] if candidate.workers > usual else leaders[:1]  # fewer workers rarely win
        return any(candidate.loader == leader.loader and candidate.recipe == leader.recipe for leader in among)

    waiting = [
        candidate for candidate in candidates if not candidate.runs and _could_be_picked(candidate, candidates, race)
    ]
    return sorted(filter(is_wanted, waiting), key=lambda candidate: candidate.workers < usual)
