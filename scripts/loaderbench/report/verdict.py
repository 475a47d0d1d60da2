"""What a study has found. The terminal, the page, the figures, the tables and the advice are all drawn from this.

`decide` sorts a study's cells into groups that can be compared, and `rank` picks one cell of a group. docs/method.md
gives the rules in words.

Cells are ranked by `CellRow.worth`, which is the rate, with the conversion's time counted in if the number of epochs is
known. The *pick* is the cell to use, and need not be the fastest: see `_Choice`. The *leader* is the fastest cell that
may be picked. A *scenario* is the settings that cells must share to be compared (`SCENARIO` in schema/rows.py).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.report.caveats import Caveat, caveats
from loaderbench.report.groups import group_by, sharing
from loaderbench.report.phrases import describe_scenario
from loaderbench.report.statistics import SURELY_CLOSE, Outcome, outcome, ranking_ratio
from loaderbench.results.records import read_json, without_nan, write_record
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.rows import SAME_WORK, SCENARIO, TUNING, CellRow
from loaderbench.schema.serial import from_json
from loaderbench.timing.pace import ACCELERATOR_BUSY_SHARE

FILE = "verdict.json"
BEST = "best"
MOST_HEADLINES = 3
MOST_STALL = 1 - ACCELERATOR_BUSY_SHARE  # an accelerator that waits for at most this share of its time counts as busy
SINGLE_RUN_NOISE = 0.1  # by how much a single run's `stall_fraction` may be off
MUCH_PADDING_SHARE = 0.15
OTHER_LIBRARY_COST = 10  # switching to another library costs the user more than any number of changed settings
CANDIDATE = ["loader", *TUNING]  # what tells the cells of one scenario apart


@dataclass(kw_only=True)
class Standing:
    """A cell in its ranking. The fields up to `reference` repeat its row, for the readers of verdict.json."""

    index: int  # among the study's cells
    label: str
    loader: str
    recipe: str
    workers: int
    batch_size: int
    api: str
    samples_per_s: float
    ci_low: float
    ci_high: float
    relative: float
    relative_low: float
    relative_high: float
    reference: str
    verdict: str  # "best", or against the best: "tie", "slower" or "not known"
    # `fed` and `open` are keys of verdict.json, so they keep their names.
    fed: bool  # it keeps the accelerator busy
    open: bool  # more runs of it could change the pick
    needs_larger_sample: bool  # only a larger sample of the data would settle its place; more runs would not
    shown: bool = False  # it is the pick or its loader's best cell, so short tables show it


@dataclass
class Ranking:
    """The cells of one scenario, and which of them to use."""

    setting: str
    labels: str  # what was generated or emulated
    hardware: str
    standings: list[Standing]  # the best first
    picked: int  # an index into `standings`
    # "fed" (it keeps the accelerator busy), "tie", "fewer workers", "fastest", "accurate", "resumes" or "alone"
    why: str
    conclusive: bool
    headline: bool = False  # the terminal and the top of the page show it

    @property
    def pick(self) -> Standing:
        return self.standings[self.picked]


@dataclass
class Verdict:
    rankings: list[Ranking]  # those with the most loaders first
    caveats: list[Caveat] = field(default_factory=list)


def write_verdict(folder: Path, verdict: Verdict) -> None:
    write_record(folder / FILE, without_nan(verdict))


def read_verdict(folder: Path) -> Verdict:
    content = read_json(folder / FILE)
    for ranking in content["rankings"]:
        for standing in ranking["standings"]:
            # The file has null for NaN, which is no JSON.
            standing.update({name: math.nan for name, value in standing.items() if value is None})
    return from_json(Verdict, content)


def decide(cells: list[CellRow]) -> Verdict:
    """Return the verdict on a study's cells, and fill in their `verdict`, `pick`, `place` and `ties_with_best`."""
    rankings = [_rank_group(cells, indices, experiment) for experiment, indices in _comparable(cells)]
    rankings.sort(key=lambda ranking: -len({standing.loader for standing in ranking.standings}))
    _mark_headlines(rankings, cells)
    _add_places(cells)
    return Verdict(rankings, caveats(cells))


def _comparable(cells: list[CellRow]) -> Iterator[tuple[str, list[int]]]:
    """Yield the groups of cells that can be compared, each as an experiment's name and the cells' indices.

    A group is usually a whole scenario, and then the name is empty. Where experiments have measured one cell in two
    ways, each experiment gets its own group.
    """
    ranked = [index for index, cell in enumerate(cells) if cell.is_ok and not cell.synthetic_loader]
    for indices in group_by(ranked, lambda index: cells[index].values(SCENARIO)).values():
        candidates = {cells[index].values(CANDIDATE) for index in indices}
        # The names of a cell's errors say which runs its rate comes from.
        measurements = {(cells[index].values(CANDIDATE), *cells[index].errors) for index in indices}
        if len(measurements) == len(candidates):
            yield "", indices
        else:
            yield from group_by(indices, lambda index: cells[index].experiment).items()


def _rank_group(cells: list[CellRow], indices: list[int], experiment: str) -> Ranking:
    """Rank a group. A cell that several experiments share is ranked once, and all its rows get its verdict."""
    by_candidate = group_by(indices, lambda index: cells[index].values(CANDIDATE))
    indices_by_first = {same[0]: same for same in by_candidate.values()}
    ranking = rank({index: cells[index] for index in indices_by_first}, experiment)
    for standing in ranking.standings:
        for index in indices_by_first[standing.index]:
            cells[index].verdict = standing.verdict
            cells[index].pick = standing is ranking.pick and cells[index].audited and not is_barred(cells[index])
    return ranking


def _mark_headlines(rankings: list[Ranking], cells: list[CellRow]) -> None:
    """Mark the rankings that the terminal and the top of the page show.

    These are the first few plain rankings, the first few on several nodes, the first few with loading nodes and those
    that they are compared with, and the first plain one of each medium. A plain ranking has one rank, no filter, the
    local disk, a warm cache and no loading nodes.
    """

    def pick_of(ranking: Ranking) -> CellRow:
        return cells[ranking.pick.index]

    plain = [ranking for ranking in rankings if pick_of(ranking).is_plain] or rankings
    on_several_nodes = [ranking for ranking in rankings if pick_of(ranking).nodes > 1]
    by_medium = group_by(plain, lambda ranking: pick_of(ranking).medium)
    headlines = plain[:MOST_HEADLINES] + on_several_nodes[:MOST_HEADLINES]
    headlines += [group[0] for group in by_medium.values()]
    with_loading_nodes = [ranking for ranking in rankings if pick_of(ranking).loading_nodes][:MOST_HEADLINES]
    compared = {pick_of(ranking).values(SAME_WORK) for ranking in with_loading_nodes}
    headlines += [ranking for ranking in rankings if pick_of(ranking).values(SAME_WORK) in compared]
    for ranking in headlines:
        ranking.headline = True


def _add_places(cells: list[CellRow]) -> None:
    """Place each cell among those that differ only in their loader: 1 + how many are shown to be faster."""
    ranked = [cell for cell in cells if cell.verdict]
    for rivals in sharing(ranked, ["experiment", *SCENARIO, *TUNING]):
        best = max(rivals, key=lambda cell: cell.worth)
        for cell in rivals:
            cell.place = 1 + sum(against(cell, rival) == Outcome.SLOWER for rival in rivals)
            cell.ties_with_best = against(cell, best) == Outcome.TIE


def against(cell: CellRow, other: CellRow) -> Outcome:
    """Return what is shown about a cell's speed, compared with another's."""
    if _only_seems_slower(cell, other):
        return Outcome.NOT_KNOWN
    return outcome(ranking_ratio(cell, other))


def _only_seems_slower(cell: CellRow, other: CellRow) -> bool:
    """Return whether a cell is slower on the sample, but perhaps only by the start of its short epochs."""
    if not cell.headroom > 1:
        return False
    ratio = ranking_ratio(cell, other)
    return outcome(ratio) == Outcome.SLOWER and ratio.value * cell.headroom > 1


def is_barred(cell: CellRow) -> bool:
    """Return whether a race that asks for resuming may not pick this cell."""
    return cell.has(Code.NOT_RESUMABLE)


def _hardly_stalls(cell: CellRow) -> bool:
    return cell.has_consumer and cell.stall_fraction <= MOST_STALL


def keeps_accelerator_busy(cell: CellRow) -> bool:
    """Return whether a cell keeps its accelerator busy, and not just from a queue that was emptying."""
    return _hardly_stalls(cell) and not cell.has(Code.QUEUED)


def _is_borderline_busy(cell: CellRow) -> bool:
    """Return whether a cell's runs leave it in doubt if it keeps its accelerator busy."""
    if cell.repeats < 2:
        return cell.has_consumer and cell.stall_fraction <= MOST_STALL + SINGLE_RUN_NOISE
    repeats_disagree = len({stall <= MOST_STALL for stall in cell.stalls}) > 1
    return repeats_disagree or _hardly_stalls(cell) != keeps_accelerator_busy(cell)


def _pads_much(cell: CellRow) -> bool:
    return (cell.padding_share or 0) > MUCH_PADDING_SHARE


def current_loaders_of(own: list[str], read_as_is: list[str]) -> list[str]:
    """Return the loaders that the user presumably uses today.

    These are their own adapters, or else the loaders that read their shards as they are, or else PyTorch's.
    """
    if own:
        return own
    if read_as_is and "pytorch" not in read_as_is:
        return read_as_is
    return ["pytorch"]


class _Choice:
    """The pick among the cells of one scenario, and what could still change it.

    If some cells keep the accelerator busy, the pick is the one of those that is the least change for the user.
    Otherwise it is the least change among the cells that tie with the leader. In both cases, the same loader and recipe
    with fewer workers takes its place if it keeps up.
    """

    def __init__(self, best_first: list[CellRow], tie_breaker: Callable[[CellRow], float]) -> None:
        self.cells = best_first
        self.tie_breaker = tie_breaker
        self.users_loaders = current_loaders_of(
            own=[cell.loader for cell in best_first if cell.own],
            read_as_is=[cell.loader for cell in best_first if cell.format == AS_IS],
        )
        eligible = [cell for cell in best_first if not is_barred(cell) and not cell.has(Code.TARGET_MISSED)]
        self.eligible = eligible or best_first
        self.leader = self.eligible[0]
        # A smaller batch keeps an accelerator busy more easily, but makes the training slower.
        busy = [
            cell for cell in self.eligible if keeps_accelerator_busy(cell) and cell.batch_size == self.leader.batch_size
        ]
        # Much padding also keeps it busy without training faster, as a step spends time on the padding too.
        self.busy_cells = [cell for cell in busy if not _pads_much(cell)] or busy
        candidates = self.busy_cells or [cell for cell in self.eligible if against(cell, self.leader) == Outcome.TIE]
        least_change = min(
            candidates, key=lambda cell: (self.switching_cost(cell), cell.workers, cell.cpu_s_per_sample)
        )
        as_good = [cell for cell in self.eligible if self._saves_workers(cell, least_change) and self._keeps_up(cell)]
        self.pick = min(as_good, key=lambda cell: cell.workers, default=least_change)

    def _saves_workers(self, cell: CellRow, other: CellRow) -> bool:
        """Return whether a cell is the other with fewer workers. It isn't if the other is what the user has today."""
        is_same_setup = (cell.loader, cell.recipe, cell.batch_size) == (other.loader, other.recipe, other.batch_size)
        other_is_unchanged = other.loader in self.users_loaders and not other.changed_settings
        if other_is_unchanged and cell.changed_settings:
            return False
        return is_same_setup and cell.shrink == other.shrink and cell.workers < other.workers

    def _keeps_up(self, cell: CellRow) -> bool:
        """Return whether nothing is clearly faster than a cell.

        This asks for less than a tie does. Noisy runs can show no tie, and that must not favour more workers.
        """
        if self.busy_cells:
            return cell in self.busy_cells
        is_close = cell.worth * SURELY_CLOSE >= self.leader.worth
        return is_close and against(cell, self.leader) != Outcome.SLOWER

    def switching_cost(self, cell: CellRow) -> float:
        """Return how much the user would have to change to use this cell.

        From the cheapest: their loader as it is, their loader with other settings, another library, and another
        library that needs a conversion.
        """
        if cell.loader in self.users_loaders:
            return cell.changed_settings + self.tie_breaker(cell)
        return OTHER_LIBRARY_COST + int(cell.converts) + self.tie_breaker(cell)

    def may_change_pick(self, cell: CellRow) -> bool:
        """Return whether more runs of this cell could change the pick."""
        if cell not in self.eligible:
            return False
        loses_by_padding = bool(self.busy_cells) and _pads_much(cell) and not _pads_much(self.pick)
        is_less_change = self.switching_cost(cell) < self.switching_cost(self.pick)
        is_preferred = (is_less_change or self._saves_workers(cell, self.pick)) and not loses_by_padding
        if (
            (cell is self.pick or is_preferred)
            and cell.batch_size == self.leader.batch_size
            and _is_borderline_busy(cell)
        ):
            return True
        if self.busy_cells:  # nothing does better than to keep the accelerator busy
            return False
        if cell is self.pick or against(cell, self.pick) == Outcome.SLOWER:
            return False
        # This is false for a ratio that has no interval.
        is_hardly_faster = ranking_ratio(cell, self.pick).high * cell.headroom <= SURELY_CLOSE
        may_tie = against(cell, self.leader) == Outcome.NOT_KNOWN
        return not is_hardly_faster or (is_preferred and may_tie)

    def needs_larger_sample(self, cell: CellRow) -> bool:
        """Return whether the start of its short epochs may hide how fast a cell is, however precise its ratio gets."""
        if _only_seems_slower(cell, self.cells[0]):
            return True
        if self.busy_cells or cell is self.pick:
            return False
        return cell.headroom > 1 and ranking_ratio(cell, self.pick).value * cell.headroom > SURELY_CLOSE

    def why(self) -> str:
        """Return the reason for the pick, as `Ranking.why`."""
        best = self.cells[0]
        if self.busy_cells:
            return "fed"
        if len(self.cells) == 1:
            return "alone"
        if self.pick is best:
            return "fastest"
        if self.pick is not self.leader:
            return "tie" if against(self.pick, self.leader) == Outcome.TIE else "fewer workers"
        return "resumes" if is_barred(best) else "accurate"


def rank(
    cells: dict[int, CellRow], experiment: str, tie_breaker: Callable[[CellRow], float] = lambda cell: 0
) -> Ranking:
    """Rank cells that can be compared, given by their indices among the study's, and pick one.

    `tie_breaker` returns a cost from 0 to under 1. It decides between cells that are an equal change for the user.
    """
    indices = sorted(cells, key=lambda index: -cells[index].worth)
    choice = _Choice([cells[index] for index in indices], tie_breaker)
    standings = [_standing(index, cells[index], choice) for index in indices]
    for of_loader in group_by(standings, lambda standing: standing.loader).values():
        of_loader[0].shown = True

    is_settled = not any(standing.open for standing in standings) and not math.isnan(choice.pick.ci_low)
    best = choice.cells[0]
    setting = describe_scenario(best)
    if experiment:
        setting += f", in {experiment}"
    labels = best.synthetic_labels
    if best.in_memory:
        labels.append("data in memory")
    return Ranking(
        setting=setting,
        labels=", ".join(labels),
        hardware=best.machines,
        standings=standings,
        picked=choice.cells.index(choice.pick),
        why=choice.why(),
        conclusive=is_settled and choice.pick.audited,
    )


def _standing(index: int, cell: CellRow, choice: _Choice) -> Standing:
    best = choice.cells[0]
    return Standing(
        index=index,
        label=cell.label,
        loader=cell.loader,
        recipe=cell.recipe,
        workers=cell.workers,
        batch_size=cell.batch_size,
        api=cell.api,
        samples_per_s=cell.samples_per_s,
        ci_low=cell.ci_low,
        ci_high=cell.ci_high,
        relative=cell.relative,
        relative_low=cell.relative_low,
        relative_high=cell.relative_high,
        reference=cell.reference,
        verdict=BEST if cell is best else against(cell, best),
        fed=keeps_accelerator_busy(cell),
        open=choice.may_change_pick(cell),
        needs_larger_sample=choice.needs_larger_sample(cell),
        shown=cell is choice.pick,
    )
