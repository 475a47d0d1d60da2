"""The best of a race's shrunk candidates, and what it gains and costs against the pick on the originals.

A *copy* is the dataset in a smaller form, such as jpeg:256. A shrunk candidate is a loader that reads a copy, and the
*originals* are the user's files as they are. A cell's `worth` is the speed by which it is ranked.
"""

import math
from dataclasses import dataclass, replace

from loaderbench.advise.advice import ORIGINALS, TOKENS, LossResult, Pick, ShrunkPick
from loaderbench.advise.costs import costs_of, describe_lack_of_disk, memory_for_data
from loaderbench.advise.pick_wording import name_trainer
from loaderbench.advise.race_types import Ending, Race
from loaderbench.advise.verdict import gain_of, pick_of, raced, ruled_out
from loaderbench.host.disk import format_bytes
from loaderbench.report.statistics import Outcome, cell_ratio, outcome
from loaderbench.report.verdict import Ranking, is_barred, rank
from loaderbench.schema.rows import CellRow
from loaderkit.media.traits import TRAITS

BYTES_PER_FILE = 2048  # that a file wastes on average: half a block of the file system


@dataclass
class ShrunkVerdict:
    pick: ShrunkPick | None
    left_out: list[str]  # why there is no pick, or why some copies or candidates didn't count


def rank_shrunk(cells: list[CellRow], race: Race) -> Ranking | None:
    """Ranks the candidates of all copies together, as the user takes only one.

    Candidates that are too large for this machine are ranked only if all are. Of tied candidates, the one that needs
    the least disk wins.
    """
    timed = _timed_on_copies(_with_shrinking_counted(cells, race))
    fitting = {index: cell for index, cell in timed.items() if not _lack_of_room(cell, race)} or timed
    if not fitting:
        return None
    most_bytes = max(costs_of(cell, race.whole).disk_bytes for cell in fitting.values())

    def share_of_most_disk(cell: CellRow) -> float:
        return costs_of(cell, race.whole).disk_bytes / (most_bytes + 1)  # a tie breaker must stay under 1

    return rank(fitting, experiment="", tie_breaker=share_of_most_disk)


def judge_shrunk(
    cells: list[CellRow], originals: Ranking, pick: Pick, race: Race, ending: Ending, loss_result: LossResult
) -> ShrunkVerdict:
    """Finds the best candidate on a copy. `pick` is that of `originals`."""
    if originals.pick.fed:
        return ShrunkVerdict(None, _nothing_to_gain(pick, race))

    left_out = list(race.not_shrunk)
    for candidate in ruled_out(cells):
        if candidate.shrink != ORIGINALS:
            left_out.append(f"{candidate.loader} on {candidate.shrink} is out: {candidate.reason}")
    ranking = rank_shrunk(cells, race)
    untried = _untried(cells, originals, ranking, race)
    if untried:
        why = "there was no time yet for" if ending.pausing else "the budget didn't allow for"
        left_out.append(f"{why} {', '.join(untried)}")
    if not ranking:
        return ShrunkVerdict(None, left_out)

    ranked = {standing.index for standing in ranking.standings}
    for index, cell in _timed_on_copies(cells).items():
        if index not in ranked:
            left_out.append(f"{cell.loader} on {cell.shrink} {_lack_of_room(cell, race)}")
    shrunk = _describe(cells, ranking, originals, pick, race, loss_result)
    if untried or ending.not_raced:
        shrunk.conclusive = False
    return ShrunkVerdict(shrunk, left_out)


def _nothing_to_gain(pick: Pick, race: Race) -> list[str]:
    if not (race.shrinks or race.not_shrunk):  # the medium has no smaller copy
        return []
    copy = "tokenising beforehand" if TOKENS in TRAITS[race.whole.medium].shrinks else "a smaller copy"
    return [f"the pick keeps {name_trainer(pick)} busy already, so {copy} would gain nothing"]


def _untried(cells: list[CellRow], originals: Ranking, ranking: Ranking | None, race: Race) -> list[str]:
    """Names the copies that no loader has read, and those that the best shipped loader has yet to read."""
    read_by_any = {cell.shrink for cell in cells}
    untried = [shrink for shrink in race.shrinks if shrink not in read_by_any]
    leader = _best_shipped_loader(cells, originals, race)
    if leader and ranking and not ranking.pick.fed:
        read_by_leader = {cell.shrink for cell in cells if cell.loader == leader}
        for shrink in sorted(race.shrinks):
            if shrink in read_by_any and shrink not in read_by_leader:
                untried.append(f"{leader} on {shrink}")
    return untried


def _best_shipped_loader(cells: list[CellRow], originals: Ranking, race: Race) -> str | None:
    for standing in originals.standings:
        if standing.loader not in race.own and not is_barred(cells[standing.index]):
            return standing.loader
    return None


def _timed_on_copies(cells: list[CellRow]) -> dict[int, CellRow]:
    """Returns the shrunk cells that could be picked, by their places among `cells`."""
    timed = {}
    for index, cell in enumerate(cells):
        if cell.shrink != ORIGINALS and cell.is_ok and not is_barred(cell):
            timed[index] = cell
    return timed


def _with_shrinking_counted(cells: list[CellRow], race: Race) -> list[CellRow]:
    """Returns the cells, with each shrunk cell's `worth` lowered by its shrinking time, spread over the epochs.

    The shrunk cells are new objects, so the caller may change them.
    """
    counted = list(cells)
    for index, cell in _timed_on_copies(cells).items():
        seconds_per_sample = 1 / cell.samples_per_s
        if race.epochs:
            seconds_per_sample += costs_of(cell, race.whole).conversion_s / race.whole.samples / race.epochs
        counted[index] = replace(cell, worth=1 / seconds_per_sample)
    return counted


def _lack_of_room(cell: CellRow, race: Race) -> str | None:
    """Says how the cell's copy of the whole dataset is too large for this machine, if it is."""
    costs = costs_of(cell, race.whole)
    needed_bytes = costs.disk_bytes
    if not TRAITS[race.whole.medium].bundled:  # each sample is then a file of its own
        needed_bytes += BYTES_PER_FILE * race.whole.samples
    if needed_bytes > race.free_bytes:
        return describe_lack_of_disk(needed_bytes, race.free_bytes)
    originals_fit_in_memory = race.whole.bytes <= memory_for_data(cell)
    copy_fits_in_memory = costs.read_bytes <= memory_for_data(cell)
    if cell.in_memory and originals_fit_in_memory and not copy_fits_in_memory:
        return f"reads {format_bytes(costs.read_bytes)} an epoch, which won't stay in memory as your files do"
    return None


def _describe(
    cells: list[CellRow], ranking: Ranking, originals: Ranking, pick: Pick, race: Race, loss_result: LossResult
) -> ShrunkPick:
    """Describes the best shrunk candidate as any pick is described, but weighs its costs against the lossless pick."""
    cells = _with_shrinking_counted(cells, race)
    for standing in ranking.standings:  # so far each verdict is against the best of its own copy, not of all copies
        cells[standing.index].verdict = standing.verdict
    chosen = cells[ranking.pick.index]
    lossless = cells[originals.pick.index]
    against_pick = outcome(cell_ratio(chosen, lossless))

    described = pick_of(cells, ranking, race, originals)
    described.warnings = _warnings(chosen, described.warnings, race, loss_result)
    described.pays_off_against = raced(lossless)
    described.pays_off_after_epochs = None
    if against_pick == Outcome.FASTER:
        further_conversion_s = described.conversion_s - pick.conversion_s
        saved_s = pick.epoch_s - described.epoch_s  # in each epoch
        described.pays_off_after_epochs = max(math.ceil(further_conversion_s / saved_s), 1)
    return ShrunkPick(
        **vars(described),
        gain_over_pick=gain_of(chosen, lossless),
        verdict_against_pick=against_pick,
        shrink_s=costs_of(chosen, race.whole).shrink_s,
        loss=loss_result.losses.get(chosen.shrink),
        conclusive=ranking.conclusive and against_pick != Outcome.NOT_KNOWN,
        transform=chosen.transform,
    )


def _warnings(cell: CellRow, usual: list[str], race: Race, loss_result: LossResult) -> list[str]:
    """Returns the `usual` warnings of any pick, with those that only a copy can have."""
    warnings = list(usual)
    lack_of_room = _lack_of_room(cell, race)
    if lack_of_room:
        warnings.insert(0, f"it {lack_of_room}")

    loss = loss_result.losses.get(cell.shrink)
    if not loss and cell.shrink != TOKENS:
        reason = loss_result.reason or "that job did not run"
        warnings.append(f"what is lost could not be measured: {reason}")
    if loss and loss.wider_view:
        warnings.append(
            f"your transform cuts crops at the image's own scale, so each now shows {loss.wider_view:.1f}× as wide a "
            "view; the model would learn from other pictures than it is validated on"
        )

    if race.whole.bytes > memory_for_data(cell):
        warnings.append("shrinking was timed on a sample in memory, so it takes longer if the disk can't keep up")
        if cell.cache == "cold" and costs_of(cell, race.whole).read_bytes <= memory_for_data(cell):
            warnings.append("it was read cold, but unlike your files it fits in memory, so it may gain more")
    return warnings
