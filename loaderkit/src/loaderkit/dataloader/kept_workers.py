"""Keeping the workers from one short epoch to the next, where nobody could tell them from new ones.

torch starts new workers for each epoch, so that they see the Dataset as it is now. On a few hundred images that takes
a fifth of the epoch, or seconds if they are spawned. Workers are kept only if they run none of the user's code, and if
all that they read is unchanged. They are then seeded as new ones would be.
"""

import hashlib
import os
import pickle
import weakref
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageFile
from torch.utils.data import DataLoader, default_collate

from loaderkit.dataloader import known_datasets
from loaderkit.dataloader.image_work import ImageWork
from loaderkit.dataloader.iterators import WorkerIterator
from loaderkit.dataloader.lingering import Lingering
from loaderkit.media.image.fast.finding import unknown_steps

MOST_SAMPLES = 20_000  # with more, looking for changes takes longer than forking
LOADER_SETTINGS = ("num_workers", "prefetch_factor", "pin_memory", "timeout", "in_order", "device", "cache")


def fingerprint(loader: DataLoader, work: ImageWork, start_method: str) -> bytes | None:
    """Returns a digest of all that the workers' batches depend on, or None if that isn't known."""
    runs_users_code = loader.worker_init_fn is not None or loader.collate_fn is not default_collate
    if loader.persistent_workers or runs_users_code or not work.reads_samples:
        return None
    state: list[Any] = [getattr(loader, name, None) for name in LOADER_SETTINGS]
    state += [start_method, os.getcwd(), ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS]  # noqa: PTH109
    samples = 0
    for part, _ in known_datasets.parts_of(loader.dataset):
        reader = known_datasets.reader_of(part)
        if reader == known_datasets.SUBSET:
            state.append(part.indices)
        elif reader == known_datasets.CONCATENATION:
            state.append(part.cumulative_sizes)
        elif reader == known_datasets.FOLDER and _runs_only_known_steps(part):
            state += [part.samples, part.transform]
            samples += len(part.samples)
        else:
            return None
    if max(samples, len(loader.dataset)) > MOST_SAMPLES:  # type: ignore[arg-type]
        return None
    try:
        return hashlib.blake2b(pickle.dumps(state)).digest()
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def _runs_only_known_steps(folder: Any) -> bool:
    # Another type than a list might give other samples each time that it is asked.
    is_usual = type(folder.samples) is list and known_datasets.opens_with_pillow(folder.loader)
    return is_usual and folder.target_transform is None and not unknown_steps(folder.transform)


@dataclass
class Idle:
    """Workers that have finished an epoch. Dropping this stops them."""

    loader: weakref.ref[DataLoader]
    fingerprint: bytes
    iterator: WorkerIterator


_idle: Lingering[Idle] = Lingering()  # only one loader's, so that idle workers never add to another's memory


def keep(loader: DataLoader, fingerprint: bytes, iterator: WorkerIterator) -> None:
    _idle.keep(Idle(weakref.ref(loader, _stop_workers_of), fingerprint, iterator))


def take(loader: DataLoader, fingerprint: bytes | None) -> WorkerIterator | None:
    """Returns the loader's idle workers, if they are still right for it. Any others are stopped."""
    idle = _idle.take()
    if idle is not None and idle.loader() is loader and idle.fingerprint == fingerprint:
        return idle.iterator
    return None


def _stop_workers_of(deleted_loader: weakref.ref[DataLoader]) -> None:
    idle = _idle.peek()
    if idle is not None and idle.loader is deleted_loader:
        _idle.take()
