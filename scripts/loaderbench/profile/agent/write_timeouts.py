"""How long an open file is waited for. The timeouts are the rows of a table in docs/profile-method.md."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from .open_files import OpenFile

QUIET_S = 5  # without a write, after which a process is taken to have no more files to write
PATIENCE_S = 30  # for a job between two files, and in all for what may never end
BULK_BYTES = 1_000_000  # no log grows by this much in PATIENCE_S


class Timeout(NamedTuple):
    """When the wait for a file that is still open is given up."""

    idle_s: float  # the wait ends when the file has not changed for this long
    trickle_s: float = math.inf  # or when the file has not grown by BULK_BYTES in this time


CHECKPOINT = Timeout(idle_s=300)
OUTPUT_OF_A_PROCESS = Timeout(idle_s=PATIENCE_S)
OUTPUT_OF_THE_SCRIPT = Timeout(idle_s=PATIENCE_S, trickle_s=120)
RUNNING_RECORD = Timeout(idle_s=QUIET_S, trickle_s=PATIENCE_S)
HELD_OPEN = Timeout(idle_s=QUIET_S)


class Progress:
    """Tracks when a file last changed, and when it had last grown by more than a log would."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self.seen_at = time.monotonic()
        self._bulk_size = file.size
        self._bulk_at = self.seen_at
        self._changed_at = self.seen_at - max(time.time() - file.modified, 0)

    def update(self, file: OpenFile) -> None:
        if (file.size, file.modified) != (self.file.size, self.file.modified):
            self._changed_at = time.monotonic()
        if file.size > self._bulk_size + BULK_BYTES:
            self._bulk_size = file.size
            self._bulk_at = time.monotonic()
        self.file = file

    def is_within(self, timeout: Timeout) -> bool:
        """Returns whether the file is still worth waiting for."""
        now = time.monotonic()
        return now - self._changed_at < timeout.idle_s and now - self._bulk_at < timeout.trickle_s
