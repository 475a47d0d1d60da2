"""A worker's memory, read ever more seldom."""

from __future__ import annotations

import mmap
import os
import re
from time import monotonic
from typing import Any

from . import journal, marks
from .events import Memory
from .journal import harmless

READ_AT = {2, 3, 4, 6, 8, 12, 18, 24, 32, 48, 64, 96, 128, 192, 256}  # batches, in a closely watched worker
SHARED_AT = {6, 12, 18, 24, 48, 96, 192}  # what it shares takes milliseconds to read, so only one worker does
EVERY_S, ALLOWED = 2, 0.002  # after that; and of the time
ROLLUP = "/proc/self/smaps_rollup"


class Gauge:
    def __init__(self) -> None:
        self.batches, self.due = 0, monotonic() + EVERY_S

    def count(self, batch: Any, worker: int, is_close: bool) -> None:
        self.batches += 1
        if (is_due := monotonic() > self.due) or (is_close and self.batches in READ_AT):
            self._read(batch, not worker and (is_due or self.batches in SHARED_AT))

    @harmless
    def _read(self, batch: Any, with_shared: bool) -> None:
        began, shared, self.due = monotonic(), None, float("inf")
        with open("/proc/self/statm", "rb") as file:
            resident, of_files = map(int, file.read().split()[1:3])
        if with_shared and os.path.exists(ROLLUP):
            with open(ROLLUP, "rb") as file:
                shared = 1024 * int(re.findall(rb"Shared_Dirty: +(\d+)", file.read())[0])
        journal.write(Memory(self.batches, (resident - of_files) * mmap.PAGESIZE, shared, marks.size_in_bytes(batch)))
        self.due = monotonic() + max((monotonic() - began) / ALLOWED, EVERY_S)
