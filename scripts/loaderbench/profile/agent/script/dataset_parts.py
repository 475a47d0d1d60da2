"""Looking into a Dataset: what it wraps, and which samples, names of classes and random transforms it holds."""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from itertools import islice
from typing import Any

import torch

from ..delivery.fingerprints import digest
from ..loop.loader_settings import length_or_none
from .source_code import RANDOM_STEP
from .user_code import MOST_WRAPPERS, attributes

CLASS_MAP_NAME = re.compile(r"class|label|categ|tag|species|cls|lbl|^le$|^encoder$", re.IGNORECASE)
MOST_CLASSES = 50_000
MOST_ITEMS = 32  # of a row, or of a list of transforms
MOST_DEPTH = 6


class Locator:
    """Follows an index through Subsets, ConcatDatasets and wrappers, to the Dataset that holds the sample."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._wrapped: dict[int, Any] = {}

    def locate(self, index: int) -> tuple[Any, int]:
        dataset = self._dataset
        for _ in range(MOST_WRAPPERS):
            if isinstance(dataset, torch.utils.data.Subset):
                index = int(dataset.indices[index])
                dataset = dataset.dataset
            elif isinstance(dataset, torch.utils.data.ConcatDataset):
                part = bisect_right(dataset.cumulative_sizes, index)
                index -= dataset.cumulative_sizes[part - 1] if part else 0
                dataset = dataset.datasets[part]
            elif self._subset_in(dataset) is not None:
                dataset = self._subset_in(dataset)
            else:
                break
        return dataset, index

    def _subset_in(self, wrapper: Any) -> Any:
        """Returns the Subset that a wrapper of the same length holds, as one that adds a transform does."""
        if id(wrapper) not in self._wrapped:
            subsets = [value for value in attributes(wrapper).values() if isinstance(value, torch.utils.data.Subset)]
            is_a_wrapper = len(subsets) == 1 and len(subsets[0]) == length_or_none(wrapper)
            self._wrapped[id(wrapper)] = subsets[0] if is_a_wrapper else None
        return self._wrapped[id(wrapper)]


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return isinstance(value, torch.Tensor) or (numpy is not None and isinstance(value, numpy.ndarray))


def of_name(name: Any) -> int:
    """Returns the fingerprint of a class's name."""
    return digest(str(name).encode("utf-8", "replace"))


def stored_rows(dataset: Any, index: int) -> dict[str, Any]:
    """Returns the item at this index of each list, array or table that is as long as the Dataset, by its name."""
    length = length_or_none(dataset)
    rows = {}
    for name, value in attributes(dataset).items():
        if type(value).__name__ in ("DataFrame", "Series") and len(value) == length:
            row = value.iloc[index]
            rows[name] = dict(row) if value.ndim == 2 else row
        elif (isinstance(value, (list, tuple)) or is_array(value)) and length_or_none(value) == length:
            rows[name] = value[index]
    return rows


def stored_input(dataset: Any, index: int) -> Any:
    """Returns the largest array that the Dataset holds for this index, or None."""
    arrays = []
    for row in stored_rows(dataset, index).values():
        parts = row if isinstance(row, tuple) else [row]
        arrays += [part for part in parts if is_array(part) and part.ndim]
    return max(arrays, key=lambda array: array.nbytes, default=None)


def tags_of(dataset: Any, index: int) -> dict[str, int]:
    """Returns fingerprints of the texts that the Dataset holds for this index. One may be its class's name."""
    tags = {}
    for name, row in stored_rows(dataset, index).items():
        if isinstance(row, str):
            tags[name] = of_name(row)
        elif isinstance(row, (dict, tuple, list)):
            cells = row.items() if isinstance(row, dict) else enumerate(row)
            for key, cell in islice(cells, MOST_ITEMS):
                if isinstance(cell, str):
                    tags[f"{name}[{key!r}]"] = of_name(cell)
    return tags


def class_maps(dataset: Any) -> dict[str, dict[int, Any]]:
    """Returns, for each attribute that numbers the classes, the number of each class."""
    members = attributes(dataset)
    if members.get("target_transform") is not None:  # which may number them anew
        return {}
    maps = {}
    for name, value in members.items():
        numbers = _numbers_by_class(value) if CLASS_MAP_NAME.search(name) else {}
        if numbers:
            maps[name] = {of_name(label): number for label, number in numbers.items()}
    return maps


def _numbers_by_class(value: Any) -> dict[Any, int]:
    if type(value).__name__ == "LabelEncoder":
        return {label: number for number, label in enumerate(attributes(value).get("classes_", ()))}
    if not isinstance(value, dict) or len(value) > MOST_CLASSES:
        return {}
    if all(isinstance(label, str) and type(number) is int for label, number in value.items()):
        is_a_numbering = sorted(value.values()) in (list(range(len(value))), list(range(1, len(value) + 1)))
        return value if is_a_numbering else {}  # it may hold each class's count
    return {}


def random_steps_in(value: Any, depth: int = 0) -> list[str]:
    """Returns the names of the random transforms among a Dataset's attributes."""
    if RANDOM_STEP.search(type(value).__name__):
        return [] if attributes(value).get("p") == 0 else [type(value).__name__]
    if depth == MOST_DEPTH or is_array(value):
        return []
    parts = value if isinstance(value, (list, tuple)) else attributes(value).values()
    names = []
    for part in islice(parts, MOST_ITEMS):
        if not isinstance(part, (type, type(sys))) and (callable(part) or isinstance(part, (list, tuple))):
            names += random_steps_in(part, depth + 1)
    return names
