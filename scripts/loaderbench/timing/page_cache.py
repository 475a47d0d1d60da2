"""Bringing a store into the page cache, and getting it out again without root."""

import ctypes
import json
import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from loaderbench.host.hardware import available_memory
from loaderbench.runner.heartbeat import beat
from loaderkit.dataset.manifest import EXTENTS

FITS = 0.8  # the largest share of the memory that can be counted on for data
COLD_ENOUGH = 0.02  # the share of a store's pages that may stay cached in a cold run
READ_BYTES = 1 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def warm(store: Path) -> bool:
    """Reads the store once, so that no repeat finds it colder than another. Returns whether it fits in memory."""
    if sum(length for _, length in _files(store)) > FITS * available_memory():
        return False
    block = bytearray(READ_BYTES)
    for path, length in _files(store):
        with path.open("rb", buffering=0) as file:
            while file.tell() < length and file.readinto(block):
                pass
    return True


def evict(store: Path) -> float:
    """Drops the store's files from the page cache. Returns the share of their pages that is still there."""
    _release_mappings(store)
    pages = 0
    cached_pages = 0
    for path, _ in _files(store):
        beat()
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            flags = _residency(file.fileno())
        pages += len(flags)
        cached_pages += len(flags) - flags.count(0)
    return cached_pages / max(pages, 1)


def _files(store: Path) -> Iterator[tuple[Path, int]]:
    """Yields each file that a loader reads, and how many of its bytes. A store may just list the user's own shards."""
    extents = store / EXTENTS
    if extents.exists():
        for name, length in json.loads(extents.read_text()).items():
            yield Path(name), length
        return
    for parent, _, names in os.walk(store):
        for name in names:
            path = Path(parent, name)
            yield path, path.stat().st_size


def _residency(descriptor: int) -> bytes:
    """Returns a byte for each page of the file, which is 0 if the page is not in memory."""
    size = os.fstat(descriptor).st_size
    if size == 0:
        return b""
    flags = ctypes.create_string_buffer(math.ceil(size / mmap.PAGESIZE))
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY) as mapping:
        # The ctypes pointer is not kept in a variable, as the mapping can't be closed while a pointer into it exists.
        if _libc.mincore(ctypes.byref(ctypes.c_char.from_buffer(mapping)), ctypes.c_size_t(size), flags):
            raise OSError(ctypes.get_errno(), "cannot tell which pages are cached")
    return flags.raw


def _release_mappings(store: Path) -> None:
    """Unmaps the pages of this process's read-only mappings of the store, as the kernel keeps pages that are mapped.

    The mappings stay valid, and fetch their pages again when they are used.
    """
    store_prefix = os.fsencode(store.resolve()) + b"/"
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_, path = line.split(maxsplit=5)
        if path.startswith(store_prefix) and b"w" not in permissions:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            _libc.madvise(start, end - start, mmap.MADV_DONTNEED)
