"""Which cell each cell is held against, and whether the two can take turns."""

from dataclasses import replace

from loaderbench.model.study import Study
from loaderbench.planning.grid import Resolved


def references(cells: list[Resolved], study: Study) -> list[Resolved]:
    """For each of these cells, the first of its experiment that differs from it only in loader and recipe."""
    firsts: dict[object, Resolved] = {}

    def setting(each: Resolved) -> object:
        shared = replace(each.cell, loader="", recipe=""), each.bound, each.loader.about.synthetic
        return (replace(shared[0], workers=0), *shared[1:]) if study.one_reference else (each.experiment, *shared)

    for each in sorted(cells, key=lambda each: study.one_reference and each.cell.loader != "pytorch"):
        firsts.setdefault(setting(each), each)
    return [firsts[setting(each)] for each in cells]


def can_take_turns(each: Resolved, study: Study, device: str) -> bool:
    """A freeze stops no network, disk or GPU. And a real model on the CPU hides every loader, at twice the cost."""
    steady = bool(each.bound.seconds) and not each.storage and each.cell.cache == "warm"
    return study.turns and steady and device == "cpu" and not each.consumer.real


def without_needless_repeats(cells: list[Resolved], study: Study, device: str) -> list[Resolved]:
    return [
        replace(each, repeats=1) if each.once_in_turns and can_take_turns(each, study, device) else each
        for each in cells
    ]
