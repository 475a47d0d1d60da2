"""Writing events. Each process has a file of its own, which is not buffered, as a worker may be killed at any time."""

from __future__ import annotations

import fcntl
import functools
import marshal
import os
import threading
import time
from typing import Any, Callable

from .events.event_kinds import KINDS
from .events.loader_events import AgentError

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # the profile's temporary folder
CODES = {kind: code for code, kind in enumerate(KINDS)}
HIGH_DESCRIPTOR = 900
MARSHAL_VERSION = 4  # which every Python 3 reads

_file: _Descriptor | None = None
_reported_errors: set[str] = set()
_schedstat = threading.local()


def path(name: str) -> str:
    """Returns the path of a file in the profile's temporary folder."""
    return os.path.join(FOLDER, name)


def touch(name: str) -> None:
    os.close(os.open(path(name), os.O_CREAT))


def write(event: Any) -> None:
    """Appends an event to this process's file."""
    global _file
    try:
        if _file is None:
            name = f"{os.getpid()}-{time.monotonic_ns()}.events"
            _file = _open_high(path(name), os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        os.write(_file, marshal.dumps((CODES[type(event)], *event), MARSHAL_VERSION))
    except OSError:
        _file = None  # the script may have closed it, or outlived the profile and its folder


def never_raises(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function return None when it fails. The error goes into the profile, and never reaches the script.

    The function then takes only positional arguments.
    """

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            description = f"{type(error).__name__} in {function.__qualname__}"
            if description not in _reported_errors:
                _reported_errors.add(description)
                write(AgentError(description))
            return None

    return guarded


def cpu_clocks() -> tuple[float, float, float]:
    """Returns this thread's CPU time, the process's, and how long the thread has queued for a core.

    The last is NaN if Linux doesn't tell.
    """
    try:
        if not hasattr(_schedstat, "file"):
            _schedstat.file = None  # so that a failure to open it is not repeated
            _schedstat.file = _open_high("/proc/thread-self/schedstat", os.O_RDONLY)
        queued_ns = int(os.pread(_schedstat.file, 80, 0).split()[1])
        queued_s = queued_ns / 1e9
    except (OSError, TypeError, IndexError):
        queued_s = float("nan")
    return time.thread_time(), time.process_time(), queued_s


class _Descriptor(int):
    """A file descriptor that is closed when it is dropped."""

    def __del__(self, close: Callable[[int, int], None] = os.closerange) -> None:
        close(self, self + 1)  # unlike `os.close`, this ignores errors


def _open_high(name: str, flags: int) -> _Descriptor:
    """Opens a file under a high descriptor number.

    If the script closed a low descriptor of ours, its next file would get that number, and our events would be written
    into that file.
    """
    low = os.open(name, flags)
    try:
        lowest_allowed = min(HIGH_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") // 2)
        return _Descriptor(fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, lowest_allowed))
    finally:
        os.close(low)


def _forget_parents_files() -> None:
    global _file
    _file = None
    vars(_schedstat).clear()


os.register_at_fork(after_in_child=_forget_parents_files)
