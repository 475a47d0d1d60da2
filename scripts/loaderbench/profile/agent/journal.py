"""Each process has a file of events. Nothing is held back, as a worker may be killed at any time."""

from __future__ import annotations

import fcntl
import functools
import marshal
import os
import threading
import time
from typing import Any, Callable

from .events import KINDS, Trouble

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
CODES = {kind: code for code, kind in enumerate(KINDS)}
HIGH = 900
FORMAT = 4  # of marshal, which every Python 3 reads

_file: _Descriptor | None = None
_troubles: set[str] = set()
_schedules = threading.local()


def path(name: str) -> str:
    return os.path.join(FOLDER, name)


def touch(name: str) -> None:
    os.close(os.open(path(name), os.O_CREAT))


def write(event: Any) -> None:
    global _file
    try:
        if _file is None:
            _file = _open(path(f"{os.getpid()}-{time.monotonic_ns()}.events"), os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        os.write(_file, marshal.dumps((CODES[type(event)], *event), FORMAT))
    except OSError:
        _file = None  # the script may have closed it, or outlived the profile and its folder


def harmless(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its failure is reported with the profile, and never reaches the script."""

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if (what := f"{type(error).__name__} in {function.__qualname__}") not in _troubles:
                _troubles.add(what)
                write(Trouble(what))
            return None

    return guarded


def clocks() -> tuple[float, float, float]:
    """This thread's CPU time, the process's, and how long the thread has queued for a core (NaN if Linux won't say)."""
    try:
        if not hasattr(_schedules, "file"):
            _schedules.file = None
            _schedules.file = _open("/proc/thread-self/schedstat", os.O_RDONLY)
        queued = int(os.pread(_schedules.file, 80, 0).split()[1]) / 1e9
    except (OSError, TypeError, IndexError):
        queued = float("nan")
    return time.thread_time(), time.process_time(), queued


class _Descriptor(int):
    """Closed when it is dropped."""

    def __del__(self, close: Callable[[int, int], None] = os.closerange) -> None:
        close(self, self + 1)


def _open(name: str, flags: int) -> _Descriptor:
    """With a high number. If the script closes it, the script's next file won't get that number and our events."""
    low = os.open(name, flags)
    try:
        return _Descriptor(fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, min(HIGH, os.sysconf("SC_OPEN_MAX") // 2)))
    finally:
        os.close(low)


def _forget() -> None:
    global _file
    _file = None
    vars(_schedules).clear()


os.register_at_fork(after_in_child=_forget)
