"""How a job tells its supervisor that it is still getting somewhere."""

import os
import time

HEARTBEAT_VARIABLE = "LOADERBENCH_HEARTBEAT"

_last_beat = 0.0


def beat() -> None:
    """Cheap enough to call for every sample."""
    global _last_beat
    now = time.monotonic()
    if now - _last_beat > 0.5:
        _last_beat = now
        if path := os.environ.get(HEARTBEAT_VARIABLE):
            os.utime(path)
