"""Finding files that a Dataset keeps open. Forked workers would share their position, and read each other's records."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from ..event_log import never_raises


@never_raises
def snapshot() -> dict[int, int]:
    """Returns the position of every file that is open for reading, by its descriptor."""
    positions = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # a pipe has no position
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


@never_raises
def moved_since(before: dict[int, int]) -> list[str]:
    """Returns the names of the files whose position has changed since that snapshot."""
    now = snapshot()
    names = []
    for descriptor, position in before.items():
        if descriptor in now and now[descriptor] != position:
            names.append(os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")))
    return names
