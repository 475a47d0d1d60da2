"""How long an open file is waited for before its process is ended.

The timeouts are the rows of the first table under "Files that are being written" in docs/profile-method.md.
`file_writers` chooses one for each file.
"""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from .open_files import OpenFile

QUIET_S = 5  # without a write, after which a process is taken to have no more files to write
PATIENCE_S = 30  # the longest wait for a job's next file, and the total wait for writing that may never end
BULK_BYTES = 1_000_000  # no log grows by this much in PATIENCE_S


class Timeout(NamedTuple):
    """When the wait for a file that is still open is given up."""

    idle_s: float  # the wait ends when the file has not changed for this long
    trickle_s: float = math.inf  # or when the file has not grown by BULK_BYTES in this time


CHECKPOINT = Timeout(idle_s=300)  # any file that fits no other case
OUTPUT_OF_A_PROCESS = Timeout(idle_s=PATIENCE_S)  # text, a database or a long-open file, outside the script
OUTPUT_OF_THE_SCRIPT = Timeout(idle_s=PATIENCE_S, trickle_s=120)  # the same, in a process that trains
# Text or a database that is kept throughout the training.
RUNNING_RECORD = Timeout(idle_s=QUIET_S, trickle_s=PATIENCE_S)
HELD_OPEN = Timeout(idle_s=QUIET_S)  # a file that a fork inherited, or whose process may be waiting for the script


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
        """Returns whether neither of the timeout's limits has been reached, so that the wait goes on."""
        now = time.monotonic()
        return now - self._changed_at < timeout.idle_s and now - self._bulk_at < timeout.trickle_s
