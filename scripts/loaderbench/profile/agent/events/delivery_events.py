"""The events for the checks of what a loader delivers. `instance` identifies a loader object, as in `EpochStart`."""

from __future__ import annotations

from typing import NamedTuple


class Extent(NamedTuple):
    """How many samples the loader's parts were made for."""

    instance: int
    dataset_length: int | None
    sampler_size: int | None  # the length of the Dataset or of the weights that torch's sampler was given
    replicas: int | None  # the number of parts into which a DistributedSampler splits the Dataset
    has_other_launcher: bool  # such as Horovod or MPI, whose ranks torch doesn't know of
    stored_name: str | None  # the attribute in which `__getitem__` looks up its index
    stored_count: int | None  # that attribute's length
    is_unwrapped: bool  # the loader reads that Dataset itself, and not a Subset of it
    stores_samples: bool  # its items are more than labels


class InheritedFileRead(NamedTuple):
    """A worker's batch has moved the position of a file, which the worker shares with the loop's process."""

    fetcher: int
    name: str
    holder: str | None  # the Dataset's reference to the file, such as `dataset.archive.fp`
    place: str | None  # where the user's code sets that
    has_lock: bool  # the Dataset has a lock that works across processes


class DatasetChanged(NamedTuple):
    """The script has changed something that the loader's running workers read from their own copies."""

    instance: int
    name: str  # such as `dataset.transform`
    place: str | None  # the line that will change it, if the change is still to come
    is_within_epoch: bool


class Cycled(NamedTuple):
    """`itertools.cycle` holds the epoch's iterator."""

    epoch: int


class BatchesKept(NamedTuple):
    """One of the epoch's early batches was still in memory at the epoch's end."""

    epoch: int
