"""The events that hold a part of a batch's values."""

from __future__ import annotations

from typing import Any, NamedTuple, Tuple

StoredArray = Tuple[str, Tuple[int, ...], bytes]  # NumPy's code for its type, its shape, and its elements


class FieldSnapshot(NamedTuple):
    """One field of a batch. A *row* is the field's part for one sample, which is an item of its first axis."""

    name: str  # the subscripts that reach it, such as `[0]`, `['labels']` or `[1][*]['boxes']`
    dtype: str  # as the script has it
    shapes: list[tuple[int, ...]]  # the whole field's, or each row's if the batch has a list of them
    is_list: bool
    not_finite: int  # values, in the whole field
    # Stacks of rows. A large field keeps only its first rows, and every `stride`th value along their long axes.
    rows: list[StoredArray]
    stride: int
    detailed_rows: list[StoredArray]  # a few, with a finer stride; only a loader's first snapshots have them
    detailed_stride: int


class Snapshot(NamedTuple):
    epoch: int
    batch: int  # its position in the epoch
    fields: list[Any]  # each is a FieldSnapshot as a plain tuple
