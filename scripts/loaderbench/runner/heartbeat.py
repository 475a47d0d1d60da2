"""How a job tells its supervisor that it is still making progress: it touches a file."""

import os
import time

HEARTBEAT_VARIABLE = "LOADERBENCH_HEARTBEAT"  # the path of that file
INTERVAL_S = 0.5

_last_beat = 0.0


def beat() -> None:
    """Reports progress. It is cheap enough to call for every sample, and does nothing outside a job."""
    global _last_beat
    now = time.monotonic()
    if now - _last_beat > INTERVAL_S:
        _last_beat = now
        path = os.environ.get(HEARTBEAT_VARIABLE)
        if path:
            os.utime(path)
