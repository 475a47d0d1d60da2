"""From the state of a race to its advice. `delivery` then hands that to the user."""

import math

from loaderbench.advise.advice import ORIGINALS, Advice, LossResult, Pick
from loaderbench.advise.costs import describe_lack_of_disk
from loaderbench.advise.race_types import Ending, Race
from loaderbench.advise.shortfall import find_shortfall
from loaderbench.advise.shrunk_verdict import judge_shrunk, rank_shrunk
from loaderbench.advise.verdict import pick_of, ruled_out
from loaderbench.report.verdict import Ranking, decide, is_barred
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import LossJob
from loaderbench.schema.rows import CellRow

__all__ = ["advice_from", "rank_originals", "rank_shrunk"]

SHORTEST_BUDGET_S = 90  # the least budget to suggest; the baseline usually gets a rate in this time
MARGIN = 1.25  # a safety factor on the estimate of the time that the race still needs
# A suggested budget is at least this many times the budget of the race that has just ended.
LEAST_GROWTH = 1.5
LEAST_GROWTH_WITHOUT_PICK = 3


def advice_from(
    cells: list[CellRow], race: Race, ending: Ending, transform: str, loss_job: LossJob | None = None
) -> Advice:
    """Returns the advice on a race's result rows. `loss_job` measured what shrinking loses, if it has run."""
    ranking = rank_originals(cells)
    if ranking and is_barred(cells[ranking.pick.index]):
        ranking = None
    candidates_are_left = bool(ending.not_raced or ending.unfinished)
    conclusive = ranking is not None and ranking.conclusive and not candidates_are_left
    if race.is_over_memory:
        conclusive = False
    # A larger budget is no help if all loaders are ruled out, runs are at their longest, or the sample is too small.
    longer_runs_would_help = not conclusive and ending.seconds_to_settle > 0 and not race.is_at_its_longest
    budget_s = None
    if candidates_are_left or (longer_runs_would_help and not race.is_over_memory):
        budget_s = _budget_to_settle(race, ending, has_pick=ranking is not None)

    advice = Advice(
        pick=_pick_on_originals(cells, ranking, race) if ranking else None,
        whole=race.whole,
        transform=transform,
        epochs=race.epochs,
        out=[candidate for candidate in ruled_out(cells) if candidate.shrink == ORIGINALS],
        not_raced=ending.not_raced,
        conclusive=conclusive,
        budget_to_settle_s=budget_s,
        first_answer=ending.pausing,
        envs_s=ending.envs_s,
        resumable=race.resumable,
    )
    if ranking and advice.pick:
        loss_result = read_record(loss_job.output, LossResult).result if loss_job else LossResult()
        verdict = judge_shrunk(cells, ranking, advice.pick, race, ending, loss_result)
        advice.shrunk = verdict.pick
        advice.not_shrunk = verdict.left_out
        if not ending.pausing:  # until then, another loader may yet keep the accelerator busy
            advice.shortfall = find_shortfall(cells, ranking, race)
    if loss_job and advice.shrunk and advice.shrunk.loss:
        # The picture is read now, as the job's folder is deleted with the sample's stores.
        advice.crops_png = (loss_job.data / LossResult.picture(advice.shrunk.shrink)).read_bytes()
    return advice


def rank_originals(cells: list[CellRow]) -> Ranking | None:
    """Ranks the candidates that read the original files. Returns None if none of them has a rate."""
    for ranking in decide(cells).rankings:
        if cells[ranking.pick.index].shrink == ORIGINALS:
            return ranking
    return None


def _pick_on_originals(cells: list[CellRow], ranking: Ranking, race: Race) -> Pick:
    pick = pick_of(cells, ranking, race, originals=ranking)
    if pick.disk_bytes > race.free_bytes:
        pick.warnings.append(f"converting {describe_lack_of_disk(pick.disk_bytes, race.free_bytes)}")
    if race.is_over_memory:
        pick.warnings.insert(
            0,
            "no candidate that was tried ran within --max-memory, so this one was timed without that limit, and took "
            f"{pick.peak_memory_mb:,.0f} MB; a smaller --batch-size takes less",
        )
    return pick


def _budget_to_settle(race: Race, ending: Ending, has_pick: bool) -> int:
    """Returns the seconds, in whole minutes, with which another race should be conclusive."""
    growth = LEAST_GROWTH if has_pick else LEAST_GROWTH_WITHOUT_PICK
    needed_s = max(race.budget_s + MARGIN * ending.seconds_to_settle, growth * race.budget_s, SHORTEST_BUDGET_S)
    return 60 * math.ceil(needed_s / 60)
