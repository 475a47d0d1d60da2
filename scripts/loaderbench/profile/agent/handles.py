"""Files that a Dataset keeps open. Forked workers would share their position, and read each other's records."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from .journal import harmless


@harmless
def positions() -> dict[int, int]:
    """Of every file that is open for reading."""
    found = {}
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # a pipe has none
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                found[number] = os.lseek(number, 0, os.SEEK_CUR)
    return found


@harmless
def moved(before: dict[int, int]) -> list[str]:
    now = positions()
    numbers = [number for number, position in before.items() if now.get(number, position) != position]
    return [os.path.basename(os.readlink(f"/proc/self/fd/{number}")) for number in numbers]
