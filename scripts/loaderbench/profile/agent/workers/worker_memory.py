"""Reading a worker's memory: often at first, and then ever more seldom."""

from __future__ import annotations

import mmap
import os
import re
import sys
from time import monotonic
from typing import Any

from .. import event_log
from ..delivery import fingerprints
from ..event_log import never_raises
from ..events.loader_events import Memory

# The batch counts at which memory is read, in a loader's first (closely watched) epochs.
READ_AT_BATCHES = {2, 3, 4, 6, 8, 12, 18, 24, 32, 48, 64, 96, 128, 192, 256}
READ_SHARED_AT_BATCHES = {6, 12, 18, 24, 48, 96, 192}  # shared memory takes milliseconds to read, so only worker 0 does
SHORTEST_INTERVAL_S = 2  # between all other readings
ALLOWED_OVERHEAD = 0.001  # the share of the time that those readings may take
ROLLUP = "/proc/self/smaps_rollup"
SHARED_KB = rb"Shared_Dirty: +(\d+)"
LOADERKITS_SHARED_KB = rb"/memfd:loaderkit-.*?" + SHARED_KB  # in /proc/self/smaps, of one mapping


class MemoryGauge:
    """Counts a worker's batches, and records its memory when that is due."""

    def __init__(self) -> None:
        self.batches = 0
        self.next_reading = monotonic() + SHORTEST_INTERVAL_S

    def count_batch(self, batch: Any, worker: int, watches_closely: bool) -> None:
        self.batches += 1
        is_due = monotonic() > self.next_reading
        if is_due or (watches_closely and self.batches in READ_AT_BATCHES):
            with_shared = worker == 0 and (is_due or self.batches in READ_SHARED_AT_BATCHES)
            self._record(batch, with_shared)

    @never_raises
    def _record(self, batch: Any, with_shared: bool) -> None:
        began = monotonic()
        self.next_reading = float("inf")  # it stays so if the reading fails
        with open("/proc/self/statm", "rb") as file:
            resident_pages, file_pages = map(int, file.read().split()[1:3])
        anonymous = (resident_pages - file_pages) * mmap.PAGESIZE
        shared = None
        if with_shared and os.path.exists(ROLLUP):
            shared = _shared_bytes()
        event_log.write(Memory(self.batches, anonymous, shared, fingerprints.size_in_bytes(batch)))
        took_s = monotonic() - began
        self.next_reading = monotonic() + max(took_s / ALLOWED_OVERHEAD, SHORTEST_INTERVAL_S)


def _shared_bytes() -> int:
    """Returns the memory that this process shares with others.

    loaderkit's cache and batches are left out. They grow, which would hide that the worker copies other pages.
    """
    has_loaderkit = "loaderkit.dataloader" in sys.modules
    with open("/proc/self/smaps" if has_loaderkit else ROLLUP, "rb") as file:
        mappings = file.read()
    total_kb = sum(map(int, re.findall(SHARED_KB, mappings)))
    loaderkits_kb = sum(map(int, re.findall(LOADERKITS_SHARED_KB, mappings, re.DOTALL)))
    return 1024 * (total_kb - loaderkits_kb)
