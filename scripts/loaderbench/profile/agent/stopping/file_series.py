"""Deciding whether to wait for a process's next file, when it writes several one after another.

The roles are the rows of the second table under "Files that are being written" in docs/profile-method.md.

A *look* is one poll of the process's open files. A *brief* file is opened and closed between two looks. A *heartbeat*
is a file that is rewritten for as long as the process lives, so there is no point in waiting for it.
"""

from __future__ import annotations

import heapq
import math
import os
import time
from collections import Counter
from contextlib import suppress
from enum import Enum

from .open_files import bytes_written, descendants, open_for_writing, parent_of
from .write_timeouts import PATIENCE_S, QUIET_S

EVENTS_SUFFIX = ".events"
SLACK_BYTES = 8192  # Linux counts written bytes in whole pages
# An open log may raise the count of unexplained bytes this often in PATIENCE_S, as Linux counts its last page again
# each time that the page has reached the disk.
JUMPS_OF_A_LOG = 2
MOST_REWRITES = 2  # a file that is opened more often is rewritten for ever, as a heartbeat is
MOST_FILES = 100  # files of the script itself that are waited for, as it may go on saving for ever
MOST_LISTED = 20_000  # entries of folders, in one search for new paths
SEARCH_S = 1  # between two such searches


class Role(Enum):
    SCRIPT = "a process that trains, with its threads"
    JOB = "started after the training had begun"
    EARLY = "started before that, as a monitor is"


class FileSeries:
    """The files that one process writes one after another."""

    def __init__(self, pid: int, role: Role) -> None:
        self.wrote_at = -math.inf  # when it was last seen at work on the series
        self._role = role
        self._brief_files = BriefFiles(pid)
        self._new_paths = NewPaths(pid)
        self._open: set[str] = set()
        self._openings: Counter[str] = Counter()
        self._began = time.monotonic()
        self._looked_at = self._began
        self._paused_s = 0.0  # the total time with no file to wait for, since the first file

    def admits(self, path: str) -> bool:
        """Returns whether this open file may be waited for."""
        return path in self._open or not self._has_too_many_files()

    def _has_too_many_files(self) -> bool:
        return self._role is Role.SCRIPT and sum(self._openings.values()) >= MOST_FILES

    def update(self, paths: set[str]) -> bool:
        """Takes the paths that are being waited for now, and returns whether to wait for a further file.

        The answer is no unless the process has written a new file since the last look. It then depends on its role.
        """
        now = time.monotonic()
        if not paths and self.wrote_at > -math.inf:
            self._paused_s += now - self._looked_at
        self._looked_at = now
        self._openings.update(paths - self._open)
        self._open = paths

        has_a_new_file = any(self._openings[path] <= MOST_REWRITES for path in paths)
        had_brief_files = self._brief_files.check_for_new()
        if not (has_a_new_file or had_brief_files):
            return False
        self.wrote_at = now
        if self._role is Role.SCRIPT:  # a queue of checkpoints has hardly any pauses, and an autosave has long ones
            return self._paused_s < PATIENCE_S and not self._has_too_many_files()
        if self._role is Role.JOB:  # such as an evaluation, which is left to finish
            return True
        return has_a_new_file or self._may_be_more_than_a_heartbeat(now)

    def _may_be_more_than_a_heartbeat(self, now: float) -> bool:
        """Returns whether an early process's brief files are worth waiting for.

        They may be one heartbeat, over and over. So after PATIENCE_S, they count only while a folder gains entries.
        """
        self._new_paths.search()
        return now - self._began < PATIENCE_S or now - self._new_paths.found_at < QUIET_S

    def was_under_way(self) -> bool:
        """Returns whether the process was just writing several files, and may have more that won't be waited for."""
        has_several = self._brief_files.were_seen or sum(self._openings.values()) > 1
        is_cut_short = self._role is Role.EARLY or self._paused_s >= PATIENCE_S or self._has_too_many_files()
        return has_several and is_cut_short and time.monotonic() - self.wrote_at < self._longest_pause_s()

    def _longest_pause_s(self) -> float:
        return QUIET_S if self._role is Role.EARLY else PATIENCE_S


class BriefFiles:
    """Files that came and went between two looks. They show as written bytes that no open file explains."""

    def __init__(self, pid: int) -> None:
        self.were_seen = False
        self._pid = pid
        self._unexplained = math.inf
        self._jumps: list[float] = []  # when those bytes grew
        self._event_sizes: dict[str, int] = {}  # the agent's own file still explains its bytes once it is closed
        # Linux adds a child's count to its parent's when the child ends. What a child that is already here writes, as a
        # worker does with the agent's events, is no file of the parent's.
        self._bytes_by_child = {child: 0 for child in descendants(pid) if parent_of(child) == pid}

    def check_for_new(self) -> bool:
        """Reads the process's count of bytes, and returns whether it shows such files since the last call."""
        files = open_for_writing(self._pid)
        self._event_sizes.update({file.identity: file.size for file in files if file.path.endswith(EVENTS_SUFFIX)})
        sizes = {**self._event_sizes, **{file.identity: file.size for file in files}}
        ended = self._ended_children()
        written = bytes_written(self._pid)
        if self._ended_children() != ended:  # it isn't sure whether the count includes that child
            return False
        unexplained = written - sum(sizes.values()) - sum(self._bytes_by_child[child] for child in ended)
        self._unexplained = min(self._unexplained, unexplained)
        if unexplained <= self._unexplained + SLACK_BYTES:
            return False
        self._unexplained = unexplained
        now = time.monotonic()
        self._jumps = [at for at in self._jumps if now - at < PATIENCE_S]
        self._jumps.append(now)
        if len(self._jumps) <= JUMPS_OF_A_LOG * len(sizes):
            return False
        self.were_seen = True
        return True

    def _ended_children(self) -> set[int]:
        """Updates the counts of the children that are left, and returns the others."""
        for child, known in self._bytes_by_child.items():
            self._bytes_by_child[child] = max(known, bytes_written(child))
        return {child for child in self._bytes_by_child if parent_of(child) != self._pid}


class NewPaths:
    """Notices that a folder fills up, below a process's working folder or a folder that its command names."""

    def __init__(self, pid: int) -> None:
        self.found_at = -math.inf
        self._pid = pid
        self._searched_at = -math.inf
        self._most_entries: dict[str, int] = {}

    def search(self) -> None:
        """Sets `found_at` if a folder has gained entries.

        The search is limited, as a dataset may lie among the folders. So it begins with those that changed last.
        """
        if time.monotonic() - self._searched_at < SEARCH_S:
            return
        folders = [(-math.inf, root) for root in sorted(self._roots())]
        listed = 0
        while folders and listed < MOST_LISTED:
            _, folder = heapq.heappop(folders)
            with suppress(OSError):
                entries = list(os.scandir(folder))
                listed += len(entries)
                if len(entries) > self._most_entries.setdefault(folder, len(entries)):
                    self._most_entries[folder] = len(entries)
                    self.found_at = time.monotonic()
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        heapq.heappush(folders, (-entry.stat().st_mtime, entry.path))
        self._searched_at = time.monotonic()

    def _roots(self) -> set[str]:
        with suppress(OSError), open(f"/proc/{self._pid}/cmdline", "rb") as command:
            working_folder = os.readlink(f"/proc/{self._pid}/cwd")
            words = os.fsdecode(command.read()).split("\0")
            named = (os.path.join(working_folder, word.rpartition("=")[2]) for word in words)  # also --out=PATH
            return {os.path.normpath(path) for path in (working_folder, *named) if os.path.isdir(path)}
        return set()
