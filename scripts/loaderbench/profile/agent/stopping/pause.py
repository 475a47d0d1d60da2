"""Pausing the training loop once the watch is over, and then stopping the script.

The loop pauses when it next asks for a batch. There it serves the requests of `loaderbench profile`, such as trials,
until it is told to stop or to go on. `protocol` has the files through which the two talk.

A *reader* is a process that takes batches. A *job* is a process that a reader started after its training began.
"""

from __future__ import annotations

import atexit
import ctypes
import json
import os
import sys
import threading
import time
from collections import Counter
from typing import Any

from .. import event_log, protocol
from ..event_log import never_raises
from ..loop import gpu_idle
from ..rehearsing import rehearsal, unread_loaders
from ..tuning import trials
from . import shutdown
from .open_files import open_for_writing

POLL_S = 0.02  # while it waits for a request
CHECK_INTERVAL_S = 0.1  # between two checks of whether the watch is over
FIRST_BATCHES = 4  # with no backward pass, training begins at this batch; fewer may be only a look at the data

next_check = 0.0  # the time from which `pause_if_due` is to be called
# These three are tied to a process id, so that a fork doesn't take its parent's state for its own.
_registered_pid: int | None = None
_learning_pid: int | None = None  # set at the first backward pass
_batches_by_pid: Counter[int] = Counter()
_learning_thread: int | None = None  # the thread that calls backward
_is_finishing_a_step = False  # it was told to go on, and does so until the next backward pass
_has_raised_exit = False


@never_raises
def note_batch() -> None:
    """Runs for the first batches of each epoch, and registers this process as a reader."""
    pid = os.getpid()
    _batches_by_pid[pid] += 1
    if _batches_by_pid[pid] in (1, FIRST_BATCHES) and _learning_pid != pid and not _is_only_a_job():
        _register_reader()


def note_backward() -> None:
    """Runs after each backward pass."""
    global _learning_thread, _is_finishing_a_step
    _learning_thread = threading.get_ident()
    _is_finishing_a_step = False
    if _learning_pid != os.getpid() and _batches_by_pid[os.getpid()]:
        _begin_learning()


@never_raises
def _begin_learning() -> None:
    global _learning_pid
    _learning_pid = os.getpid()
    _register_reader()
    os.environ[protocol.LEARNER_VARIABLE] = str(_learning_pid)


def _is_only_a_job() -> bool:
    """Returns whether a training has started this process and it has done no backward pass itself.

    Such a process, for example an evaluation, is not paused or stopped, but left to finish.
    """
    learner = os.environ.get(protocol.LEARNER_VARIABLE)
    return learner is not None and learner != str(os.getpid())


def _register_reader() -> None:
    """Records that this process is a reader, and which files it has open and which processes exist at this time.

    This marks when the training began. A later call replaces the record.
    """
    global _registered_pid
    pid = os.getpid()
    _publish(f"{pid}{protocol.STANDING}", " ".join(file.identity for file in open_for_writing(pid)))
    # A job that begins to train lists no processes, or the other jobs would no longer count as jobs.
    early_pids = [] if _is_only_a_job() else filter(str.isdigit, os.listdir("/proc"))
    _publish(f"{pid}{protocol.READER}", " ".join(early_pids))
    if _registered_pid != pid:
        _registered_pid = pid
        os.environ[protocol.TRAINING_VARIABLE] = str(pid)
        # If the script ends by itself, changes are tried before its Python exits. Unlike `atexit`, threading's hook
        # runs while processes and threads may still be started. Python 3.8 lacks it.
        register = getattr(threading, "_register_atexit", atexit.register)
        register(_at_exit, pid, getattr(sys.modules["__main__"], "__file__", None))


def exit_if_stopped() -> None:
    """Ends a process that imports torch after the stop, as the next training of a sweep does.

    A job of the training, such as one that converts a checkpoint, may go on.
    """
    if _is_stopped():
        started_by = os.environ.get(protocol.TRAINING_VARIABLE)
        launchers = protocol.read_words(event_log.path(protocol.STOPPED))
        if started_by is None or started_by in launchers:
            raise SystemExit(1)


def pause_if_due() -> None:
    """Pauses or stops the loop, if the watch is over. `shutdown` looks for this function's name in stacks."""
    global next_check, _is_finishing_a_step
    if _is_finishing_a_step:
        return
    if _is_only_a_job() or not os.path.exists(event_log.path(protocol.WATCH_OVER)):
        next_check = time.monotonic() + CHECK_INTERVAL_S
        return
    is_exiting = False
    if _is_stopped() or _serve_requests(is_exiting) == protocol.STOP:
        _stop_the_script()
    else:  # another rank is waiting for this one within a step
        _is_finishing_a_step = _learning_thread is not None


def _is_stopped() -> bool:
    return os.path.exists(event_log.path(protocol.STOPPED))


def _stop_the_script() -> None:
    """Ends the script with SystemExit. KeyboardInterrupt is not used, as many scripts save a checkpoint on that."""
    global next_check, _has_raised_exit
    main_thread = threading.main_thread().ident
    this_thread = threading.get_ident()
    shutdown.make_terminate_wait()
    if _has_raised_exit and not sys.exc_info()[0]:  # a bare `except` has caught it, and the loop races to its end
        sys.stdout.flush()
        shutdown.wait_for_daemons()
        os._exit(0)
    if this_thread != main_thread:
        shutdown.wait_for_main_thread()
    shutdown.note_files_of_the_loop()
    shutdown.end_notebook_after_its_cell()
    if this_thread != main_thread:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main_thread or 0), ctypes.py_object(SystemExit))
    if this_thread in (main_thread, _learning_thread):
        _has_raised_exit = True
        raise SystemExit(0)
    # This thread only reads batches, and goes on. If it ended, the loop might take that for the end of the data.
    next_check = float("inf")


@never_raises
def _at_exit(pid: int, script: str | None) -> None:
    """Runs as a reader's Python exits. It pauses for trials if the script ended by itself and without an error."""
    if pid != os.getpid():
        return
    has_failed = hasattr(sys, "last_value")  # Python sets that for an uncaught exception
    if not has_failed and not _is_stopped():
        if script:  # Python has dropped `__file__` by now, and spawned workers need it
            vars(sys.modules["__main__"]).setdefault("__file__", script)
        is_exiting = True
        _serve_requests(is_exiting)
    if _is_stopped():
        shutdown.make_terminate_wait()
        shutdown.wait_for_daemons()


@never_raises
def _serve_requests(is_exiting: bool) -> str:
    """Serves requests until one is STOP or GO_ON, and returns which."""
    gpu_idle.flush()
    _answer({"is_exiting": is_exiting})
    try:
        while True:
            request = _wait_for_request()
            if request["do"] in (protocol.STOP, protocol.GO_ON):
                return request["do"]
            shutdown.make_terminate_wait()
            _answer(_serve(request) or {})
    finally:
        trials.close_all()


@never_raises
def _serve(request: dict[str, Any]) -> dict[str, Any] | None:
    if request["do"] == protocol.TELL_UNREAD:
        unread_loaders.record(request["read"])
        return None
    if request["do"] == protocol.TELL_CELLS:
        unread_loaders.record_cells()
        return None
    if request["do"] == protocol.REHEARSE:
        return rehearsal.serve(request)
    return trials.serve(request)


def _answer(content: Any) -> None:
    _publish(f"{os.getpid()}{protocol.ANSWER}", json.dumps(content))


def _publish(name: str, text: str) -> None:
    """Writes a file of the protocol, so that it is never seen half written."""
    file = event_log.path(name)
    with open(file + "~", "w") as opened:
        opened.write(text)
    os.replace(file + "~", file)


def _wait_for_request() -> Any:
    """Returns the next request. That is STOP if the supervisor has died."""
    file = event_log.path(f"{os.getpid()}{protocol.REQUEST}")
    with open(event_log.path(protocol.SUPERVISOR)) as opened:
        supervisor_pid = opened.read()
    while not os.path.exists(file):
        if not os.path.exists(f"/proc/{supervisor_pid}") or _is_stopped():
            return {"do": protocol.STOP}
        time.sleep(POLL_S)
    with open(file) as opened:
        request = json.load(opened)
    os.unlink(file)
    return request
