"""Each cell's rate, and its ratio to its reference's.

Where a cell took turns with its reference, the ratio is what was measured. Its rate is that ratio times the reference's
rate over all of the reference's runs, so that the rates of one setting are those of one and the same machine.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean

from loaderbench.report.metrics import Columns
from loaderbench.report.phrases import name_images
from loaderbench.report.statistics import Estimate, cell_ratio, interval, product
from loaderbench.schema.cell import Cell, format_workers
from loaderbench.schema.plan import Row
from loaderbench.schema.records import Record, RunResult
from loaderbench.timing.pace import Pace
from loaderbench.timing.pairs import Term, mean_term, paired_term
from loaderbench.timing.precision import after_stopping

RATE, RELATIVE = ("samples_per_s", "ci_low", "ci_high"), ("relative", "relative_low", "relative_high")
IN_TURNS, APART = "in turns", "apart"


def name_rate(runs: object, hardware: str, outdated: str = "") -> str:
    return f"{runs}, {hardware}, {outdated}"


@dataclass
class Measured:
    row: Row
    name: str  # the digest of its runs
    columns: Columns
    records: list[Record[RunResult]]

    def __post_init__(self) -> None:
        paired = paired_term(self.records)
        self.paired = paired and self.corrected(paired)

    def corrected(self, term: Term) -> Term:
        return after_stopping(term) if self.row.precision else term

    def key(self, name: object) -> str:
        return name_rate(name, self.columns["hardware"], self.row.outdated)

    @property
    def anchor(self) -> str:
        """The rate that its own rests on."""
        return self.key(self.records[0].depends["reference"] if self.paired else self.name)


def relate(cells: list[Measured]) -> dict[str, Term]:
    """Fills in the cells' columns. Returns the rates that theirs rest on, by name."""
    windows = defaultdict[str, list[float]](list)
    # Rows may share runs, as when one dataset has two names. The row with the most has them all.
    fewest_first = sorted(cells, key=lambda each: len(each.records))
    for each in {(each.key(each.name), each.anchor): each for each in fewest_first}.values():
        if each.paired:
            windows[each.anchor] += [
                Pace(one.turns.reference).rate(one.whole_samples) for one in each.records if one.turns
            ]
        else:
            windows[each.anchor] += each.columns["rates"]
    in_turns = {each.anchor for each in cells if each.paired}
    anchors = {each.anchor: each.corrected(mean_term(windows[each.anchor])) for each in cells}
    for each in cells:
        terms = {each.anchor: anchors[each.anchor]}
        terms |= {f"{each.key(each.name)}, ratio": each.paired} if each.paired else {}
        errors = {name: term[1:] for name, term in terms.items()}
        rate = product(list(terms.values()))
        drift = rate.value / geometric_mean(each.columns["rates"])
        each.columns["steady_samples_per_s"] *= drift
        each.columns["epoch_start_s"] /= drift
        each.columns |= dict(zip(RATE, rate, strict=True))
        each.columns |= {"errors": errors, "timing": IN_TURNS if each.anchor in in_turns else APART}

    by_cell = {each.key((each.row.cell, each.row.bound, place)): each for each in cells for place in _places(each)}
    for each in cells:
        reference, ratio = each.row.reference, Estimate(math.nan, math.nan, math.nan)
        found = (by_cell.get(each.key((reference, each.row.bound, place))) for place in _places(each))
        if each.paired and (turns := each.records[0].turns):
            reference, ratio = turns.cell, interval(each.paired)
        elif other := next(filter(None, found), None):
            ratio = cell_ratio(each.columns, other.columns)
        each.columns |= dict(zip(RELATIVE, ratio, strict=True))
        each.columns |= {
            "reference": name_reference(reference, each.row.cell.workers, each.row.cell.shrink),
            "is_reference": reference == each.row.cell,
            "reference_shrink": (reference or each.row.cell).shrink,
        }
    return anchors


def _places(each: Measured) -> list[str | None]:
    """Where its reference is looked for: in its experiment, then in any."""
    return [each.row.experiment, None]


def name_reference(reference: Cell | None, workers: int, shrink: str = "none") -> str:
    """With what sets it apart from a cell that has these workers and images."""
    if not reference:
        return ""
    name = reference.label + f" on {name_images(reference.shrink)}" * (reference.shrink != shrink)
    return name + (f", {format_workers(reference.workers)}" if reference.workers != workers else "")
