"""What the script's loaders were built from, kept so that changes can be tried after it has let go of them."""

from __future__ import annotations

import functools
import mmap
import weakref
from collections import deque
from typing import Any

import torch

from . import journal
from .mail import ROOM

MOST_HELD = 8
KEPT = ("dataset", "collate_fn", "worker_init_fn", "batch_size", "drop_last", "in_order")


class Parts:
    """Keeping the loader itself would keep its workers."""

    def __init__(self, key: Any, instance: int, loader: Any) -> None:
        self.key, self.instance = key, instance
        self.sampler, self.is_batched = loader._index_sampler, loader._auto_collation
        self.options = {name: getattr(loader, name) for name in KEPT if hasattr(loader, name)}
        self.is_iterable = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        self.onward: Any = None


living: weakref.WeakSet[Parts] = weakref.WeakSet()
_of_loaders: weakref.WeakKeyDictionary[Any, Parts] = weakref.WeakKeyDictionary()
_held: deque[Parts] = deque(maxlen=MOST_HELD)


def keep(key: Any, instance: int, loader: Any) -> Parts:
    """They live as long as the loader or its iterator. The latest of each line outlive both, if memory is plentiful."""
    living.add(parts := Parts(key, instance, loader))
    _of_loaders[loader] = parts
    others = [each for each in _held if each.key != key]
    _held.clear()
    with open("/proc/self/statm") as sizes:
        if int(sizes.read().split()[1]) * mmap.PAGESIZE < _room():
            _held.extend([*others, parts])
    return parts


@functools.lru_cache(maxsize=1)
def _room() -> int:
    with open(journal.path(ROOM)) as room:
        return int(room.read())
