"""Reading at its quickest: straight through one large file beside the stores."""

import mmap
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from loaderbench.ceilings.timing import on_every_core
from loaderbench.manifest import Dataset
from loaderbench.timing import page_cache

READ_BYTES = 128_000_000


def rates(dataset: Dataset, parent: Path, cold: bool) -> dict[str, float]:
    block, size = bytearray(1 << 20), READ_BYTES if cold else READ_BYTES // 8
    samples = size * dataset.count / dataset.total_bytes
    with tempfile.TemporaryDirectory(prefix="loaderbench-", dir=os.path.expandvars(parent.expanduser())) as folder:
        with (path := Path(folder, "bytes")).open("w+b") as file:
            file.write(np.random.default_rng(0).bytes(size))
            file.flush()
            os.fsync(file.fileno())
            # From memory, the quickest is to map the file and copy nothing.
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                found = {"read": samples * on_every_core([lambda: mapped[:: mmap.PAGESIZE]])[0]}
        if cold and page_cache.evict(Path(folder)) <= page_cache.COLD_ENOUGH:
            started = time.perf_counter()
            with path.open("rb", buffering=0) as unbuffered:
                while unbuffered.readinto(block):
                    pass
            found["read cold"] = samples / (time.perf_counter() - started)
    return found
