"""Once the watch is over, the loop stops in its next `next`, and does what `loaderbench profile` asks."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import threading
import time
from typing import Any

from . import device, journal, leaving, trial
from .journal import harmless
from .mail import ANSWERED, ASKED, GO_ON, OVER, READER, STOP, STOPPED, SUPERVISOR, TRAINING_VARIABLE, read_words

POLL_S, LOOK_S = 0.02, 0.1

_enlisted = 0  # the id of the process, which a fork leaves behind
next_look = 0.0
_learner = 0  # the thread that calls backward
_goes_on = _was_raised = False


@harmless
def enlist() -> None:
    """This process takes batches. If the script ends by itself, changes are tried before its Python does."""
    global _enlisted
    if _enlisted != os.getpid():
        _enlisted = os.getpid()
        os.environ[TRAINING_VARIABLE] = str(_enlisted)
        _publish(f"{_enlisted}{READER}", " ".join(filter(str.isdigit, os.listdir("/proc"))))
        # Unlike `atexit`, this comes while processes and threads may still be started. Python 3.8 lacks it.
        register = getattr(threading, "_register_atexit", None) or __import__("atexit").register
        register(_at_exit, _enlisted, getattr(sys.modules["__main__"], "__file__", None))


def has_learned() -> None:
    global _learner, _goes_on
    _learner, _goes_on = threading.get_ident(), False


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
    if not os.path.exists(journal.path(OVER)):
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
