"""What a study has found. The terminal, the page, the figures, the tables and the advice are all drawn from this."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.report.caveats import Caveat, caveats
from loaderbench.report.metrics import Columns
from loaderbench.report.statistics import SURELY_CLOSE, Outcome, cell_ratio, outcome
from loaderbench.report.tables import PLAIN, SCENARIO, TUNING, describe_scenario
from loaderbench.results.records import read_json, without_nan, write_record
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.serial import from_json
from loaderbench.timing.pace import FED

MOST_HEADLINES = 3
ONE_RUNS_NOISE = 0.1  # of the accelerator's time
MUCH_PADDING = 0.15
BEST = "best"
FILE = "verdict.json"
BARS = {Code.TARGET_MISSED, Code.NOT_RESUMABLE}  # from being picked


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
    needs_larger_sample: bool  # to tell how it stands; more runs would not
    shown: bool = False  # where there is room only for each loader's best, and the pick


@dataclass
class Ranking:
    setting: str
    labels: str  # what was generated or emulated
    hardware: str
    standings: list[Standing]  # the best first
    picked: int  # among these
    why: str  # "fed", "tie", "fastest", "accurate", "resumes" or "alone"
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
    rankings = []
    for experiment, indices in _comparable(cells):
        alike = defaultdict[object, list[int]](list)
        for index in indices:  # experiments may share a cell
            alike[_values(cells[index], ["loader", *TUNING])].append(index)
        copies = {same[0]: same for same in alike.values()}
        rankings.append(ranking := rank({index: cells[index] for index in copies}, experiment))
        for standing in ranking.standings:
            for index in copies[standing.index]:
                cells[index] |= {"verdict": standing.verdict, "pick": standing is ranking.pick}
                cells[index]["pick"] &= not is_barred(cells[index])
    rankings.sort(key=lambda ranking: -len({standing.loader for standing in ranking.standings}))
    plain = [each for each in rankings if _values(cells[each.pick.index], list(PLAIN)) == tuple(PLAIN.values())]
    spread = [each for each in rankings if cells[each.pick.index]["nodes"] > 1]
    of_media = {cells[each.pick.index].get("medium"): each for each in reversed(plain or rankings)}  # the first of each
    for ranking in [*(plain or rankings)[:MOST_HEADLINES], *spread[:MOST_HEADLINES], *of_media.values()]:
        ranking.headline = True
    _add_places(cells)
    return Verdict(rankings, caveats(cells))


def _comparable(cells: list[Columns]) -> Iterator[tuple[str, list[int]]]:
    """The cells of each scenario. Experiments that have measured one cell in two ways are kept apart, and named."""
    scenarios = defaultdict[object, list[int]](list)
    for index, cell in enumerate(cells):
        if cell["status"] == "ok" and not cell["synthetic_loader"]:
            scenarios[_values(cell, SCENARIO)].append(index)
    for indices in scenarios.values():
        measured = {(_values(cells[index], ["loader", *TUNING]), *cells[index]["errors"]) for index in indices}
        if len(measured) == len({each[0] for each in measured}):
            yield "", indices
            continue
        for name in dict.fromkeys(cells[index]["experiment"] for index in indices):
            yield name, [index for index in indices if cells[index]["experiment"] == name]


def _values(cell: Columns, keys: list[str]) -> tuple[object, ...]:
    return tuple(cell[key] for key in keys)


def against(cell: Columns, other: Columns) -> Outcome:
    ratio = cell_ratio(cell, other, "worth")
    found = outcome(ratio)
    return Outcome.NOT_KNOWN if found == Outcome.SLOWER and _needs_larger_sample(cell, other) else found


def _needs_larger_sample(cell: Columns, other: Columns) -> bool:
    """It is slower on the sample, but that may be only the start of its epochs, which couldn't be told apart."""
    ratio = cell_ratio(cell, other, "worth")
    return outcome(ratio) == Outcome.SLOWER and cell["headroom"] > 1 and ratio.value * cell["headroom"] > 1


def is_barred(cell: Columns) -> bool:
    """From a race that asks for resuming."""
    return Code.NOT_RESUMABLE in cell["codes"].split()


def _looks_fed(cell: Columns) -> bool:
    return cell["consumer"] != "none" and cell["stall_fraction"] <= 1 - FED


def is_fed(cell: Columns) -> bool:
    return _looks_fed(cell) and Code.QUEUED not in cell["codes"].split()


def _may_be_fed(cell: Columns) -> bool:
    """Where its runs leave that in doubt."""
    if cell["repeats"] < 2:
        return cell["consumer"] != "none" and cell["stall_fraction"] <= 1 - FED + ONE_RUNS_NOISE
    return len({stall <= 1 - FED for stall in cell["stalls"]}) > 1 or _looks_fed(cell) != is_fed(cell)


def in_use(own: list[str], read_as_is: list[str]) -> list[str]:
    """The loaders that the user is taken to have: their own, the one that their shards are for, or PyTorch's."""
    return own or (read_as_is if read_as_is and "pytorch" not in read_as_is else ["pytorch"])


def rank(cells: dict[int, Columns], experiment: str, burden: Callable[[Columns], float] = lambda cell: 0) -> Ranking:
    """`burden`, from 0 to under 1, decides between cells that are as much of a change."""
    cells = dict(sorted(cells.items(), key=lambda item: -item[1]["worth"]))
    best, *_ = everyone = list(cells.values())
    own = [cell["loader"] for cell in everyone if cell["own"]]
    theirs = in_use(own, [cell["loader"] for cell in everyone if cell["format"] == AS_IS])

    def change(cell: Columns) -> tuple[float, ...]:
        """The user's loader, then its settings, then a library with no conversion, then the lower CPU cost."""
        if cell["loader"] in theirs:
            return cell["changed_settings"] + burden(cell), cell["cpu_s_per_sample"]
        return 10 + cell["converts"] + burden(cell), cell["cpu_s_per_sample"]

    leader, *_ = usable = [cell for cell in everyone if not BARS & set(cell["codes"].split())] or everyone
    # A smaller batch is easier to feed, and makes the training slower.
    fed = [cell for cell in usable if is_fed(cell) and cell["batch_size"] == leader["batch_size"]]
    # And so does padding, which a step spends its time on too.
    fed = [cell for cell in fed if cell.get("padding_share", 0) <= MUCH_PADDING] or fed
    pick = min(fed or [cell for cell in usable if against(cell, leader) == Outcome.TIE], key=change)

    def is_open(cell: Columns) -> bool:
        less_change = change(cell)[0] < change(pick)[0]
        less_change &= not (fed and cell.get("padding_share", 0) > MUCH_PADDING >= pick.get("padding_share", 0))
        if not any(cell is each for each in usable):
            return False
        if (cell is pick or less_change) and cell["batch_size"] == leader["batch_size"] and _may_be_fed(cell):
            return True
        if fed or cell is pick or against(cell, pick) == Outcome.SLOWER:  # nothing does better than to feed it
            return False
        may_be_faster = not cell_ratio(cell, pick, "worth").high * cell["headroom"] <= SURELY_CLOSE
        return may_be_faster or (less_change and against(cell, leader) == Outcome.NOT_KNOWN)

    def may_win_on_more(cell: Columns) -> bool:
        """However sharp its ratio gets, the start of its epochs may hide that it is faster than the pick."""
        if fed or cell is pick:
            return False
        return cell["headroom"] > 1 and cell_ratio(cell, pick, "worth").value * cell["headroom"] > SURELY_CLOSE

    standings: list[Standing] = []
    for index, cell in cells.items():
        verdict = BEST if cell is best else against(cell, best)
        found = {"index": index, "verdict": verdict, "fed": is_fed(cell), "open": is_open(cell)}
        found["needs_larger_sample"] = _needs_larger_sample(cell, best) or may_win_on_more(cell)
        first_of_loader = all(each.loader != cell["loader"] for each in standings)
        standings.append(from_json(Standing, cell | found | {"shown": first_of_loader or cell is pick}))
    unlike_the_best = "resumes" if is_barred(best) else "accurate"
    why = "fastest" if pick is best else unlike_the_best if pick is leader else "tie"
    labels = [best["synthetic"], "data in memory" * (best["page_cache"] == "in memory")]
    return Ranking(
        setting=describe_scenario(best) + f", in {experiment}" * bool(experiment),
        labels=", ".join(filter(None, labels)),
        hardware=best["hardware"],
        standings=standings,
        picked=next(place for place, cell in enumerate(everyone) if cell is pick),
        why="fed" if fed else "alone" if len(cells) == 1 else why,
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
