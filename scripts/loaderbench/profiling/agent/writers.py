"""Waiting for processes that write files, before they are ended. `loaderbench profile` and the agent both use this.

A checkpoint is waited for until it is closed, and a log is not waited for. Between those lie files that could be
either. What the script set up before its first batch, such as a monitor, may never end, so it gets a limited time.
What the script started later is a job, and is waited for as long as it writes.
"""

from __future__ import annotations

import glob
import os
import time
from collections import Counter
from typing import Callable, Iterable

from .mail import INHERITED, READER, STANDING, SUPERVISOR, read_words
from .open_files import Kind, OpenFile, bytes_written, name_of, open_for_writing, parent_of

POLL_S = 0.05
ANNOUNCE_S = 0.5  # a shorter wait is not mentioned
QUIET_S = 5  # without a write, after which a process is taken to have no more files to write
PATIENCE_S = 30  # for a job between two files, and in all for what may be an endless log
BULK_BYTES = 1_000_000  # no log grows by this much in PATIENCE_S
SLACK_BYTES = 8192  # Linux counts written bytes in whole pages
JUMPS_OF_A_LOG = 2  # in PATIENCE_S: the end of a log is counted again each time that it has reached the disk
MOST_REWRITES = 2  # a file that is opened more often is rewritten for ever, as a heartbeat is


class Progress:
    """When a file last changed, and when it had last grown by more than a log would."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self.bulk_size = file.size
        self.seen_at = self.bulk_at = time.monotonic()
        self.changed_at = self.seen_at - max(time.time() - file.modified, 0)

    def update(self, file: OpenFile) -> None:
        if (file.size, file.modified) != (self.file.size, self.file.modified):
            self.changed_at = time.monotonic()
        if file.size > self.bulk_size + BULK_BYTES:
            self.bulk_size = file.size
            self.bulk_at = time.monotonic()
        self.file = file


class Writers:
    def __init__(self, folder: str, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.say = say
        self.awaited: list[OpenFile] = []  # at the last look
        self._began = time.monotonic()
        self._progress: dict[str, Progress] = {}
        self._openings: Counter[str] = Counter()
        self._written: dict[int, int] = {}  # by each process, beyond the sizes of its open files
        self._jumps: dict[int, list[float]] = {}  # when those bytes grew
        self._said: set[str] = set()
        supervisor = os.path.join(folder, SUPERVISOR)
        self._supervisor = int(read_words(supervisor)[0])
        self._command_began = os.stat(supervisor).st_mtime
        self._terminal = {file.identity for file in open_for_writing(self._supervisor)}  # its redirected output
        self._standing = set(read_words(os.path.join(folder, STANDING)))
        reader_files = glob.glob(os.path.join(glob.escape(folder), f"*{READER}"))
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
            may_go_on = any(self._may_have_a_sequel(file) for file in awaited)
            busy = [pid for pid in pids if self._has_written(pid)]
            if may_go_on or busy:
                until = max(until, time.monotonic() + between_files_s)
            if not awaited and time.monotonic() >= until:
                return
            self._announce(awaited, busy)
            time.sleep(POLL_S)
        self.awaited = []

    def look(self, pids: Iterable[int], are_blocked: bool = False) -> list[OpenFile]:
        """The files that these processes are in the middle of writing."""
        before = {file.path for file in self.awaited}
        self.awaited = [file for file in self.unfinished(pids) if self._is_awaited(file, are_blocked)]
        self._openings.update({file.path for file in self.awaited} - before)
        return self.awaited

    def unfinished(self, pids: Iterable[int]) -> list[OpenFile]:
        """The files that these processes have written to and not closed, except logs."""
        files = []
        for pid in pids:
            own = [file for file in open_for_writing(pid) if not self._is_beside_the_point(file)]
            logs = {file.identity for file in own if file.kind() is Kind.LOG}
            files += [file for file in own if file.identity not in logs]
        return files

    def is_job(self, pid: int) -> bool:
        """Whether a training started this process after its first batch, itself or through other jobs."""
        if not self._readers or pid in self._early:
            return False
        parent = parent_of(pid)
        return parent in (0, 1, self._supervisor, *self._readers) or self.is_job(parent)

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

    def _is_standing(self, file: OpenFile) -> bool:
        """Whether it is of the kind that stays open for a whole training."""
        is_a_monitors = file.pid not in self._readers and file.kind() is Kind.RECORDS
        return (is_a_monitors or file.is_appended or file.identity in self._standing) and not self.is_job(file.pid)

    def _is_awaited(self, file: OpenFile, is_blocked: bool) -> bool:
        progress = self._progress.setdefault(file.identity, Progress(file))
        progress.update(file)
        now = time.monotonic()
        idle_s = now - progress.changed_at
        is_standing = self._is_standing(file)
        has_records = file.kind() is Kind.RECORDS
        if has_records and is_standing:
            return idle_s < QUIET_S and now - progress.bulk_at < PATIENCE_S
        if is_blocked or self._is_inherited(file):
            return idle_s < QUIET_S
        if has_records or file.is_appended or (is_standing and file.is_also_read):
            return idle_s < PATIENCE_S
        return True

    def _may_have_a_sequel(self, file: OpenFile) -> bool:
        may_be_a_log = self._is_standing(file) and file.kind() is Kind.RECORDS
        return not may_be_a_log and self._openings[file.path] <= MOST_REWRITES

    def _has_written(self, pid: int) -> bool:
        """Whether it has written more than its open files explain: to files that came and went between two looks."""
        if time.monotonic() - self._began > PATIENCE_S and not self.is_job(pid):
            return False
        sizes = {file.identity: file.size for file in open_for_writing(pid)}
        unexplained = bytes_written(pid) - sum(sizes.values())
        self._written[pid] = min(self._written.get(pid, unexplained), unexplained)
        if unexplained <= self._written[pid] + SLACK_BYTES:
            return False
        self._written[pid] = unexplained
        now = time.monotonic()
        self._jumps[pid] = [*(at for at in self._jumps.get(pid, []) if now - at < PATIENCE_S), now]
        return len(self._jumps[pid]) > JUMPS_OF_A_LOG * len(sizes)

    def _announce(self, awaited: list[OpenFile], busy: list[int]) -> None:
        """Names each file that takes a while, and each process that writes one small file after another."""
        now = time.monotonic()
        slow = [file for file in awaited if now - self._progress[file.identity].seen_at > ANNOUNCE_S]
        what = {shown_path(file.path): file.pid for file in slow}
        if busy and not awaited:
            what["its files"] = busy[0]
        for name, pid in what.items():
            if name not in self._said:
                self._said.add(name)
                self.say(f"waiting for {name_of(pid)} (process {pid}) to finish writing {name}; Ctrl-C cuts that short")


def shown_path(path: str) -> str:
    """Relative to the working folder, if it lies in there."""
    here = os.getcwd() + os.sep
    return path[len(here) :] if path.startswith(here) else path
