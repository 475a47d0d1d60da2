"""Timing each sample of a batch. Torch's fetcher goes through the batch's indices, and reads one sample for each."""

from __future__ import annotations

from array import array
from time import perf_counter
from typing import Any, Iterator

import torch

from ..script import user_code


class TimedIndices(list):
    """A batch's indices, which note when each is asked for."""

    def __init__(self, indices: list[Any]) -> None:
        super().__init__(indices)
        self.times = array("d")

    def __iter__(self) -> Iterator[Any]:
        note = self.times.append
        for index in super().__iter__():
            note(perf_counter())
            yield index
        note(perf_counter())


def reads_samples_one_by_one(dataset: Any) -> bool:
    """Returns whether no `__getitems__` gets the whole list of indices, other than that of torch's Subset."""
    subset_method = getattr(torch.utils.data.Subset, "__getitems__", None)
    for layer in user_code.unwrap(dataset, "dataset"):
        method = getattr(type(layer), "__getitems__", None)
        if method is None:
            return not hasattr(type(layer), "__getattr__")  # which may get the method from a Dataset that it wraps
        if method is not subset_method:
            return False
    return False
