"""Which cell each cell is held against, and whether the two can take turns."""

from collections import Counter
from dataclasses import replace

from loaderbench.schema.cell import Cell
from loaderbench.schema.study import Study
from loaderbench.study.grid import Resolved


def setting_of(cell: Cell) -> Cell:
    """What a cell has in common with those that differ from it only in loader and recipe."""
    return replace(cell, loader="", recipe="")


def references(cells: list[Resolved], study: Study) -> list[Resolved]:
    """For each of these cells, the first of its experiment that differs from it only in loader and recipe.

    With `one_reference` it may also differ in experiment, workers and shrinking.
    """
    firsts: dict[object, Resolved] = {}

    def setting(each: Resolved) -> object:
        shared = setting_of(each.cell), each.bound, each.loader.about.synthetic
        if study.one_reference:
            return replace(shared[0], workers=0, shrink="none"), *shared[1:]
        return each.experiment, *shared

    def unlike_the_baseline(each: Resolved) -> tuple[bool, bool]:
        return each.cell.shrink != "none", each.cell.loader != "pytorch"

    for each in sorted(cells, key=unlike_the_baseline) if study.one_reference else cells:
        firsts.setdefault(setting(each), each)
    return [firsts[setting(each)] for each in cells]


def can_take_turns(each: Resolved, study: Study, device: str) -> bool:
    """A freeze stops no network, disk, GPU or other node. And a real model on the CPU hides every loader."""
    # Beside a user's bucket even a local store can't, as its reference may read from there.
    local = not each.storage and not (each.dataset.source.remote and each.cell.storage != "local")
    steady = bool(each.bound.seconds) and local and each.cell.cache == "warm"
    return study.turns and steady and each.cell.nodes == 1 and device == "cpu" and not each.consumer.real


def with_settled_repeats(cells: list[Resolved], study: Study, device: str) -> list[Resolved]:
    """`fewest` is one run for a cell that takes turns. Experiments that share a cell's runs all get all of them."""
    held_against = references(cells, study)
    group_sizes = Counter(map(id, held_against))
    keys, most = [], Counter[object]()
    for each, reference in zip(cells, held_against, strict=True):
        in_turns = can_take_turns(each, study, device) and group_sizes[id(reference)] > 1
        beside = reference.cell if in_turns and each is not reference else None
        keys.append(key := (each.cell, each.bound, each.target_accuracy, beside))
        most[key] = max(most[key], 1 if each.once_in_turns and in_turns else each.repeats)
    return [replace(each, repeats=most[key]) for each, key in zip(cells, keys, strict=True)]
