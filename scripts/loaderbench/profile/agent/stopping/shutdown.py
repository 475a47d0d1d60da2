"""Letting daemon threads and daemon processes finish their files after a stop. Python would kill them as it exits."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.popen_fork
import os
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from .. import event_log
from ..event_log import never_raises
from ..protocol import CUT_OFF, INHERITED, STOPPED
from ..script import user_code
from .file_writers import FileWriters
from .open_files import descendants, open_for_writing

SAVING_FUNCTION = re.compile("save|dump|write|copy|checkpoint", re.IGNORECASE)  # matches a library function's name
PAUSE_FUNCTION = "pause_if_due"  # in pause.py; a thread that is inside it is being stopped itself
UNWINDING_S = 1  # in which SystemExit closes the files of the `with` blocks around the loop

_open_at_the_stop: dict[str, float] = {}  # each path, with the time of the stop
worker_pids: set[int] = set()  # of all DataLoaders


@never_raises
def note_inherited_files() -> None:
    """Runs in a fork, which holds its parent's files open without writing them."""
    pid = os.getpid()
    identities = [file.identity for file in open_for_writing(pid) if not file.path.startswith(event_log.FOLDER)]
    if identities:
        with open(event_log.path(f"{pid}{INHERITED}"), "w") as note:
            note.write(" ".join(identities))


@never_raises
def note_files_of_the_loop() -> None:
    """Notes which files are open, just before SystemExit closes any half-written ones as if they were complete."""
    for file in _new_writers().unfinished([os.getpid()]):
        _open_at_the_stop[file.path] = time.time()


@never_raises
def end_notebook_after_its_cell() -> None:
    """Makes a notebook's kernel exit once the cell has ended. It would catch SystemExit, and wait for another cell."""
    shell = user_code.notebook_shell()
    if shell:
        shell.ask_exit()


@never_raises
def wait_for_daemons() -> None:
    """Waits for the daemons' files, and then reports what this process leaves unfinished."""
    writers = _new_writers()
    still_open = {file.path for file in writers.unfinished([os.getpid()])}
    _report_cut_off([path for path in _open_at_the_stop if path not in still_open and _ended_with_the_loop(path)])
    writers.wait(_busy_daemons)
    _report_cut_off(writers.left_unfinished([os.getpid()]))


def _ended_with_the_loop(path: str) -> bool:
    """Returns whether the file was last written at the stop. A later write means that another thread finished it."""
    with suppress(OSError):
        return os.stat(path).st_mtime < _open_at_the_stop[path] + UNWINDING_S
    return False


def _report_cut_off(names: list[str]) -> None:
    with open(event_log.path(f"{os.getpid()}{CUT_OFF}"), "ab") as note:
        note.writelines(os.fsencode(name) + b"\n" for name in names)


def _busy_daemons() -> set[int]:
    """Returns the ids of the processes that may still write files, except DataLoader workers.

    These are this process if another of its threads is at work, its daemon processes, and the descendants of those
    threads and daemons.
    """
    pids = set()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and _is_at_work(thread):
            pids.update([os.getpid(), *descendants(os.getpid(), thread.native_id)])
    for child in multiprocessing.active_children():
        if child.daemon and child.pid:
            pids.update([child.pid, *descendants(child.pid)])
    return pids - worker_pids


@never_raises
def wait_for_main_thread() -> None:
    """Waits for the main thread's files. An exception from another thread could hit it in the middle of a save."""
    main = threading.main_thread()
    pid = os.getpid()

    def at_work() -> set[int]:
        if not _is_at_work(main):
            return set()
        return {pid, *descendants(pid, main.native_id)} - worker_pids

    _new_writers().wait(at_work)


@functools.lru_cache(maxsize=None)  # so that it runs only once
def make_terminate_wait() -> None:
    """Makes `Process.terminate` wait for the process's files.

    Torch terminates a worker 5 s after its loader is dropped, though the Dataset may be writing to its cache.
    """
    terminate = multiprocessing.popen_fork.Popen.terminate

    @functools.wraps(terminate)
    def wait_and_terminate(process: Any) -> None:
        _wait_for_child(process)
        terminate(process)

    multiprocessing.popen_fork.Popen.terminate = wait_and_terminate  # type: ignore[method-assign,assignment]


@never_raises
def _wait_for_child(process: Any) -> None:
    is_worker = process.pid in worker_pids  # whose Dataset may keep a file open for as long as it lives

    def pid_if_alive() -> list[int]:
        return [process.pid] if process.poll() is None else []

    writers = _new_writers()
    writers.wait(pid_if_alive, at_least_s=0, are_blocked=is_worker)
    if os.path.exists(event_log.path(STOPPED)):
        _report_cut_off(writers.left_unfinished(pid_if_alive()))


@never_raises
def wait_for_files_of(pids: list[int]) -> None:
    """Waits for the files of processes that are about to be killed."""
    _new_writers().wait(lambda: pids, at_least_s=0, are_blocked=True)


def _is_at_work(thread: threading.Thread) -> bool:
    """Returns whether the thread is in the user's code or saves something, and isn't waiting for another thread."""
    innermost: FrameType | None = sys._current_frames().get(thread.ident or 0)
    if innermost is None or innermost.f_code.co_filename == threading.__file__:
        return False
    stack = [frame.f_code for frame, _ in traceback.walk_stack(innermost)]
    if any(code.co_filename.startswith(event_log.FOLDER) and code.co_name == PAUSE_FUNCTION for code in stack):
        return False
    return any(user_code.is_user_file(code.co_filename) or SAVING_FUNCTION.search(code.co_name) for code in stack)


def _new_writers() -> FileWriters:
    return FileWriters(event_log.FOLDER, _say, only_the_script=True)


def _say(text: str) -> None:
    if not os.path.exists(event_log.path(STOPPED)):  # from then on, `loaderbench profile` says it
        print(f"loaderbench: {text}", file=sys.stderr, flush=True)
