"""Python kills daemon threads and daemon processes as it exits. After a stop, they first finish their files."""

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

from . import journal, places
from .journal import harmless
from .mail import CUT_OFF, INHERITED, STOPPED
from .open_files import open_for_writing, started_by
from .writers import Writers

SAVING = re.compile("save|dump|write|copy|checkpoint", re.IGNORECASE)  # in the name of a library's function
UNWINDING_S = 1  # in which SystemExit closes the files of the `with` blocks around the loop

_open_at_the_stop: dict[str, float] = {}  # each path, with the time of the stop
workers: set[int] = set()  # the ids of DataLoaders' worker processes


@harmless
def note_inherited_files() -> None:
    """Called in a fork, which holds the files of its parent open without writing them."""
    pid = os.getpid()
    if files := [file.identity for file in open_for_writing(pid) if not file.path.startswith(journal.FOLDER)]:
        with open(journal.path(f"{pid}{INHERITED}"), "w") as note:
            note.write(" ".join(files))


@harmless
def note_files_of_the_loop() -> None:
    """Called just before SystemExit is raised, which closes a half-written file as if it were whole."""
    for file in _writers().unfinished([os.getpid()]):
        _open_at_the_stop[file.path] = time.time()


@harmless
def wait_for_daemons() -> None:
    """Waits for their files, and then reports what this process leaves unfinished."""
    writers = _writers()
    still_open = {file.path for file in writers.unfinished([os.getpid()])}
    _report([path for path in _open_at_the_stop if path not in still_open and _ended_with_the_loop(path)])
    writers.wait(_daemons)
    _report(writers.left_unfinished([os.getpid()]))


def _ended_with_the_loop(path: str) -> bool:
    """A file that was written later than that has been finished by another thread."""
    with suppress(OSError):
        return os.stat(path).st_mtime < _open_at_the_stop[path] + UNWINDING_S
    return False


def _report(cut_off: list[str]) -> None:
    with open(journal.path(f"{os.getpid()}{CUT_OFF}"), "ab") as note:
        note.writelines(os.fsencode(name) + b"\n" for name in cut_off)


def _daemons() -> set[int]:
    """This process if another of its threads is at work, its daemon processes, and what either has started."""
    pids = set()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and _is_at_work(thread):
            pids.update([os.getpid(), *started_by(os.getpid(), thread.native_id)])
    for child in multiprocessing.active_children():
        if child.daemon and child.pid:
            pids.update([child.pid, *started_by(child.pid)])
    return pids - workers


@harmless
def wait_for_main_thread() -> None:
    """An exception from another thread would hit it anywhere, in the middle of `torch.save` too."""
    main = threading.main_thread()
    pid = os.getpid()

    def at_work() -> set[int]:
        return {pid, *started_by(pid, main.native_id)} - workers if _is_at_work(main) else set()

    _writers().wait(at_work)


@functools.lru_cache(maxsize=None)
def make_terminate_wait() -> None:
    """Torch terminates a worker 5 s after its loader is dropped, though the Dataset may be writing to its cache."""
    terminate = multiprocessing.popen_fork.Popen.terminate

    @functools.wraps(terminate)
    def wait_and_terminate(process: Any) -> None:
        _wait_for_child(process)
        terminate(process)

    multiprocessing.popen_fork.Popen.terminate = wait_and_terminate  # type: ignore[method-assign,assignment]


@harmless
def _wait_for_child(process: Any) -> None:
    is_worker = process.pid in workers  # whose Dataset may keep a file open for as long as it lives

    def if_alive() -> list[int]:
        return [process.pid] if process.poll() is None else []

    writers = _writers()
    writers.wait(if_alive, at_least_s=0, are_blocked=is_worker)
    if os.path.exists(journal.path(STOPPED)):
        _report(writers.left_unfinished(if_alive()))


def _is_at_work(thread: threading.Thread) -> bool:
    """Whether the thread is in the user's code or saves something, and isn't waiting for another thread."""
    innermost: FrameType | None = sys._current_frames().get(thread.ident or 0)
    if innermost is None or innermost.f_code.co_filename == threading.__file__:
        return False
    codes = [frame.f_code for frame, _ in traceback.walk_stack(innermost)]
    if any(code.co_filename.startswith(journal.FOLDER) and code.co_name == "if_due" for code in codes):
        return False  # it is being stopped itself
    return any(places.is_users(code.co_filename) or SAVING.search(code.co_name) for code in codes)


def _writers() -> Writers:
    return Writers(journal.FOLDER, _say, only_the_script=True)


def _say(text: str) -> None:
    if not os.path.exists(journal.path(STOPPED)):  # from then on, `loaderbench profile` says it
        print(f"loaderbench: {text}", file=sys.stderr, flush=True)
