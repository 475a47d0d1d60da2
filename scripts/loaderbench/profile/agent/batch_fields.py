"""Taking a batch of any structure apart into its fields of numbers. The batch is only read."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import islice
from typing import Any, Iterator, NamedTuple

import torch

from .user_code import attributes

MOST_FIELDS = 24
MOST_DEPTH = 4
MOST_ITEMS = 256  # of one list
MOST_VIEWS = 4  # a longer list of like items has one for each sample


class BatchField(NamedTuple):
    name: str
    arrays: list[Any]  # one tensor or NumPy array for the whole batch, or one for each sample
    is_list: bool


def fields_of(batch: Any, batch_size: int | None) -> list[BatchField]:
    """Returns the batch's fields. A list with an item for each sample, as for boxes, gives fields named with `[*]`."""
    arrays_by_name = defaultdict(list)
    for name, array in _arrays_in(batch, "", batch_size, depth=0):
        arrays_by_name[name].append(array)
    fields = [BatchField(name, arrays, is_list="[*]" in name) for name, arrays in arrays_by_name.items()]
    return fields[:MOST_FIELDS]


def _arrays_in(value: Any, name: str, batch_size: int | None, depth: int) -> Iterator[tuple[str, Any]]:
    numpy = sys.modules["numpy"]
    if isinstance(value, torch.Tensor):
        if value.layout is torch.strided and not (value.is_nested or value.is_quantized or value.is_meta):
            yield name, value
    elif isinstance(value, numpy.ndarray):
        if value.dtype.kind in "biuf":
            yield name, value
    elif type(value) in (int, float) and "[*]" in name:
        yield name, numpy.array(value)
    elif depth < MOST_DEPTH:
        for subscript, part in islice(_parts(value, batch_size, depth), MOST_ITEMS):
            yield from _arrays_in(part, name + subscript, batch_size, depth + 1)


def _parts(value: Any, batch_size: int | None, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (tuple, list)):
        has_one_per_sample = _has_one_item_per_sample(value, batch_size, depth)
        for position, item in enumerate(value):
            is_a_row_of_numbers = has_one_per_sample and type(item) is list and item[:1] and type(item[0]) is int
            yield "[*]" if has_one_per_sample else f"[{position}]", _as_array(item) if is_a_row_of_numbers else item
        return
    members = value if isinstance(value, dict) else attributes(value)
    if isinstance(value, Mapping) and not isinstance(value, dict) and isinstance(members.get("data"), dict):
        value = members = members["data"]  # a tokenizer's output
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in dict.items(members))
    elif is_dataclass(value) or not callable(value):
        yield from ((f".{key}", item) for key, item in members.items())


def _as_array(numbers: list[Any]) -> Any:
    return sys.modules["numpy"].array(numbers) if all(type(number) is int for number in numbers) else None


def _has_one_item_per_sample(items: Any, batch_size: int | None, depth: int) -> bool:
    if hasattr(items, "_fields") or len({type(item) for item in items[:MOST_ITEMS]}) != 1:
        return False
    if not hasattr(items[0], "shape"):  # such as dictionaries, or pairs
        return len(items) > MOST_VIEWS or len(items) == batch_size or (depth > 0 and isinstance(items[0], dict))
    are_alike = len({(item.dtype, item.ndim) for item in items[:MOST_ITEMS]}) == 1
    are_batches = all(item.ndim and len(item) == len(items[0]) for item in items[:MOST_ITEMS])
    if not are_alike or (are_batches and len(items[0]) == batch_size != len(items)):  # they are views or targets
        return False
    return len(items) > MOST_VIEWS or (depth > 0 and len(items) <= (batch_size or 0))
