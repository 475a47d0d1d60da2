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
    # Stacks of rows. A large field keeps only its first rows, and every `stride`th value along their long axes.
    rows: list[StoredArray]
    stride: int
    detailed_rows: list[StoredArray]  # a few, with a finer stride; only a loader's first snapshots have them
    detailed_stride: int


class FieldScan(NamedTuple):
    """What a quick look at one field of a batch has found."""

    name: str
    labels: list[StoredArray]  # all of its values, if they may be labels
    is_whole: bool  # otherwise only some values of each row were searched
    not_finite: int = 0
    minus_infinite: int = 0  # of those
    lost_rows: int = 0  # in which no value is finite


class LossSeen(NamedTuple):
    """A backward pass came soon after a batch with values that aren't finite."""

    epoch: int  # of that batch
    is_finite: bool


class NanOrigin(NamedTuple):
    """Where a sample's values first weren't finite: at a line of the user's code, or else in a step of a Compose."""

    instance: int  # of the loader
    sample: int
    place: str
    step: str


class SeparateDraws(NamedTuple):
    """An image, and then one of one channel, went through a step that moves pixels at random."""

    at: float
    place: str  # of the second call
    step: str
    are_alike: bool  # both calls began with the same state of the generator


class Snapshot(NamedTuple):
    epoch: int
    batch: int  # its position in the epoch
    fields: list[Any]  # each is a FieldSnapshot as a plain tuple; there are none if the batch was only scanned
    scans: list[Any]  # each is a FieldScan as a plain tuple
