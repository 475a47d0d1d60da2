"""Choosing each cell's reference, and deciding whether the cell can be interleaved with it."""

from collections import Counter
from dataclasses import replace

from loaderbench.schema.cell import Cell
from loaderbench.schema.study import Study
from loaderbench.study.grid import Resolved


def setting_of(cell: Cell) -> Cell:
    """Returns what a cell has in common with those that differ from it only in loader and recipe."""
    return replace(cell, loader="", recipe="")


def references(cells: list[Resolved], study: Study) -> list[Resolved]:
    """Returns each cell's reference: the first of its experiment that differs from it only in loader and recipe.

    With `one_reference` it may also differ in experiment, workers and shrinking.
    """

    def group_of(resolved: Resolved) -> object:
        setting = setting_of(resolved.cell)
        is_synthetic = resolved.loader.about.synthetic
        if study.one_reference:
            return replace(setting, workers=0, shrink="none"), resolved.bound, is_synthetic
        return resolved.experiment, setting, resolved.bound, is_synthetic

    def unlike_the_baseline(resolved: Resolved) -> tuple[bool, bool]:
        return resolved.cell.shrink != "none", resolved.cell.loader != "pytorch"

    by_preference = sorted(cells, key=unlike_the_baseline) if study.one_reference else cells
    first_of_group: dict[object, Resolved] = {}
    for resolved in by_preference:
        first_of_group.setdefault(group_of(resolved), resolved)
    return [first_of_group[group_of(resolved)] for resolved in cells]


def can_take_turns(resolved: Resolved, study: Study, device: str) -> bool:
    """Whether the cell can be interleaved with its reference, each frozen while the other runs.

    Freezing a process doesn't pause the network, a disk, a GPU or another node, so the cell must use none of them. A
    real model on the CPU is excluded too, as it is so slow that it hides the differences between loaders.
    """
    cell = resolved.cell
    # If the dataset is in a user's bucket, even a cell with a local store is excluded, because its reference may read
    # from the bucket. Only `storage: local` rules that out.
    may_read_bucket = resolved.storage or (resolved.dataset.source.remote and cell.storage != "local")
    reads_from_memory = not may_read_bucket and cell.cache == "warm"
    is_on_one_machine = cell.nodes == 1 and not cell.loading_nodes
    uses_only_this_cpu = is_on_one_machine and device == "cpu" and not resolved.consumer.real
    return study.turns and bool(resolved.bound.seconds) and reads_from_memory and uses_only_this_cpu


def with_settled_repeats(cells: list[Resolved], study: Study, device: str) -> list[Resolved]:
    """Returns the cells with their final number of repeats.

    `repeats: fewest` means one run for a cell that is interleaved. If several experiments share a cell's runs, each
    gets the largest number of repeats that any of them asks for.
    """
    cell_references = references(cells, study)
    group_sizes = Counter(map(id, cell_references))
    keys = []
    most_repeats = Counter[object]()
    for resolved, reference in zip(cells, cell_references, strict=True):
        is_interleaved = can_take_turns(resolved, study, device) and group_sizes[id(reference)] > 1
        beside = reference.cell if is_interleaved and resolved is not reference else None
        key = (resolved.cell, resolved.bound, resolved.target_accuracy, beside)
        repeats = 1 if resolved.once_if_interleaved and is_interleaved else resolved.repeats
        most_repeats[key] = max(most_repeats[key], repeats)
        keys.append(key)
    return [replace(resolved, repeats=most_repeats[key]) for resolved, key in zip(cells, keys, strict=True)]
