"""Keeping what the script's loaders were built from, so that other settings can be tried after it has dropped them."""

from __future__ import annotations

import functools
import mmap
import weakref
from collections import deque
from typing import Any

import torch

from .. import event_log
from ..loop import loaderkit_loader
from ..protocol import MEMORY_LIMIT

MOST_HELD = 8  # loaders whose parts are kept after the script has dropped them
KEPT_OPTIONS = ("dataset", "collate_fn", "worker_init_fn", "batch_size", "drop_last", "in_order")


class LoaderParts:
    """The arguments of a loader. Keeping the loader itself would keep its workers alive."""

    def __init__(self, origin: Any, instance: int, loader: Any) -> None:
        self.origin = origin  # equal for loaders that the same lines built for the same use
        self.instance = instance
        self.sampler = loader._index_sampler
        self.is_batched = loader._auto_collation
        self.options = {name: getattr(loader, name) for name in KEPT_OPTIONS if hasattr(loader, name)}
        self.is_iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        self.loaderkit_class = loaderkit_loader.loader_class_of(loader)  # this and the next three may be None
        self.device = loaderkit_loader.device_of(loader)
        self.cache = loaderkit_loader.cache_of(loader)
        self.worker_context = loaderkit_loader.worker_context_of(loader)
        # These are shared by all trials of this loader.
        self.continuing_sampler: Any = None
        self.cached_indices: list[Any] | None = None  # of the batches that `trial_cache` is filled with
        self.trial_cache: Any = None
        self.compared_indices: list[Any] | None = None
        self.original_batches: Any = None  # what the script's own setting makes of `compared_indices`


alive: weakref.WeakSet[LoaderParts] = weakref.WeakSet()
_by_loader: weakref.WeakKeyDictionary[Any, LoaderParts] = weakref.WeakKeyDictionary()
_held: deque[LoaderParts] = deque(maxlen=MOST_HELD)


def keep(origin: Any, instance: int, loader: Any) -> LoaderParts:
    """Keeps a loader's parts for as long as the loader lives, or the caller holds the result.

    The latest parts of each origin are kept beyond that, while this process is below its memory limit.
    """
    parts = LoaderParts(origin, instance, loader)
    alive.add(parts)
    _by_loader[loader] = parts
    others = [held for held in _held if held.origin != origin]
    _held.clear()
    if _resident_bytes() < _memory_limit():
        _held.extend([*others, parts])
    return parts


def _resident_bytes() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * mmap.PAGESIZE


@functools.lru_cache(maxsize=1)
def _memory_limit() -> int:
    with open(event_log.path(MEMORY_LIMIT)) as file:
        return int(file.read())
