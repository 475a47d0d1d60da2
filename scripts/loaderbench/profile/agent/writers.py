"""Waiting for processes that write files, before they are ended. `loaderbench profile` and the agent both use this.

Each open file falls under one case of `patience`, and each process has one role in `series`. Whatever is given up on
is named by `left_unfinished`.
"""

from __future__ import annotations

import glob
import os
import time
from typing import Callable, Iterable

from . import patience
from .mail import INHERITED, READER, STANDING, SUPERVISOR, read_words
from .open_files import Kind, OpenFile, name_of, open_for_writing, parent_of
from .patience import PATIENCE_S, QUIET_S, Case, Progress
from .series import Role, Series

POLL_S = 0.05
ANNOUNCE_S = 0.5  # a shorter wait is not mentioned


class Writers:
    def __init__(self, folder: str, say: Callable[[str], None], only_the_script: bool = False) -> None:
        """`only_the_script` says that all the processes belong to the script, as its daemon processes do."""
        self.folder = folder
        self.say = say
        self.awaited: list[OpenFile] = []  # at the last look
        self._only_the_script = only_the_script
        self._progress: dict[str, Progress] = {}
        self._series: dict[int, Series] = {}
        self._said: set[str] = set()
        supervisor = os.path.join(folder, SUPERVISOR)
        self._supervisor = int(read_words(supervisor)[0])
        self._command_began = os.stat(supervisor).st_mtime
        self._terminal = {file.identity for file in open_for_writing(self._supervisor)}  # its redirected output
        self._standing = {identity for file in self._notes(STANDING) for identity in read_words(file)}
        reader_files = self._notes(READER)
        self._readers = {int(os.path.basename(file).partition(".")[0]) for file in reader_files}
        self._early = {int(pid) for file in reader_files for pid in read_words(file)}

    def wait(
        self,
        processes: Callable[[], Iterable[int]],
        at_least_s: float = QUIET_S,
        between_files_s: float = QUIET_S,
        are_blocked: bool = False,
    ) -> None:
        """Returns when `processes` gives no more ids, or when those processes have stopped writing.

        `are_blocked` says that they may be waiting for the script, and so can't be expected to close their files.
        """
        until = time.monotonic() + at_least_s
        while pids := list(processes()):
            awaited = self.look(pids, are_blocked)
            going_on = self._follow_series(pids, are_blocked)
            if going_on:
                until = max(until, time.monotonic() + between_files_s)
            if not awaited and time.monotonic() >= until:
                return
            self._announce(going_on)
            time.sleep(POLL_S)
        self.awaited = []

    def look(self, pids: Iterable[int], are_blocked: bool = False) -> list[OpenFile]:
        """Finds the files that these processes are in the middle of writing, and keeps them as `awaited`."""
        self.awaited = []
        for file in self.unfinished(pids):
            progress = self._progress.setdefault(file.identity, Progress(file))
            progress.update(file)
            if progress.is_within(self._case_of(file, are_blocked)) and self._series_of(file.pid).admits(file.path):
                self.awaited.append(file)
        return self.awaited

    def unfinished(self, pids: Iterable[int]) -> list[OpenFile]:
        """The files that these processes have open for writing, except logs."""
        files = []
        for pid in pids:
            own = self._own_files(pid)
            logs = {file.identity for file in own if file.kind() is Kind.LOG}
            files += [file for file in own if file.identity not in logs]
        return files

    def left_unfinished(self, pids: list[int]) -> list[str]:
        """What would be cut off if these processes were ended now: paths, and words for a series of files."""
        left = [file.path for file in self.unfinished(pids)]
        for pid in pids:
            if self.is_job(pid):  # its log may be its result
                left += [file.path for file in self._own_files(pid) if _is_growing(file)]
            if self._series_of(pid).was_under_way():
                left.append(f"the series of files from {name_of(pid)} (process {pid})")
        return left

    def is_job(self, pid: int) -> bool:
        """Whether a training started this process after it had begun, itself or through other jobs."""
        if not self._readers or pid in self._early:
            return False
        parent = parent_of(pid)
        return parent in (0, 1, self._supervisor, *self._readers) or self.is_job(parent)

    def _role_of(self, pid: int) -> Role:
        if pid in self._readers:
            return Role.SCRIPT
        return Role.JOB if self.is_job(pid) else Role.EARLY

    def _case_of(self, file: OpenFile, is_blocked: bool) -> Case:
        role = self._role_of(file.pid)
        has_records = file.kind() is Kind.RECORDS
        is_standing = role is not Role.JOB and (file.is_appended or file.identity in self._standing)
        if has_records and (is_standing or role is Role.EARLY):
            return patience.RUNNING_RECORD
        if is_blocked or self._is_inherited(file):
            return patience.HELD_OPEN
        if has_records or is_standing or file.is_appended:
            return patience.OUTPUT_OF_THE_SCRIPT if role is Role.SCRIPT else patience.OUTPUT_OF_A_PROCESS
        return patience.CHECKPOINT

    def _series_of(self, pid: int) -> Series:
        if pid not in self._series:
            self._series[pid] = Series(pid, Role.SCRIPT if self._only_the_script else self._role_of(pid))
        return self._series[pid]

    def _follow_series(self, pids: list[int], are_blocked: bool) -> list[int]:
        """Tells each process's series of the last look, and returns the processes whose next file is waited for."""
        files = [file for file in self.awaited if self._case_of(file, are_blocked) is not patience.RUNNING_RECORD]
        going_on = []
        for pid in pids:
            if self._series_of(pid).update({file.path for file in files if file.pid == pid}):
                going_on.append(pid)
        return going_on

    def _own_files(self, pid: int) -> list[OpenFile]:
        return [file for file in open_for_writing(pid) if not self._is_beside_the_point(file)]

    def _is_beside_the_point(self, file: OpenFile) -> bool:
        if file.identity in self._terminal or file.path.startswith(os.path.realpath(self.folder) + os.sep):
            return True
        if file.is_also_read and file.modified < self._command_began:  # such as a memory map of a dataset
            return True
        if self._is_inherited(file):
            return any(file.identity == each.identity for each in open_for_writing(parent_of(file.pid)))
        return False

    def _is_inherited(self, file: OpenFile) -> bool:
        return file.identity in read_words(os.path.join(self.folder, f"{file.pid}{INHERITED}"))

    def _notes(self, ending: str) -> list[str]:
        return glob.glob(os.path.join(glob.escape(self.folder), f"*{ending}"))

    def _announce(self, going_on: list[int]) -> None:
        """Names each file that takes a while, and each process that writes one small file after another."""
        now = time.monotonic()
        slow = [file for file in self.awaited if now - self._progress[file.identity].seen_at > ANNOUNCE_S]
        what = {shown_path(file.path): file.pid for file in slow}
        if going_on and not self.awaited:
            what["its files"] = going_on[0]
        for name, pid in what.items():
            if name not in self._said:
                self._said.add(name)
                self.say(f"waiting for {name_of(pid)} (process {pid}) to finish writing {name}; Ctrl-C cuts that short")


def _is_growing(file: OpenFile) -> bool:
    return file.size > 0 and time.time() - file.modified < PATIENCE_S


def shown_path(path: str) -> str:
    """Relative to the working folder, if it lies in there."""
    here = os.getcwd() + os.sep
    return path[len(here) :] if path.startswith(here) else path
