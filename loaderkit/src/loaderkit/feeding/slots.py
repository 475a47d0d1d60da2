"""Shared memory in which DataLoader's workers hand arrays to the training process, and which they use again and again.

Through a pipe an array is copied several times. torch's shared memory costs a connection and new pages for each tensor.
A *slot* holds one array at a time. It is free again once the training process has dropped the array and all its views.
"""

import fcntl
import mmap
import os
import uuid
import weakref
from dataclasses import dataclass, field
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from loaderkit.dataloader.shared_file import MappedFile, SharedFile

FREE = 0
TAKEN = 1

_by_name: "weakref.WeakValueDictionary[str, Slots]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Plan:
    """How many slots there are, and how large each is."""

    workers: int
    per_worker: int
    slot_bytes: int
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def count(self) -> int:
        return self.workers * self.per_worker

    def start_of(self, slot: int) -> int:
        """Returns where a slot begins. Before the slots lies a byte for each, which is FREE or TAKEN."""
        return _in_whole_pages(self.count) + slot * _in_whole_pages(self.slot_bytes)


def _in_whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE


class Slots:
    """The slots of one loader's workers. Make them before the workers start. Only pages that were used take memory."""

    def __init__(self, plan: Plan, file: SharedFile) -> None:
        self._plan = plan
        self._file = file
        self._memory = np.asarray(MappedFile(file)).data
        self._process = os.getpid()

    @classmethod
    def create(cls, plan: Plan) -> "Slots | None":
        """Returns new slots, or None if the system refuses that much address space."""
        try:
            slots = cls(plan, SharedFile.create("loaderkit-slots", plan.start_of(plan.count)))
        except OSError:
            return None
        _by_name[plan.name] = slots
        return slots

    def __reduce__(self) -> tuple[Any, ...]:
        """Passes the slots on to a worker that is being spawned. Any other copy is None, and keeps no file open."""
        if get_spawning_popen() is None:
            return type(None), ()
        return Slots, (self._plan, self._file)

    def concatenate(self, parts: list[np.ndarray], dtype: type) -> "FilledSlot | None":
        """Writes the arrays end to end into a free slot of this worker. Returns None if there is none that fits."""
        size = sum(map(len, parts)) * np.dtype(dtype).itemsize
        slot = self._take() if 0 < size <= self._plan.slot_bytes else None
        if slot is None:
            return None
        values = self._array_in(slot, size, dtype)
        np.concatenate(parts, out=values)
        return FilledSlot(self._plan.name, slot, values)

    def _take(self) -> int | None:
        """Marks this worker's first free slot as taken, and returns it."""
        worker = get_worker_info()
        if worker is None or worker.id >= self._plan.workers:
            return None
        try:  # two passes over a loader may each have a worker of this number. The lock ends with its process.
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, worker.id)
        except OSError:
            return None
        first = worker.id * self._plan.per_worker
        for slot in range(first, first + self._plan.per_worker):
            if self._memory[slot] == FREE:
                self._memory[slot] = TAKEN
                return slot
        return None

    def _array_in(self, slot: int, size: int, dtype: type) -> np.ndarray:
        """Returns an array that its views keep alive, which a slice of a larger array would not be."""
        start = self._plan.start_of(slot)
        return np.frombuffer(self._memory[start : start + size], dtype)

    def receive(self, slot: int, size: int, dtype: type) -> np.ndarray:
        """Returns the array that a worker has written into the slot."""
        values = self._array_in(slot, size, dtype)
        weakref.finalize(values, self._give_back, slot).atexit = False
        return values

    def _give_back(self, slot: int) -> None:
        if os.getpid() == self._process:  # a fork has dropped only its own copy of the array
            self._memory[slot] = FREE


@dataclass(frozen=True)
class FilledSlot:
    """An array on its way from a worker. Unpickling it gives the array itself."""

    slots_name: str
    slot: int
    values: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.values.copy() if copy else self.values

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.slots_name, self.slot, self.values.nbytes, self.values.dtype.type)


def _receive(slots_name: str, slot: int, size: int, dtype: type) -> np.ndarray:
    return _by_name[slots_name].receive(slot, size, dtype)
