"""What a study has found. The terminal, the page, the figures, the tables and the advice are all drawn from this."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.model.serial import from_json
from loaderbench.records import read_json, without_nan, write_record
from loaderbench.report.caveats import Caveat, caveats
from loaderbench.report.metrics import FED, Columns
from loaderbench.report.statistics import SURELY_CLOSE, Outcome, cell_ratio, outcome
from loaderbench.report.tables import PLAIN, SCENARIO, TUNING, describe_scenario

MOST_HEADLINES = 3
BEST = "best"
FILE = "verdict.json"


@dataclass(kw_only=True)
class Standing:
    """A cell in its ranking. Most of these are its columns."""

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
    verdict: str  # "best", or against that one: "tie", "slower" or "not known"
    fed: bool
    open: bool  # more measuring of it could change the pick
    shown: bool = False  # where there is room only for each loader's best, and the pick


@dataclass
class Ranking:
    setting: str
    labels: str  # what was generated or emulated
    hardware: str
    standings: list[Standing]  # the best first
    picked: int  # among these
    why: str  # "fed", "tie", "fastest" or "alone"
    conclusive: bool
    headline: bool = False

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
    verdict = from_json(Verdict, read_json(folder / FILE))
    for standing in (each for ranking in verdict.rankings for each in ranking.standings):
        vars(standing).update({name: math.nan for name, value in vars(standing).items() if value is None})
    return verdict


def decide(cells: list[Columns]) -> Verdict:
    """It also fills the cells' columns of the verdict."""
    groups = defaultdict[object, dict[object, list[int]]](lambda: defaultdict(list))
    for index, cell in enumerate(cells):
        if cell["status"] == "ok" and not cell["synthetic_loader"]:  # experiments may share a cell
            groups[_values(cell, SCENARIO)][_values(cell, ["loader", *TUNING])].append(index)
    rankings = []
    for group in groups.values():
        copies = {same[0]: same for same in group.values()}
        rankings.append(ranking := _rank({index: cells[index] for index in copies}))
        for standing in ranking.standings:
            for index in copies[standing.index]:
                cells[index] |= {"verdict": standing.verdict, "pick": standing is ranking.pick}
    rankings.sort(key=lambda ranking: -len({standing.loader for standing in ranking.standings}))
    plain = [each for each in rankings if _values(cells[each.pick.index], list(PLAIN)) == tuple(PLAIN.values())]
    for ranking in (plain or rankings)[:MOST_HEADLINES]:
        ranking.headline = True
    _add_places(cells)
    return Verdict(rankings, caveats(cells))


def _values(cell: Columns, keys: list[str]) -> tuple[object, ...]:
    return tuple(cell[key] for key in keys)


def against(cell: Columns, other: Columns) -> Outcome:
    return outcome(cell_ratio(cell, other, "worth"))


def is_fed(cell: Columns) -> bool:
    return cell["consumer"] != "none" and cell["stall_fraction"] <= 1 - FED


def _rank(cells: dict[int, Columns]) -> Ranking:
    cells = dict(sorted(cells.items(), key=lambda item: -item[1]["worth"]))
    best, *_ = everyone = list(cells.values())
    theirs = {cell["loader"] for cell in everyone if cell["own"]} or {"pytorch"}

    def change(cell: Columns) -> tuple[float, ...]:
        """The user's loader, then its settings, then a library with no conversion, then the lower CPU cost."""
        if cell["loader"] in theirs:
            return cell["changed_settings"], cell["cpu_s_per_sample"]
        return 10 + (cell["format"] != "files"), cell["cpu_s_per_sample"]

    good = [cell for cell in everyone if cell is best or is_fed(cell) or against(cell, best) == Outcome.TIE]
    pick = min([cell for cell in good if is_fed(cell)] or good, key=change)

    def is_open(cell: Columns) -> bool:
        less_change = change(cell)[0] < change(pick)[0]
        if is_fed(pick):  # nothing can do better, so all that matters is who feeds it
            in_doubt = {stall <= 1 - FED for stall in cell["stalls"]} == {True, False}
            return (cell is pick and (in_doubt or cell["repeats"] < 2)) or (less_change and in_doubt)
        if cell is pick or against(cell, pick) == Outcome.SLOWER:
            return False
        may_be_faster = not cell_ratio(cell, pick, "worth").high <= SURELY_CLOSE
        return may_be_faster or (less_change and against(cell, best) == Outcome.NOT_KNOWN)

    standings: list[Standing] = []
    for index, cell in cells.items():
        verdict = BEST if cell is best else against(cell, best)
        found = {"index": index, "verdict": verdict, "fed": is_fed(cell), "open": is_open(cell)}
        first_of_loader = all(each.loader != cell["loader"] for each in standings)
        standings.append(from_json(Standing, cell | found | {"shown": first_of_loader or cell is pick}))
    why = "fed" if is_fed(pick) else "alone" if len(cells) == 1 else "fastest" if pick is best else "tie"
    labels = [best["synthetic"], "data in memory" * (best["page_cache"] == "in memory")]
    return Ranking(
        setting=describe_scenario(best),
        labels=", ".join(filter(None, labels)),
        hardware=best["hardware"],
        standings=standings,
        picked=next(place for place, cell in enumerate(everyone) if cell is pick),
        why=why,
        conclusive=not any(each.open for each in standings) and not math.isnan(pick["ci_low"]),
    )


def _add_places(cells: list[Columns]) -> None:
    """Among the cells that differ only in their loader: 1 + how many are shown to be faster."""
    groups = defaultdict[object, list[Columns]](list)
    for cell in (cell for cell in cells if "verdict" in cell):
        groups[_values(cell, ["experiment", *SCENARIO, *TUNING])].append(cell)
    for rivals in groups.values():
        best = max(rivals, key=lambda cell: cell["worth"])
        for cell in rivals:
            cell["place"] = 1 + sum(against(cell, rival) == Outcome.SLOWER for rival in rivals)
            cell["ties_with_best"] = against(cell, best) == Outcome.TIE
