"""Bringing a store into the page cache, and getting it out again without root."""

import ctypes
import json
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from loaderbench.host.hardware import available_memory
from loaderbench.runner.heartbeat import beat
from loaderkit.dataset.manifest import EXTENTS

FITS = 0.8  # of the memory, at most, can be counted on for data
COLD_ENOUGH = 0.02  # of a store's pages may stay

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def warm(store: Path) -> bool:
    """Read the store once, so that no repeat finds it colder than another. Returns whether it fits."""
    if sum(length for _, length in _files(store)) > FITS * available_memory():
        return False
    block = bytearray(1 << 20)
    for path, length in _files(store):
        with path.open("rb", buffering=0) as file:
            while file.tell() < length and file.readinto(block):
                pass
    return True


def evict(store: Path) -> float:
    """Drop the store's files from the page cache. Returns the share of their pages that is still there."""
    _release_mappings(store)
    cached = pages = 0
    for path, _ in _files(store):
        beat()
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            flags = _residency(file.fileno())
        cached, pages = cached + len(flags) - flags.count(0), pages + len(flags)
    return cached / max(pages, 1)


def _files(store: Path) -> Iterator[tuple[Path, int]]:
    """With how much of each is read. A store may only list the user's own shards."""
    if (listed := store / EXTENTS).exists():
        return ((Path(name), length) for name, length in json.loads(listed.read_text()).items())
    paths = (Path(parent, name) for parent, _, names in os.walk(store) for name in names)
    return ((path, path.stat().st_size) for path in paths)


def _residency(descriptor: int) -> bytes:
    """A byte for each page of the file: 0 if it is not in memory."""
    if not (size := os.fstat(descriptor).st_size):
        return b""
    flags = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY) as mapping:
        if _libc.mincore(ctypes.byref(ctypes.c_char.from_buffer(mapping)), ctypes.c_size_t(size), flags):
            raise OSError(ctypes.get_errno(), "cannot tell which pages are cached")
    return flags.raw


def _release_mappings(store: Path) -> None:
    """The kernel keeps pages that are mapped. A read-only mapping just fetches them again."""
    inside = os.fsencode(store.resolve()) + b"/"
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, *_, path = line.split(maxsplit=5)
        if path.startswith(inside) and b"w" not in permissions:
            start, end = (int(address, 16) for address in span.split(b"-"))
            _libc.madvise(start, end - start, mmap.MADV_DONTNEED)
