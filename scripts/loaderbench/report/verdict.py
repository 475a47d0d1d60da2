"""What a study has found. The terminal, the page, the figures, the tables and the advice are all drawn from this.

`decide` sorts a study's cells into groups that can be compared, and `rank` picks one cell of a group. docs/method.md
gives the rules in words.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.report.caveats import Caveat, caveats
from loaderbench.report.groups import group_by, sharing
from loaderbench.report.phrases import describe_scenario
from loaderbench.report.statistics import SURELY_CLOSE, Outcome, outcome, worth_ratio
from loaderbench.results.records import read_json, without_nan, write_record
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.rows import SCENARIO, TUNING, CellRow
from loaderbench.schema.serial import from_json
from loaderbench.timing.pace import FED

FILE = "verdict.json"
BEST = "best"
MOST_HEADLINES = 3
MOST_STALL = 1 - FED  # of its time, that an accelerator may wait and still count as busy
ONE_RUNS_NOISE = 0.1  # of the accelerator's time
MUCH_PADDING = 0.15
OTHER_LIBRARY = 10  # as a change for the user, it outweighs any number of changed settings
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
    fed: bool  # it keeps the accelerator busy
    open: bool  # more measuring of it could change the pick
    needs_larger_sample: bool  # to tell how it stands; more runs would not
    shown: bool = False  # where there is room only for each loader's best, and the pick


@dataclass
class Ranking:
    """The cells of one scenario, and which of them to use."""

    setting: str
    labels: str  # what was generated or emulated
    hardware: str
    standings: list[Standing]  # the best first
    picked: int  # an index into `standings`
    why: str  # "fed", "tie", "fastest", "accurate", "resumes" or "alone"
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
    """Yield the indices of each scenario's cells, after an experiment's name that is usually empty.

    Where experiments have measured one cell in two ways, each experiment gets its own group, under its name.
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
    alike = group_by(indices, lambda index: cells[index].values(CANDIDATE))
    copies = {same[0]: same for same in alike.values()}
    ranking = rank({index: cells[index] for index in copies}, experiment)
    for standing in ranking.standings:
        for index in copies[standing.index]:
            cells[index].verdict = standing.verdict
            cells[index].pick = standing is ranking.pick and not is_barred(cells[index])
    return ranking


def _mark_headlines(rankings: list[Ranking], cells: list[CellRow]) -> None:
    """Mark the first few plain rankings, the first few on several nodes, and the first plain one of each medium."""

    def pick_of(ranking: Ranking) -> CellRow:
        return cells[ranking.pick.index]

    plain = [ranking for ranking in rankings if pick_of(ranking).is_plain] or rankings
    on_several_nodes = [ranking for ranking in rankings if pick_of(ranking).nodes > 1]
    by_medium = group_by(plain, lambda ranking: pick_of(ranking).medium)
    headlines = plain[:MOST_HEADLINES] + on_several_nodes[:MOST_HEADLINES]
    headlines += [group[0] for group in by_medium.values()]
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
    return outcome(worth_ratio(cell, other))


def _only_seems_slower(cell: CellRow, other: CellRow) -> bool:
    """Return whether a cell is slower on the sample, but perhaps only by the start of its short epochs."""
    if not cell.headroom > 1:
        return False
    ratio = worth_ratio(cell, other)
    return outcome(ratio) == Outcome.SLOWER and ratio.value * cell.headroom > 1


def is_barred(cell: CellRow) -> bool:
    """Return whether a race that asks for resuming may not pick this cell."""
    return cell.has(Code.NOT_RESUMABLE)


def _looks_fed(cell: CellRow) -> bool:
    return cell.has_consumer and cell.stall_fraction <= MOST_STALL


def is_fed(cell: CellRow) -> bool:
    """Return whether a cell keeps its accelerator busy, and not just from a queue that was emptying."""
    return _looks_fed(cell) and not cell.has(Code.QUEUED)


def _may_be_fed(cell: CellRow) -> bool:
    """Return whether a cell's runs leave it in doubt if it keeps its accelerator busy."""
    if cell.repeats < 2:
        return cell.has_consumer and cell.stall_fraction <= MOST_STALL + ONE_RUNS_NOISE
    repeats_disagree = len({stall <= MOST_STALL for stall in cell.stalls}) > 1
    return repeats_disagree or _looks_fed(cell) != is_fed(cell)


def _pads_much(cell: CellRow) -> bool:
    return (cell.padding_share or 0) > MUCH_PADDING


def in_use(own: list[str], read_as_is: list[str]) -> list[str]:
    """Return the loaders that the user is taken to have: their own, the one that their shards are for, or PyTorch's."""
    if own:
        return own
    if read_as_is and "pytorch" not in read_as_is:
        return read_as_is
    return ["pytorch"]


class _Choice:
    """The pick among the cells of one scenario, and what could still change it.

    If some cells keep the accelerator busy, the pick is the one of those that is the least change for the user.
    Otherwise it is the least change among the cells that tie with the leader.
    """

    def __init__(self, best_first: list[CellRow], burden: Callable[[CellRow], float]) -> None:
        self.cells = best_first
        self.burden = burden
        self.users_loaders = in_use(
            own=[cell.loader for cell in best_first if cell.own],
            read_as_is=[cell.loader for cell in best_first if cell.format == AS_IS],
        )
        eligible = [cell for cell in best_first if not is_barred(cell) and not cell.has(Code.TARGET_MISSED)]
        self.eligible = eligible or best_first
        self.leader = self.eligible[0]
        # A smaller batch keeps an accelerator busy more easily, but makes the training slower.
        fed = [cell for cell in self.eligible if is_fed(cell) and cell.batch_size == self.leader.batch_size]
        # So does padding, which a step spends its time on too.
        self.fed = [cell for cell in fed if not _pads_much(cell)] or fed
        candidates = self.fed or [cell for cell in self.eligible if against(cell, self.leader) == Outcome.TIE]
        self.pick = min(candidates, key=lambda cell: (self.change(cell), cell.cpu_s_per_sample))

    def change(self, cell: CellRow) -> float:
        """Return how much of a change a cell is for the user.

        The least is their loader as it is, then its settings, then another library, and then one with a conversion.
        """
        if cell.loader in self.users_loaders:
            return cell.changed_settings + self.burden(cell)
        return OTHER_LIBRARY + int(cell.converts) + self.burden(cell)

    def is_open(self, cell: CellRow) -> bool:
        """Return whether more runs of this cell could change the pick."""
        if cell not in self.eligible:
            return False
        loses_by_padding = bool(self.fed) and _pads_much(cell) and not _pads_much(self.pick)
        is_preferred = self.change(cell) < self.change(self.pick) and not loses_by_padding
        if (cell is self.pick or is_preferred) and cell.batch_size == self.leader.batch_size and _may_be_fed(cell):
            return True
        if self.fed:  # nothing does better than to keep the accelerator busy
            return False
        if cell is self.pick or against(cell, self.pick) == Outcome.SLOWER:
            return False
        # This is false for a ratio that has no interval.
        is_hardly_faster = worth_ratio(cell, self.pick).high * cell.headroom <= SURELY_CLOSE
        may_tie = against(cell, self.leader) == Outcome.NOT_KNOWN
        return not is_hardly_faster or (is_preferred and may_tie)

    def needs_larger_sample(self, cell: CellRow) -> bool:
        """Return whether the start of its short epochs may hide how fast a cell is, however sharp its ratio gets."""
        if _only_seems_slower(cell, self.cells[0]):
            return True
        if self.fed or cell is self.pick:
            return False
        return cell.headroom > 1 and worth_ratio(cell, self.pick).value * cell.headroom > SURELY_CLOSE

    def why(self) -> str:
        """Return the reason for the pick, as `Ranking.why`."""
        best = self.cells[0]
        if self.fed:
            return "fed"
        if len(self.cells) == 1:
            return "alone"
        if self.pick is best:
            return "fastest"
        if self.pick is not self.leader:
            return "tie"
        return "resumes" if is_barred(best) else "accurate"


def rank(cells: dict[int, CellRow], experiment: str, burden: Callable[[CellRow], float] = lambda cell: 0) -> Ranking:
    """Rank cells that can be compared, given by their indices among the study's, and pick one.

    `burden`, from 0 to under 1, decides between cells that are otherwise as much of a change.
    """
    indices = sorted(cells, key=lambda index: -cells[index].worth)
    choice = _Choice([cells[index] for index in indices], burden)
    standings = [_standing(index, cells[index], choice) for index in indices]
    for of_loader in group_by(standings, lambda standing: standing.loader).values():
        of_loader[0].shown = True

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
        hardware=best.hardware,
        standings=standings,
        picked=choice.cells.index(choice.pick),
        why=choice.why(),
        conclusive=not any(standing.open for standing in standings) and not math.isnan(choice.pick.ci_low),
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
        fed=is_fed(cell),
        open=choice.is_open(cell),
        needs_larger_sample=choice.needs_larger_sample(cell),
        shown=cell is choice.pick,
    )
