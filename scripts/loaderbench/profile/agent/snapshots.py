"""Copying a part of some batches' values, as the loop gets them. `loaderbench profile` works out the rest."""

from __future__ import annotations

import math
import sys
from time import monotonic
from typing import Any

import torch

from . import batch_fields, event_log
from .batch_fields import BatchField
from .event_log import never_raises
from .snapshot_events import FieldSnapshot, Snapshot, StoredArray

ALLOWED_OVERHEAD = 0.002  # the share of the time that a loader's snapshots may take
FREE_S = 0.03  # and how long they may take on top of that
FIRST_SNAPSHOTS = 2  # of a loader, which are taken whatever they cost
MOST_BYTES = 64_000_000  # for a loader
SMALL_FIELD = 65_536  # elements; such a field is kept whole
MOST_ROWS = 32
MOST_DETAILED_ROWS = 8
LONGEST_SHORT_AXIS = 16  # such as that of the channels, which is never thinned out
# How many positions along its long axes a row keeps.
MOST_POSITIONS = 1024
MOST_DETAILED_POSITIONS = 320 * 320
MOST_TOKENS = 32_768
MOST_FEATURES = 4096

_by_loader: dict[Any, Snapshots] = {}


def of_loader(key: Any, batch_size: int | None, is_free: bool = False) -> Snapshots:
    """Returns the snapshots of the loaders with this key. `is_free` says that their time doesn't matter."""
    if key not in _by_loader:
        _by_loader[key] = Snapshots(batch_size, is_free)
    return _by_loader[key]


class Snapshots:
    """Takes snapshots of as many of a loader's batches as it can afford."""

    def __init__(self, batch_size: int | None, is_free: bool) -> None:
        self.due = 0.0 if "numpy" in sys.modules else math.inf  # the time from which the next may be taken
        self._batch_size = batch_size
        self._is_free = is_free
        self._began = monotonic()
        self._count = 0
        self._spent_s = 0.0
        self._bytes = 0

    @never_raises
    def take(self, batch: Any, epoch: int, position: int) -> None:
        began = monotonic()
        self.due = math.inf  # it stays so if this fails
        fields = []
        for field in batch_fields.fields_of(batch, self._batch_size):
            snapshot = _snapshot_of(field, is_detailed=self._count == 0)
            self._bytes += sum(len(row[-1]) for row in snapshot.rows)
            fields.append(tuple(snapshot))
        event_log.write(Snapshot(epoch, position, fields))
        self._count += 1
        self._spent_s += monotonic() - began
        if self._bytes < MOST_BYTES:
            is_free = self._is_free or self._count < FIRST_SNAPSHOTS
            self.due = 0.0 if is_free else self._began + (self._spent_s - FREE_S) / ALLOWED_OVERHEAD


def _snapshot_of(field: BatchField, is_detailed: bool) -> FieldSnapshot:
    arrays = [_as_numpy(array) for array in field.arrays]
    numpy = sys.modules["numpy"]
    rows = arrays if field.is_list else numpy.atleast_1d(arrays[0])
    is_small = sum(array.size for array in arrays) <= SMALL_FIELD
    stride = 1 if is_small else _stride(rows[0], MOST_POSITIONS)
    detailed_stride = 1 if is_small else _stride(rows[0], MOST_DETAILED_POSITIONS)
    detailed_rows = rows[:MOST_DETAILED_ROWS] if is_detailed and stride > 1 else []
    return FieldSnapshot(
        name=field.name,
        dtype=str(field.arrays[0].dtype).replace("torch.", ""),
        shapes=[tuple(array.shape) for array in arrays],
        is_list=field.is_list,
        not_finite=sum(map(_count_not_finite, arrays)),
        rows=_stored(rows if is_small else rows[:MOST_ROWS], stride),
        stride=stride,
        detailed_rows=_stored(detailed_rows, detailed_stride),
        detailed_stride=detailed_stride,
    )


def _as_numpy(array: Any) -> Any:
    """Returns a view if it can. NumPy then does the work, as torch would wake its threads for it."""
    if not isinstance(array, torch.Tensor):
        return array
    tensor = array.as_subclass(torch.Tensor).detach().cpu()
    if tensor.is_complex():
        tensor = tensor.abs()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()
    if tensor.dtype is torch.bool:
        tensor = tensor.view(torch.uint8)
    return sys.modules["numpy"].from_dlpack(tensor)  # `.numpy()` would keep the tensor from ever being resized


def _count_not_finite(array: Any) -> int:
    if array.dtype.kind != "f":
        return 0
    return int(array.size - sys.modules["numpy"].count_nonzero(sys.modules["numpy"].isfinite(array)))


def _stride(row: Any, most_positions: int) -> int:
    long_axes = [length for length in row.shape if length > LONGEST_SHORT_AXIS]
    if len(long_axes) == 1:
        most_positions = max(most_positions, MOST_FEATURES if row.dtype.kind == "f" else MOST_TOKENS)
    return math.ceil((math.prod(long_axes) / most_positions) ** (1 / len(long_axes))) if long_axes else 1


def _stored(rows: Any, stride: int) -> list[StoredArray]:
    """Returns the rows, thinned out. Those of one array stay one array, which has an extra first axis."""
    if not isinstance(rows, list):
        return [_thinned(rows, stride)]
    return [_thinned(row[None], stride) for row in rows]


def _thinned(array: Any, stride: int) -> StoredArray:
    steps = [stride if length > LONGEST_SHORT_AXIS else 1 for length in array.shape[1:]]
    part = array[(slice(None), *(slice(None, None, step) for step in steps))]
    return part.dtype.str, part.shape, part.tobytes()
