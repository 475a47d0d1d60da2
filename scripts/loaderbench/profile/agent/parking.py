"""Once the watch is over, the loop stops in its next `next`, and does what `loaderbench profile` asks."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import threading
import time
from collections import Counter
from typing import Any

from . import device, journal, leaving, trial
from .journal import harmless
from .mail import (
    ANSWERED,
    ASKED,
    GO_ON,
    LEARNER_VARIABLE,
    OVER,
    READER,
    STANDING,
    STOP,
    STOPPED,
    SUPERVISOR,
    TRAINING_VARIABLE,
    read_words,
)
from .open_files import open_for_writing

POLL_S, LOOK_S = 0.02, 0.1
FIRST_BATCHES = 4  # after which a script with no backward pass has begun; fewer may be a look at the data

_enlisted = 0  # the id of the process, which a fork leaves behind
_learned_in = 0  # likewise, once it has done a backward pass
_batches: Counter[int] = Counter()  # by the id of the process
next_look = 0.0
_learner = 0  # the thread that calls backward
_goes_on = _was_raised = False


@harmless
def has_taken_a_batch() -> None:
    """Called for the first batches of each pass."""
    _batches[os.getpid()] += 1
    if _batches[os.getpid()] in (1, FIRST_BATCHES) and _learned_in != os.getpid() and not _is_only_a_job():
        _enlist()


def has_learned() -> None:
    global _learner, _goes_on
    _learner, _goes_on = threading.get_ident(), False
    if _learned_in != os.getpid() and _batches[os.getpid()]:
        _begin_learning()


@harmless
def _begin_learning() -> None:
    global _learned_in
    _learned_in = os.getpid()
    _enlist()
    os.environ[LEARNER_VARIABLE] = str(_learned_in)


def _is_only_a_job() -> bool:
    """Whether a training has started this process and it has not learned, as an evaluation. It is left to finish."""
    return os.environ.get(LEARNER_VARIABLE, str(os.getpid())) != str(os.getpid())


def _enlist() -> None:
    """Notes that this process trains, and what is there as it begins. A later call moves that beginning."""
    global _enlisted
    pid = os.getpid()
    _publish(f"{pid}{STANDING}", " ".join(file.identity for file in open_for_writing(pid)))
    early = [] if _is_only_a_job() else filter(str.isdigit, os.listdir("/proc"))  # a job's fellows stay jobs
    _publish(f"{pid}{READER}", " ".join(early))
    if _enlisted != pid:
        _enlisted = pid
        os.environ[TRAINING_VARIABLE] = str(pid)
        # If the script ends by itself, changes are tried before its Python does.
        # Unlike `atexit`, this comes while processes and threads may still be started. Python 3.8 lacks it.
        register = getattr(threading, "_register_atexit", None) or __import__("atexit").register
        register(_at_exit, pid, getattr(sys.modules["__main__"], "__file__", None))


def refuse_if_stopped() -> None:
    """A sweep would go on to its next training. A job of the training, such as one that converts a checkpoint, may."""
    if os.path.exists(stopped := journal.path(STOPPED)):
        started_by = os.environ.get(TRAINING_VARIABLE)
        if started_by is None or started_by in read_words(stopped):
            raise SystemExit(1)


def if_due() -> None:
    global next_look, _goes_on
    if _goes_on:
        return
    if _is_only_a_job() or not os.path.exists(journal.path(OVER)):
        next_look = time.monotonic() + LOOK_S
    elif os.path.exists(journal.path(STOPPED)) or _serve(False) == STOP:
        _stop()
    else:
        _goes_on = bool(_learner)  # to the end of a step that another rank is waiting in


def _stop() -> None:
    """With no KeyboardInterrupt, on which many scripts save a checkpoint."""
    global next_look, _was_raised
    main, here = threading.main_thread().ident, threading.get_ident()
    leaving.make_terminate_wait()
    if _was_raised and not sys.exc_info()[0]:  # a bare `except` has caught it, and the loop races to its end
        sys.stdout.flush()
        leaving.wait_for_daemons()
        os._exit(0)
    if here != main:
        leaving.wait_for_main_thread()
    leaving.note_files_of_the_loop()
    if here != main:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(main or 0), ctypes.py_object(SystemExit))
    if here in (main, _learner):
        _was_raised = True
        raise SystemExit(0)
    next_look = float("inf")  # if a thread that only reads ended, the loop might take that for the end of the data


@harmless
def _at_exit(pid: int, script: str | None) -> None:
    if pid != os.getpid():
        return
    if not hasattr(sys, "last_value") and not os.path.exists(journal.path(STOPPED)):
        if script:  # Python has dropped it by now, and spawned workers need it
            vars(sys.modules["__main__"]).setdefault("__file__", script)
        _serve(True)
    if os.path.exists(journal.path(STOPPED)):
        leaving.make_terminate_wait()
        leaving.wait_for_daemons()


@harmless
def _serve(is_exiting: bool) -> str:
    """Returns the last thing that it was asked."""
    device.settle()
    _answer({"is_exiting": is_exiting})
    try:
        while (request := _request())["do"] not in (STOP, GO_ON):
            leaving.make_terminate_wait()
            _answer(trial.serve(request))
        return request["do"]
    finally:
        trial.close_all()


def _answer(content: Any) -> None:
    _publish(f"{os.getpid()}{ANSWERED}", json.dumps(content))


def _publish(name: str, text: str) -> None:
    file = journal.path(name)
    with open(file + "~", "w") as opened:
        opened.write(text)
    os.replace(file + "~", file)


def _request() -> Any:
    file = journal.path(f"{os.getpid()}{ASKED}")
    with open(journal.path(SUPERVISOR)) as opened:
        supervisor = opened.read()
    while not os.path.exists(file):
        if not os.path.exists(f"/proc/{supervisor}") or os.path.exists(journal.path(STOPPED)):
            return {"do": STOP}
        time.sleep(POLL_S)
    with open(file) as opened:
        request = json.load(opened)
    os.unlink(file)
    return request
