"""Waiting for processes to finish writing files before they are ended. `loaderbench profile` and the agent use this.

`write_timeouts` limits the wait for each open file, and `file_series` decides whether to wait for a process's next
file. `left_unfinished` names whatever was not waited for to its end.

A *reader* is a process that takes batches. A *job* is a process that was started after the training began, and an
*early* process is one from before. A *standing* file was open when the training began, or is opened for appending.
"""

from __future__ import annotations

import glob
import os
import time
from typing import Callable, Iterable

from ..protocol import INHERITED, READER, STANDING, SUPERVISOR, read_words
from . import write_timeouts
from .file_series import FileSeries, Role
from .open_files import Kind, OpenFile, name_of, open_for_writing, parent_of
from .write_timeouts import PATIENCE_S, QUIET_S, Progress, Timeout

POLL_S = 0.05
ANNOUNCE_S = 0.5  # a shorter wait is not mentioned


class FileWriters:
    """Follows the files that the command's processes are writing, and waits for them."""

    def __init__(self, folder: str, say: Callable[[str], None], only_the_script: bool = False) -> None:
        """`only_the_script` says that all the processes belong to the script, as its daemon processes do."""
        self.folder = folder
        self.say = say
        self.awaited: list[OpenFile] = []  # at the last look
        self._only_the_script = only_the_script
        self._progress: dict[str, Progress] = {}
        self._series: dict[int, FileSeries] = {}
        self._said: set[str] = set()
        supervisor = os.path.join(folder, SUPERVISOR)
        self._supervisor = int(read_words(supervisor)[0])
        self._command_began = os.stat(supervisor).st_mtime
        self._terminal = {file.identity for file in open_for_writing(self._supervisor)}  # its redirected output
        self._standing: set[str] = set()  # the files that were open when the training began
        for note in self._notes(STANDING):
            self._standing.update(read_words(note))
        self._readers: set[int] = set()
        self._early: set[int] = set()  # the processes that were there when the training began
        for note in self._notes(READER):
            self._readers.add(int(os.path.basename(note).partition(".")[0]))
            self._early.update(map(int, read_words(note)))

    def wait(
        self,
        processes: Callable[[], Iterable[int]],
        at_least_s: float = QUIET_S,
        between_files_s: float = QUIET_S,
        are_blocked: bool = False,
    ) -> None:
        """Returns when `processes` gives no more ids, or when those processes have stopped writing.

        While any is alive, it waits `at_least_s`, and up to `between_files_s` for the next file of a series.
        `are_blocked` says that the processes may be waiting for the script, and so can't be expected to close their
        files.
        """
        until = time.monotonic() + at_least_s
        while pids := list(processes()):
            awaited = self.look(pids, are_blocked)
            continuing = self._follow_series(pids, are_blocked)
            if continuing:
                until = max(until, time.monotonic() + between_files_s)
            if not awaited and time.monotonic() >= until:
                return
            self._announce(continuing)
            time.sleep(POLL_S)
        self.awaited = []

    def look(self, pids: Iterable[int], are_blocked: bool = False) -> list[OpenFile]:
        """Finds the files that these processes are in the middle of writing, and keeps them as `awaited`."""
        self.awaited = []
        for file in self.unfinished(pids):
            progress = self._progress.setdefault(file.identity, Progress(file))
            progress.update(file)
            timeout = self._timeout_of(file, are_blocked)
            if progress.is_within(timeout) and self._series_of(file.pid).admits(file.path):
                self.awaited.append(file)
        return self.awaited

    def unfinished(self, pids: Iterable[int]) -> list[OpenFile]:
        """Returns the files that these processes have open for writing, except logs."""
        files = []
        for pid in pids:
            opened = self._relevant_files(pid)
            logs = {file.identity for file in opened if file.kind() is Kind.LOG}
            files += [file for file in opened if file.identity not in logs]
        return files

    def left_unfinished(self, pids: list[int]) -> list[str]:
        """Returns what would be cut off if these processes were ended now: paths, and words for a series of files."""
        left = [file.path for file in self.unfinished(pids)]
        for pid in pids:
            if self.is_job(pid):  # its log may be its result
                left += [file.path for file in self._relevant_files(pid) if _is_growing(file)]
            if self._series_of(pid).was_under_way():
                left.append(f"the series of files from {name_of(pid)} (process {pid})")
        return left

    def is_job(self, pid: int) -> bool:
        """Returns whether a reader started this process, directly or through other jobs, after the training began."""
        if not self._readers or pid in self._early:
            return False
        parent = parent_of(pid)
        is_orphan = parent in (0, 1, self._supervisor)  # the supervisor adopts orphans
        return is_orphan or parent in self._readers or self.is_job(parent)

    def _role_of(self, pid: int) -> Role:
        if pid in self._readers:
            return Role.SCRIPT
        return Role.JOB if self.is_job(pid) else Role.EARLY

    def _timeout_of(self, file: OpenFile, is_blocked: bool) -> Timeout:
        role = self._role_of(file.pid)
        has_records = file.kind() is Kind.RECORDS
        is_standing = role is not Role.JOB and (file.is_appended or file.identity in self._standing)
        if has_records and (is_standing or role is Role.EARLY):
            return write_timeouts.RUNNING_RECORD
        if is_blocked or self._is_inherited(file):
            return write_timeouts.HELD_OPEN
        if has_records or is_standing or file.is_appended:
            return write_timeouts.OUTPUT_OF_THE_SCRIPT if role is Role.SCRIPT else write_timeouts.OUTPUT_OF_A_PROCESS
        return write_timeouts.CHECKPOINT

    def _series_of(self, pid: int) -> FileSeries:
        if pid not in self._series:
            role = Role.SCRIPT if self._only_the_script else self._role_of(pid)
            self._series[pid] = FileSeries(pid, role)
        return self._series[pid]

    def _follow_series(self, pids: list[int], are_blocked: bool) -> list[int]:
        """Updates each process's series, and returns the processes whose next file is waited for."""
        files = []
        for file in self.awaited:
            if self._timeout_of(file, are_blocked) is not write_timeouts.RUNNING_RECORD:
                files.append(file)
        continuing = []
        for pid in pids:
            if self._series_of(pid).update({file.path for file in files if file.pid == pid}):
                continuing.append(pid)
        return continuing

    def _relevant_files(self, pid: int) -> list[OpenFile]:
        return [file for file in open_for_writing(pid) if not self._is_irrelevant(file)]

    def _is_irrelevant(self, file: OpenFile) -> bool:
        if file.identity in self._terminal or file.path.startswith(os.path.realpath(self.folder) + os.sep):
            return True
        if file.is_also_read and file.modified < self._command_began:  # such as a memory map of a dataset
            return True
        if self._is_inherited(file):  # it is the parent's file, for as long as the parent has it open
            return any(file.identity == other.identity for other in open_for_writing(parent_of(file.pid)))
        return False

    def _is_inherited(self, file: OpenFile) -> bool:
        return file.identity in read_words(os.path.join(self.folder, f"{file.pid}{INHERITED}"))

    def _notes(self, ending: str) -> list[str]:
        """Returns the paths of all processes' `protocol` files that have this suffix."""
        return glob.glob(os.path.join(glob.escape(self.folder), f"*{ending}"))

    def _announce(self, continuing: list[int]) -> None:
        """Names each file that takes a while, and each process that writes one small file after another."""
        now = time.monotonic()
        slow = [file for file in self.awaited if now - self._progress[file.identity].seen_at > ANNOUNCE_S]
        pid_by_name = {shown_path(file.path): file.pid for file in slow}
        if continuing and not self.awaited:
            pid_by_name["its files"] = continuing[0]
        for name, pid in pid_by_name.items():
            if name not in self._said:
                self._said.add(name)
                self.say(f"waiting for {name_of(pid)} (process {pid}) to finish writing {name}; Ctrl-C cuts that short")


def _is_growing(file: OpenFile) -> bool:
    return file.size > 0 and time.time() - file.modified < PATIENCE_S


def shown_path(path: str) -> str:
    """Returns the path relative to the working folder, if it lies in there."""
    here = os.getcwd() + os.sep
    return path[len(here) :] if path.startswith(here) else path
