"""The ways in which the verdict, the claims and the figures select and group cells.

A *scenario* is the settings that cells must share to be compared (`SCENARIO` in schema/rows.py). Here a *baseline* is
one value of an axis, such as "local" for `storage`. A cell's *twin* has the baseline on that axis, and is otherwise the
same cell.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from loaderbench.schema.rows import SCENARIO, TUNING, CellRow

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

IDENTITY = [*SCENARIO, *TUNING, "loader"]  # experiments share a cell if all of these are equal


class Pair(NamedTuple):
    """A cell, and its twin that differs only in being at the baseline on one axis."""

    cell: CellRow
    base: CellRow


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items by their keys, in the order in which the keys first occur."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def sharing(cells: Iterable[CellRow], fields: list[str], sort: bool = False) -> list[list[CellRow]]:
    """Return the groups of cells that are equal in these fields. With `sort`, they are in the order of the values."""
    groups = group_by(cells, lambda cell: cell.values(fields))
    keys = sorted(groups) if sort else list(groups)
    return [groups[key] for key in keys]


def first_of_each(cells: Iterable[CellRow], fields: list[str]) -> list[CellRow]:
    """Return the first of each group of cells that are equal in these fields."""
    return [group[0] for group in sharing(cells, fields)]


def except_for(fields: list[str], *left_out: str) -> list[str]:
    return [name for name in fields if name not in left_out]


def scenarios(cells: Iterable[CellRow], ignoring: str = "") -> list[list[CellRow]]:
    """Return the groups of cells that can be compared, or could be but for the axis `ignoring`."""
    return sharing(cells, except_for(SCENARIO, ignoring))


def ok_cells(cells: Iterable[CellRow]) -> list[CellRow]:
    """Return each measured cell once, however many experiments share it."""
    return first_of_each((cell for cell in cells if cell.is_ok), IDENTITY)


def fastest_first(cells: Iterable[CellRow]) -> list[CellRow]:
    return sorted(cells, key=lambda cell: -cell.samples_per_s)


def best_per_loader(cells: Iterable[CellRow]) -> list[CellRow]:
    """Return each loader's fastest cell, the fastest loader first."""
    return first_of_each(fastest_first(cells), ["loader"])


def against_baseline(cells: list[CellRow], axis: str, baseline: object) -> list[Pair]:
    """Pair each cell that is not at the baseline on this axis with its twin. `cells` must have no duplicates."""
    other_fields = except_for(IDENTITY, axis)
    twins = {cell.values(other_fields): cell for cell in cells if getattr(cell, axis) == baseline}
    pairs = []
    for cell in cells:
        twin = twins.get(cell.values(other_fields))
        if twin and twin is not cell:
            pairs.append(Pair(cell, twin))
    return pairs


def best_pairs(cells: list[CellRow], axis: str, baseline: object) -> list[list[Pair]]:
    """Return, for each scenario, each loader's fastest pair of `against_baseline`, the fastest loader first."""
    twins = dict(against_baseline(cells, axis, baseline))
    return [[Pair(cell, twins[cell]) for cell in best_per_loader(group)] for group in scenarios(twins)]
