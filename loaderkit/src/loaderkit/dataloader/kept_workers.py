"""Keeping the workers from one short epoch to the next, where nobody could tell them from new ones.

torch starts new workers for each epoch, so that they see the Dataset as it is now. On a few hundred images that takes
a fifth of the epoch, or seconds if they are spawned. Workers are kept only if they run none of the user's code, and if
all that they read is unchanged. They are then seeded as new ones would be.
"""

import hashlib
import inspect
import pickle
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFile
from torch.utils.data import DataLoader

from loaderkit.dataloader import known_datasets
from loaderkit.dataloader.fetching import is_default_collation
from loaderkit.dataloader.image_work import ImageWork
from loaderkit.dataloader.iterators import WorkerIterator
from loaderkit.dataloader.lingering import Lingering
from loaderkit.media.image.fast.finding import unknown_steps

MOST_SAMPLES = 20_000  # with more, looking for changes takes longer than forking
LOADER_SETTINGS = ("num_workers", "prefetch_factor", "pin_memory", "timeout", "in_order", "device", "cache")
PLAIN_SEQUENCES = (list, tuple, range, np.ndarray, torch.Tensor)  # another type may give other items each time
# By a Dataset's reader, the attributes that a worker reads.
ATTRIBUTES_READ = {
    known_datasets.SUBSET: ("dataset", "indices"),
    known_datasets.CONCATENATION: ("datasets", "cumulative_sizes"),
    known_datasets.FOLDER: ("samples", "loader", "transform", "target_transform"),
}


def fingerprint(loader: DataLoader, work: ImageWork, start_method: str) -> bytes | None:
    """Returns a digest of all that the workers' batches depend on, or None if that isn't known."""
    if not work.reads_samples or not _may_keep_workers(loader):
        return None
    datasets = _state_of_datasets(loader.dataset)
    if datasets is None:
        return None
    settings = [getattr(loader, name, None) for name in LOADER_SETTINGS]
    try:
        pickled = pickle.dumps([datasets, settings, start_method, _state_of_process()])
    except Exception:  # the working folder is gone, or a label can't be pickled, for which any error may be raised
        return None
    return hashlib.blake2b(pickled).digest()


def _may_keep_workers(loader: DataLoader) -> bool:
    if loader.persistent_workers or loader.worker_init_fn is not None or not is_default_collation(loader.collate_fn):
        return False
    # Any other `__iter__` runs just before torch starts its workers, and so could still change the Dataset for them.
    start_sampling = getattr(type(loader.batch_sampler), "__iter__", None)
    return type(loader.batch_sampler) in PLAIN_SEQUENCES or inspect.isgeneratorfunction(start_sampling)


def _state_of_datasets(dataset: Any) -> list[Any] | None:
    """Returns all that a worker reads of the Dataset, or None if that is too much or may run the user's code."""
    state: list[Any] = []
    files = 0
    for part, _ in known_datasets.parts_of(dataset):
        reader = known_datasets.reader_of(part)
        if reader is None or not _is_plain(part, reader):
            return None
        if reader == known_datasets.SUBSET:
            state.append(part.indices)
        elif reader == known_datasets.CONCATENATION:
            state.append(part.cumulative_sizes)
        else:
            state += [part.samples, part.transform]
            files += len(part.samples)
    return state if max(files, len(dataset)) <= MOST_SAMPLES else None


def _is_plain(dataset: Any, reader: str) -> bool:
    """Returns whether a sample of this Dataset is read without any code of the user's, such as a property."""
    if reader not in ATTRIBUTES_READ:
        return False
    for name in ATTRIBUTES_READ[reader]:
        if name not in vars(dataset) or hasattr(type(dataset), name):
            return False
    if reader == known_datasets.SUBSET:
        return type(dataset.indices) in PLAIN_SEQUENCES
    if reader == known_datasets.CONCATENATION:
        return True
    if type(dataset.samples) not in PLAIN_SEQUENCES or not known_datasets.opens_with_pillow(dataset.loader):
        return False
    return dataset.target_transform is None and not unknown_steps(dataset.transform)


def _state_of_process() -> list[Any]:
    """Returns the global settings that decide how a forked worker opens a file, and how it sends a batch."""
    of_pillow = [ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS, list(Image.OPEN)]
    return [of_pillow, str(Path.cwd()), repr(warnings.filters), torch.multiprocessing.get_sharing_strategy()]


@dataclass
class Idle:
    """Workers that have finished an epoch. Dropping this stops them."""

    loader: weakref.ref[DataLoader]
    fingerprint: bytes
    iterator: WorkerIterator
    is_taken: bool = False

    def __del__(self) -> None:
        if not self.is_taken:  # the iterator itself may live on, as in the traceback of an error that was caught
            self.iterator._shutdown_workers()


_idle: Lingering[Idle] = Lingering()  # only one loader's, so that idle workers never add to another's memory


def keeper(loader: DataLoader, fingerprint: bytes) -> Callable[[WorkerIterator], None]:
    """Returns a function that keeps an iterator's workers for the loader's next epoch.

    It doesn't keep the loader alive. A subclass may hold its own iterator, and the two would then be left to the
    garbage collector, after which torch waits for each worker in vain.
    """
    reference = weakref.ref(loader, _stop_workers_of)

    def keep(iterator: WorkerIterator) -> None:
        if reference() is not None:
            _idle.keep(Idle(reference, fingerprint, iterator))

    return keep


def take(loader: DataLoader, fingerprint: bytes | None) -> WorkerIterator | None:
    """Returns the loader's idle workers, if they are still right for it. Any others are stopped."""
    idle = _idle.take()
    if idle is None or idle.loader() is not loader or idle.fingerprint != fingerprint:
        return None
    if not idle.iterator.has_all_workers:
        return None
    idle.is_taken = True
    return idle.iterator


def _stop_workers_of(deleted_loader: weakref.ref[DataLoader]) -> None:
    idle = _idle.peek()
    if idle is not None and idle.loader is deleted_loader:
        _idle.take()
