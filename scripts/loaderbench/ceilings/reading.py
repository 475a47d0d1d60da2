"""Reading at its quickest: straight through one large file beside the stores."""

import mmap
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from loaderbench.ceilings.timing import on_every_core
from loaderbench.timing import page_cache
from loaderkit.dataset.manifest import Dataset

COLD_BYTES = 128_000_000  # the size of the file, if it is also read from the disk
WARM_BYTES = 16_000_000
BLOCK_BYTES = 1 << 20


def rates(dataset: Dataset, parent: Path, cold: bool) -> dict[str, float]:
    """Returns the samples per second of reading from memory, and with `cold` from the disk under `parent`."""
    size = COLD_BYTES if cold else WARM_BYTES
    samples = size * dataset.count / dataset.total_bytes
    with tempfile.TemporaryDirectory(prefix="loaderbench-", dir=os.path.expandvars(parent.expanduser())) as folder:
        path = Path(folder, "bytes")
        with path.open("wb") as file:
            file.write(np.random.default_rng(0).bytes(size))
            file.flush()
            os.fsync(file.fileno())
        by_stage = {"read": samples * _passes_from_memory(path)}
        if cold and page_cache.evict(Path(folder)) <= page_cache.COLD_ENOUGH:
            by_stage["read cold"] = samples / _seconds_to_read(path)
    return by_stage


def _passes_from_memory(path: Path) -> float:
    """Returns how often a second the file can be read. The quickest way is to map it and copy nothing."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        [passes] = on_every_core([lambda: mapped[:: mmap.PAGESIZE]])
    return passes


def _seconds_to_read(path: Path) -> float:
    block = bytearray(BLOCK_BYTES)
    started = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(block):
            pass
    return time.perf_counter() - started
