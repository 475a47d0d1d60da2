"""Looking at the values of the batches, as the loop gets them. `loaderbench profile` works out the rest.

A *scan* is a quick look for labels and for values that aren't finite, which most batches get. A *snapshot* also copies
a part of each field, and only some batches get one.
"""

from __future__ import annotations

import math
import sys
from collections import Counter
from time import monotonic, thread_time
from typing import Any

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.snapshot_events import FieldScan, FieldSnapshot, LossSeen, Snapshot, StoredArray
from ..loop import gpu_idle
from ..text import text_batches
from . import batch_fields
from .batch_fields import BatchField, as_numpy, is_viewable

ALLOWED_OVERHEAD = 0.001  # the share of the time for a loader's snapshots, and the same again for its scans
FREE_SNAPSHOTS_S = 0.015  # how long they may take on top of that
FREE_SCANS_S = 0.01
FIRST_SNAPSHOTS = 2  # of a loader, which are taken whatever they cost
MOST_FIRST_SNAPSHOTS = 16
MOST_BYTES = 64_000_000  # for a loader
MOST_LOADERS_OF_A_SITE = 8  # further ones share an allowance, as a script may build one for each video or client
SMALL_FIELD = 65_536  # elements; such a field is kept and scanned whole
MOST_ROWS = 32
MOST_DETAILED_ROWS = 8
MOST_LABELS = 4096  # in a batch
LONGEST_SHORT_AXIS = 16  # such as that of the channels, which is never thinned out
# How many positions along its long axes a row keeps.
MOST_POSITIONS = 32 * 32
MOST_POSITIONS_WITH_MASKS = 64 * 64
MOST_DETAILED_POSITIONS = 320 * 320
MOST_TOKENS = 32_768
MOST_FEATURES = 4096
# How many values of a large field are searched for NaN. They are spread evenly, so a sample that is all NaN is found.
VALUES_IN_A_SCAN = 1024
VALUES_IN_A_SNAPSHOT = 2_000_000
LOSSES_AFTER_NAN = 3  # that are looked at; more than one, as a library may read ahead
MOST_LOSSES = 30  # in all, as each waits for the GPU

losses_to_see = 0
_suspect_epoch = 0  # of the latest batch with NaN
_losses_seen = 0
_by_loader: dict[Any, Snapshots] = {}
_loaders_by_site: Counter[Any] = Counter()


def of_loader(site: Any, contents: Any, batch_size: int | None, is_free: bool = False) -> Snapshots:
    """Returns the snapshots of the site's loaders with these contents. `is_free` says that time doesn't matter."""
    key = (site, contents, batch_size)
    if key not in _by_loader and _loaders_by_site[site] >= MOST_LOADERS_OF_A_SITE and not is_free:
        key = (site, None, batch_size)
    if key not in _by_loader:
        _loaders_by_site[site] += 1
        _by_loader[key] = Snapshots(batch_size, is_free)
    return _by_loader[key]


class Allowance:
    """The CPU time that one kind of work may take."""

    def __init__(self, free_s: float) -> None:
        self.due = monotonic() - free_s / ALLOWED_OVERHEAD  # the time from which the work may be done again

    def spend(self, seconds: float) -> None:
        self.due += seconds / ALLOWED_OVERHEAD


class Snapshots:
    """Takes scans and snapshots of as many of a loader's batches as it can afford."""

    def __init__(self, batch_size: int | None, is_free: bool) -> None:
        self.due = 0.0 if "numpy" in sys.modules else math.inf  # the time from which the next may be taken
        self._batch_size = batch_size
        self._is_free = is_free
        self._for_scans = Allowance(FREE_SCANS_S)
        self._for_snapshots = Allowance(FREE_SNAPSHOTS_S)
        self._fewest = FIRST_SNAPSHOTS
        if batch_size:  # small batches take more, so that the checks have enough samples
            self._fewest = min(max(FIRST_SNAPSHOTS, MOST_ROWS // batch_size), MOST_FIRST_SNAPSHOTS)
        self._count = 0
        self._bytes = 0

    @never_raises
    def take(self, batch: Any, epoch: int, position: int) -> None:
        global losses_to_see, _suspect_epoch
        began = thread_time()
        self.due = math.inf  # it stays so if this fails
        copies = monotonic() > self._snapshot_due()
        fields = batch_fields.fields_of(batch, self._batch_size)
        scans = [_scan(field, is_thorough=copies or self._is_free) for field in fields]
        snapshots = self._copy(fields) if copies else []
        event_log.write(Snapshot(epoch, position, snapshots, [tuple(scan) for scan in scans if scan]))
        if any(scan and scan.not_finite for scan in scans):
            losses_to_see = LOSSES_AFTER_NAN if _losses_seen < MOST_LOSSES else 0
            _suspect_epoch = epoch
        elif epoch != _suspect_epoch:  # the loop has gone on to another epoch or loader
            losses_to_see = 0
        allowance = self._for_snapshots if copies else self._for_scans
        allowance.spend(thread_time() - began)
        if copies and self._count <= FIRST_SNAPSHOTS:
            text_batches.note(fields, epoch, self._count == 1)
        self.due = 0.0 if self._is_free else min(self._for_scans.due, self._snapshot_due())

    def _snapshot_due(self) -> float:
        if self._bytes > MOST_BYTES:
            return math.inf
        if self._is_free or self._count < self._fewest:
            return 0.0
        return self._for_snapshots.due

    def _copy(self, fields: list[BatchField]) -> list[Any]:
        may_have_masks = sum(len(_long_axes(field.row_shape)) >= 2 for field in fields) >= 2
        most_positions = MOST_POSITIONS_WITH_MASKS if may_have_masks else MOST_POSITIONS
        snapshots = []
        for field in fields:
            snapshot = _snapshot_of(field, most_positions, is_detailed=self._count == 0)
            self._bytes += sum(len(content) for _, _, content in snapshot.rows)
            snapshots.append(tuple(snapshot))
        self._count += 1
        return snapshots


@never_raises
def note_loss(tensors: Any) -> None:
    """Records whether a loss after a batch with NaN is finite, which shows whether the script deals with the NaN."""
    global losses_to_see, _losses_seen
    losses_to_see -= 1
    _losses_seen += 1
    loss = tensors[0] if isinstance(tensors, (list, tuple)) else tensors
    if isinstance(loss, torch.Tensor) and loss.numel() == 1 and not gpu_idle.is_capturing():
        event_log.write(LossSeen(_suspect_epoch, is_finite=math.isfinite(loss.detach().item())))


def _scan(field: BatchField, is_thorough: bool) -> FieldScan | None:
    """Returns the field's scan. If its values must be converted or come from a GPU, only a thorough scan has one."""
    if not is_thorough and not is_viewable(field.arrays[0]):
        return None
    size = field.size
    labels = []
    if 0 < size <= MOST_LABELS and (field.row_shape in ((), (1,)) or (field.is_list and len(field.row_shape) == 1)):
        flat = sys.modules["numpy"].concatenate([as_numpy(array).ravel() for array in field.arrays])
        labels.append(_stored(flat))
    scan = FieldScan(field.name, labels, is_whole=True)
    if not field.is_float:
        return scan
    most_values = VALUES_IN_A_SNAPSHOT if is_thorough and is_viewable(field.arrays[0]) else VALUES_IN_A_SCAN
    is_whole = size <= max(most_values, SMALL_FIELD)
    for stack in field.stacks():
        part = stack if is_whole else _spread_out(stack, most_values // len(field.arrays))
        scan = _with_not_finite(scan, as_numpy(part))
    return scan if is_whole else scan._replace(is_whole=False)


def _spread_out(stack: Any, most_values: int) -> Any:
    """Returns some values of each row, as a view."""
    row_shape = stack.shape[1:]
    long_axes = _long_axes(row_shape)
    if not long_axes:
        return stack[: max(SMALL_FIELD // max(math.prod(row_shape), 1), 1)]
    excess = math.prod(stack.shape) / max(most_values, 1)
    if len(long_axes) >= 2 and most_values > SMALL_FIELD:  # whole lines are much quicker to read
        return stack[..., :: math.ceil(excess) or 1, :]
    return _thinned(stack, max(math.ceil(excess ** (1 / len(long_axes))), 1))


def _with_not_finite(scan: FieldScan, stack: Any) -> FieldScan:
    """Returns the scan with the stack's values that aren't finite added to its counts."""
    numpy = sys.modules["numpy"]
    is_finite = numpy.isfinite(stack)
    count = stack.size - int(numpy.count_nonzero(is_finite))
    if not count:
        return scan
    is_lost = ~is_finite.reshape(len(stack), -1).any(axis=1)
    return scan._replace(
        not_finite=scan.not_finite + count,
        minus_infinite=scan.minus_infinite + int(numpy.count_nonzero(stack == -math.inf)),
        lost_rows=scan.lost_rows + int(is_lost.sum()),
    )


def _snapshot_of(field: BatchField, most_positions: int, is_detailed: bool) -> FieldSnapshot:
    is_small = field.size <= SMALL_FIELD
    stride = 1 if is_small else _stride(field, most_positions)
    detailed_stride = 1 if is_small else _stride(field, MOST_DETAILED_POSITIONS)
    detailed_stacks = field.stacks(MOST_DETAILED_ROWS) if is_detailed and stride > 1 else []
    stacks = field.stacks(None if is_small else MOST_ROWS)
    return FieldSnapshot(
        name=field.name,
        dtype=field.dtype,
        shapes=[tuple(array.shape) for array in field.arrays],
        is_list=field.is_list,
        rows=[_stored(_thinned(stack, stride)) for stack in stacks],
        stride=stride,
        detailed_rows=[_stored(_thinned(stack, detailed_stride)) for stack in detailed_stacks],
        detailed_stride=detailed_stride,
    )


def _long_axes(row_shape: tuple[int, ...]) -> list[int]:
    return [length for length in row_shape if length > LONGEST_SHORT_AXIS]


def _stride(field: BatchField, most_positions: int) -> int:
    long_axes = _long_axes(field.row_shape)
    if not long_axes:
        return 1
    if len(long_axes) == 1:
        most_positions = max(most_positions, MOST_FEATURES if field.is_float else MOST_TOKENS)
    return math.ceil((math.prod(long_axes) / most_positions) ** (1 / len(long_axes)))


def _thinned(stack: Any, stride: int) -> Any:
    """Returns a view with every `stride`th value along the rows' long axes."""
    steps = [stride if length > LONGEST_SHORT_AXIS else 1 for length in stack.shape[1:]]
    return stack[(slice(None), *(slice(None, None, step) for step in steps))]


def _stored(array: Any) -> StoredArray:
    values = as_numpy(array)
    if not values.flags.c_contiguous:  # `copy` is quicker than `tobytes` at gathering scattered values
        values = values.copy()
    return values.dtype.str, values.shape, values.tobytes()
