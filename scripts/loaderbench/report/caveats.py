"""Reasons to doubt a study's numbers, each said once for all the cells that it applies to."""

from collections import Counter
from dataclasses import dataclass

from loaderbench.report.metrics import Columns
from loaderbench.schema.findings import Code

TEXTS = {
    Code.TOO_SHORT: "Too short for a steady rate",
    Code.QUEUED: "The rate may be too high, as the loader's queue can have been emptying",
    Code.BUSY_MACHINE: "Other programs kept the machine busy, which may make a loader look slow",
    Code.UNSTABLE: "Unstable, with repeats over 20% apart",
    Code.ONE_REPEAT: "One repeat, so the rate has no interval",
    Code.IMPRECISE: "The runs that `precision` allows were not enough to reach it",
    Code.TARGET_MISSED: "Not every repeat reached the target accuracy",
    Code.MIXED_HARDWARE: "Repeats ran on unlike hardware, and each kind has its own row",
    Code.UNLIKE_NODES: "The nodes of one run differ, and the slowest sets its pace",
    Code.PARTLY_WARM: "The store doesn't fit in memory, so the page cache was only partly warm",
    Code.PARTLY_COLD: "Only the first epoch was cold, as the loader holds on to the store's pages",
    Code.EPOCH_RESTARTS: "The epochs are short, so the rate includes the cost of starting them",
    Code.WAITS: "Timed apart from the reference, as either may wait for a timer or a disk, so drift counts more",
    Code.ABOVE_CEILING: "Above the ceiling: it reads a local copy or does too little, or the machine's speed changed",
    Code.NO_REFERENCE: "Timed apart from the reference, which could not run",
}


@dataclass
class Caveat:
    code: str
    text: str
    cells: list[int]  # by their places among the study's; none if it is about the study as a whole


def caveats(cells: list[Columns]) -> list[Caveat]:
    having = {
        code: [at for at, cell in enumerate(cells) if code in cell["codes"].split()] for code in (*TEXTS, Code.PARTIAL)
    }
    pending, partial = sum(cell["status"] == "pending" for cell in cells), len(having[Code.PARTIAL])
    found = []
    if lacking := [f"{pending} have not been measured"] * bool(pending) + [f"{partial} lack repeats"] * bool(partial):
        found.append(
            Caveat(Code.PARTIAL, f"This report is partial: of {len(cells)} cells, {' and '.join(lacking)}.", [])
        )
    for why, count in Counter(cell["outdated"] for cell in cells if cell["outdated"]).items():
        found.append(Caveat(Code.OUTDATED, f"{count} cell(s) were {why}, and are ranked only with each other.", []))
    return found + [Caveat(code, text, having[code]) for code, text in TEXTS.items() if having[code]]
