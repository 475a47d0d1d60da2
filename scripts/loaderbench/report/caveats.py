"""Reasons to doubt a study's numbers, each given once for all the cells that it applies to."""

from collections import Counter
from dataclasses import dataclass

from loaderbench.schema.findings import Code
from loaderbench.schema.rows import CellRow

TEXTS = {
    Code.NOT_AUDITED: "Timed but not audited, as the race did not pick it, so the rate may be of wrong work",
    Code.TOO_SHORT: "Too short for a steady rate",
    Code.QUEUED: "The rate may be too high, as the loader's queue can have been emptying",
    Code.BUSY_MACHINE: "Other programs kept the machine busy, which may make a loader look slow",
    Code.UNSTABLE: "Unstable, with repeats over 20% apart",
    Code.ONE_REPEAT: "One repeat, so the rate has no interval",
    Code.IMPRECISE: "The runs that `precision` allows were not enough to reach it",
    Code.TARGET_MISSED: "Not every repeat reached the target accuracy",
    Code.MIXED_HARDWARE: "Repeats ran on unlike hardware, and each kind has its own row",
    Code.UNLIKE_NODES: "The nodes of one run differ, and the slowest sets its pace",
    Code.UNLIKE_LOADING_NODES: "The loading nodes differ, so the rate is that of no one kind of node",
    Code.PARTLY_WARM: "The store doesn't fit in memory, so the page cache was only partly warm",
    Code.PARTLY_COLD: "Only the first epoch was cold, as the loader holds on to the store's pages",
    Code.EPOCH_RESTARTS: "The epochs are short, so the rate includes the cost of starting them",
    Code.REPEATED_TEXT: "The rate may be too high for new text, as documents recurred and the tokenizer caches words",
    Code.WAITS: "Timed separately from the reference, as either may wait for a timer or disk, so drift counts more",
    Code.ABOVE_CEILING: "Above the ceiling: it reads a local copy or does too little, or the machine's speed changed",
    Code.NO_REFERENCE: "Timed separately from the reference, which could not run",
}


@dataclass
class Caveat:
    code: str
    text: str
    cells: list[int]  # their indices among the study's cells; empty if it is about the study as a whole


def caveats(cells: list[CellRow]) -> list[Caveat]:
    """Return the caveats about the study as a whole, and then those about some of its cells."""
    result = _if_partial(cells)
    for why, count in Counter(cell.outdated for cell in cells if cell.outdated).items():
        text = f"{count} cell(s) were {why}, and are ranked only with each other."
        result.append(Caveat(Code.OUTDATED, text, cells=[]))
    for code, text in TEXTS.items():
        indices = [index for index, cell in enumerate(cells) if cell.has(code)]
        if indices:
            result.append(Caveat(code, text, indices))
    return result


def _if_partial(cells: list[CellRow]) -> list[Caveat]:
    pending = sum(cell.status == "pending" for cell in cells)
    partial = sum(cell.has(Code.PARTIAL) for cell in cells)
    lacks = []
    if pending:
        lacks.append(f"{pending} have not been measured")
    if partial:
        lacks.append(f"{partial} lack repeats")
    if not lacks:
        return []
    return [Caveat(Code.PARTIAL, f"This report is partial: of {len(cells)} cells, {' and '.join(lacks)}.", cells=[])]
