"""Finding the open files that forked workers read with one position between them, and so read each other's records.

A file that is mapped, or read with `pread` as HDF5 does, never moves its position.
"""

from __future__ import annotations

import fcntl
import io
import os
import stat
from contextlib import suppress
from typing import Any, NamedTuple

from .. import event_log
from ..event_log import never_raises
from ..events.delivery_events import InheritedFileRead
from . import random_generators
from .random_generators import Reference

TRIES = 3  # to find a position equal in two processes, while other workers keep moving it
FILE_TYPES = (io.FileIO, io.BufferedReader, io.BufferedRandom, io.TextIOWrapper)


class OpenFile(NamedTuple):
    inode: int
    size: int  # a file that grows is being written
    position: int


_before_fork: dict[int, OpenFile] = {}  # by descriptor; the workers inherit it


@never_raises
def note_before_fork(is_wanted: bool) -> None:
    """Notes the files that are open for reading, for the workers that are about to start."""
    _before_fork.clear()
    for descriptor in map(int, os.listdir("/proc/self/fd") if is_wanted else ()):
        file = _readable_file(descriptor)
        if file:
            _before_fork[descriptor] = file


@never_raises
def record_reads(fetcher: int, dataset: Any) -> None:
    """Runs in a worker after a batch, and records the inherited files whose shared position has moved."""
    moved = [descriptor for descriptor, file in _before_fork.items() if _has_moved(descriptor, file)]
    if not moved:
        return
    references = list(random_generators.reachable(dataset))
    has_lock = any(type(found.value).__module__ == "multiprocessing.synchronize" for found in references)
    for descriptor in moved:
        holder = next((found for found in references if _holds(found, descriptor)), None)
        event = InheritedFileRead(
            fetcher=fetcher,
            name=os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")),
            holder=holder.name if holder else None,
            place=holder.nearest_place() if holder else None,
            has_lock=has_lock,
        )
        event_log.write(event)
        del _before_fork[descriptor]


def _readable_file(descriptor: int) -> OpenFile | None:
    with suppress(OSError):
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and not fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_APPEND):
            return OpenFile(status.st_ino, status.st_size, os.lseek(descriptor, 0, os.SEEK_CUR))
    return None


def _has_moved(descriptor: int, before: OpenFile) -> bool:
    """Returns whether the position has moved in the parent too. The worker may have opened the file again."""
    for _ in range(TRIES):
        now = _readable_file(descriptor)
        if not now or now == before or now.inode != before.inode or now.size != before.size:
            return False
        if now.position == _position_in_parent(descriptor):
            return True
    return False


def _position_in_parent(descriptor: int) -> int | None:
    with suppress(OSError), open(f"/proc/{os.getppid()}/fdinfo/{descriptor}", "rb", buffering=0) as information:
        return int(information.read(64).split()[1])
    return None


def _holds(reference: Reference, descriptor: int) -> bool:
    if issubclass(type(reference.value), FILE_TYPES):
        with suppress(OSError, ValueError):  # it may be closed, or in memory
            return reference.value.fileno() == descriptor
    return False
