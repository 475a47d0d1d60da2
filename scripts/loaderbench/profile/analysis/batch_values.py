"""The values of a loader's batches, as far as the agent's snapshots hold them.

A *field* is one part of a batch, such as its images. A *row* is a field's part for one sample.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from loaderbench.profile.agent.events.snapshot_events import FieldScan, FieldSnapshot, Snapshot, StoredArray


@dataclass(frozen=True)
class Field:
    """One field, over all snapshots of a loader. Other fields' rows at the same position are of the same sample."""

    name: str
    snapshots: list[FieldSnapshot]
    scans: Sequence[FieldScan] = ()  # these cover more batches

    @property
    def dtype(self) -> str:
        return self.snapshots[0].dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The first sample's shape, as the script has it."""
        first = self.snapshots[0]
        return first.shapes[0] if first.is_list else first.shapes[0][1:]

    @property
    def not_finite(self) -> int:
        return sum(scan.not_finite for scan in self.scans)

    @cached_property
    def label_counts(self) -> Counter[int]:
        """How often each whole number came, in a field of labels."""
        scanned = [_array(stored) for scan in self.scans for stored in scan.labels]
        labels = np.concatenate(scanned) if scanned else self.values
        return Counter(map(int, labels[np.isfinite(labels)].tolist()))

    @cached_property
    def rows_by_batch(self) -> list[list[np.ndarray]]:
        """The rows that were kept of each batch, thinned out by that snapshot's `stride`."""
        return [_rows_of(snapshot.rows) for snapshot in self.snapshots]

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return list(chain.from_iterable(self.rows_by_batch))

    @cached_property
    def values(self) -> np.ndarray:
        """All values that were kept, in one flat array."""
        stacks = [_array(stored).ravel() for snapshot in self.snapshots for stored in snapshot.rows]
        return np.concatenate(stacks) if stacks else np.empty(0)

    @cached_property
    def first_rows(self) -> list[np.ndarray]:
        """The first batch's first rows, in as much detail as was kept. `first_stride` says how much."""
        first = self.snapshots[0]
        return _rows_of(first.detailed_rows or first.rows)

    @property
    def first_stride(self) -> int:
        first = self.snapshots[0]
        return first.detailed_stride if first.detailed_rows else first.stride


def fields_in(snapshots: list[Snapshot]) -> list[Field]:
    """Returns the fields of these batches, in the first batch's order."""
    by_name = defaultdict(list)
    scans_by_name = defaultdict(list)
    for snapshot in snapshots:
        for field in map(FieldSnapshot._make, snapshot.fields):
            by_name[field.name].append(field)
        for scan in map(FieldScan._make, snapshot.scans):
            scans_by_name[scan.name].append(scan)
    return [Field(name, of_the_field, scans_by_name[name]) for name, of_the_field in by_name.items()]


def _array(stored: StoredArray) -> np.ndarray:
    dtype, shape, content = stored
    return np.frombuffer(content, dtype).reshape(shape)


def _rows_of(stacks: list[StoredArray]) -> list[np.ndarray]:
    return [np.asarray(row) for stored in stacks for row in _array(stored)]
