"""A table of byte strings in shared memory, which only grows.

Under shuffling every sample is as likely as any other to come next, so evicting one for another would gain nothing.

The file starts with three counters. Then comes a hash table of offsets, and then the entries. An entry is its key's
digest, its length and its content. A writer holds a lock, and writes an entry before its offset, so readers need none.
"""

import fcntl
import hashlib
import mmap
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loaderkit.dataloader.shared_file import SharedFile

END = 0  # the counter that has the offset of the first unused byte
ENTRIES = 1  # how many entries there are
SLOTS = 2  # the number of offsets in the hash table
TABLE = 3  # the table's start, in the same 64-bit words
WORD_BYTES = 8

ENTRY_HEAD = struct.Struct("16sQ")
ALIGNMENT = 64
SLOTS_PER_SAMPLE = 16  # the table stays at most half full, so this allows eight entries for a sample
FEWEST_SLOTS = 65_536
BYTES_PER_SLOT = 256  # so the table takes at most a 32nd of the cache


_thread_locks: dict[int, threading.Lock] = {}  # by process, as a fork may inherit one that is held


def create_file(size: int, samples: int | None) -> SharedFile:
    """Returns the file of an empty cache that takes at most `size` bytes, for a Dataset with so many samples."""
    most_slots = size // BYTES_PER_SLOT
    wanted_slots = SLOTS_PER_SAMPLE * samples if samples else most_slots // SLOTS_PER_SAMPLE
    slots = min(max(wanted_slots, FEWEST_SLOTS), most_slots)
    file = SharedFile.create("loaderkit-cache", size)
    end = WORD_BYTES * (TABLE + slots)
    os.pwrite(file.descriptor, struct.pack("3Q", end, 0, slots), 0)
    return file


class Cache:
    def __init__(self, file: SharedFile) -> None:
        self.file = file
        self._memory = memoryview(mmap.mmap(file.descriptor, 0))
        self.size = len(self._memory)
        [self._slots] = struct.unpack_from("Q", self._memory, WORD_BYTES * SLOTS)
        self._words = self._memory[: WORD_BYTES * (TABLE + self._slots)].cast("Q")

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.file,)

    @property
    def used_bytes(self) -> int:
        return self._words[END] if self._words[ENTRIES] else 0

    def has_room(self, size: int) -> bool:
        fits = self._words[END] + ALIGNMENT + ENTRY_HEAD.size + size <= self.size
        return fits and 2 * (self._words[ENTRIES] + 1) <= self._slots

    def get(self, key: bytes) -> memoryview | None:
        """Returns the key's content, read-only, or None."""
        _, offset = self._find(_digest(key))
        if not offset:
            return None
        _, length = ENTRY_HEAD.unpack_from(self._memory, offset)
        start = offset + ENTRY_HEAD.size
        return self._memory[start : start + length].toreadonly()

    def put(self, key: bytes, *parts: bytes | memoryview) -> None:
        """Stores the joined parts, unless the key is there already or they don't fit."""
        digest = _digest(key)
        length = sum(memoryview(part).nbytes for part in parts)
        with self._locked():
            _, earlier_offset = self._find(digest)
            if earlier_offset or not self.has_room(length):
                return
            padding = -self._words[END] % ALIGNMENT
            offset = self._words[END] + padding
            self._words[END] = offset + ENTRY_HEAD.size + length
            self._words[ENTRIES] += 1
        # Without the lock, so that workers copy at the same time. This is faster than writing to the mapped pages.
        written = os.pwritev(self.file.descriptor, [ENTRY_HEAD.pack(digest, length), *parts], offset)
        if written == ENTRY_HEAD.size + length:
            with self._locked():
                word, _ = self._find(digest)
                self._words[word] = offset

    def _find(self, digest: bytes) -> tuple[int, int]:
        """Returns the word that has this key's offset, and that offset; or else the empty word where it belongs, and 0.

        A reader must not read the word again, as another key may have taken it meanwhile.
        """
        slot = int.from_bytes(digest[:8], "little") % self._slots
        while True:
            offset = self._words[TABLE + slot]
            if not offset or self._memory[offset : offset + len(digest)] == digest:
                return TABLE + slot, offset
            slot = (slot + 1) % self._slots

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps other threads and processes out. The kernel releases the file's lock if its process is killed."""
        with _thread_locks.setdefault(os.getpid(), threading.Lock()):
            fcntl.lockf(self.file.descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self.file.descriptor, fcntl.LOCK_UN)


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=16).digest()
