"""The files that a process has open for writing, and which of them are logs. It is all read from /proc."""

from __future__ import annotations

import glob
import os
import re
import stat
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from ..protocol import read_words

STDOUT = 1
STDERR = 2
SAMPLE_BYTES = 4096  # of a file's start, by which text is told from binary data
# Kernel files, libraries' shared memory, and what has no path, such as a pipe.
NOT_FILES = re.compile(r"/proc/|/sys/|/dev/shm/(torch_|sem\.|psm_|ldshm_|nccl|cuda|__KMP)|(?!/)")
BINARY_LOG = re.compile(r"tfevents|\.wandb$|(^|[._-])(lock|lck|pid)(\.mdb)?$", re.IGNORECASE)
TEXT_LOG = re.compile(r"\.(log|out|err)$", re.IGNORECASE)
LINES = re.compile(r"\.(txt|csv|tsv|jsonl|ndjson)$", re.IGNORECASE)
DATABASE = re.compile(r"\.(db|sqlite3?)(-wal|-shm|-journal)?$", re.IGNORECASE)
CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x1a]")


class Kind(Enum):
    LOG = "a log or a lock, which is whole wherever it ends"
    RECORDS = "lines of text or a database, which may be a log or a result"
    DATA = "anything else, such as a checkpoint"


class OpenFile(NamedTuple):
    pid: int
    descriptor: int
    path: str
    identity: str  # the same in every process, and after a rename
    flags: int
    size: int
    modified: float

    @property
    def is_appended(self) -> bool:
        return bool(self.flags & os.O_APPEND)

    @property
    def is_also_read(self) -> bool:
        return self.flags & os.O_ACCMODE == os.O_RDWR

    def kind(self) -> Kind:
        """Classifies the file by its name and its first bytes."""
        name = os.path.basename(self.path)
        if BINARY_LOG.search(name):
            return Kind.LOG
        if DATABASE.search(name):
            return Kind.RECORDS
        start = self._first_bytes()
        if CONTROL_BYTES.search(start):
            return Kind.DATA
        if TEXT_LOG.search(name) or self.descriptor == STDERR:
            return Kind.LOG
        is_unflushed_output = not start and self.descriptor == STDOUT
        if LINES.search(name) or b"\n" in start or is_unflushed_output:
            return Kind.RECORDS
        return Kind.DATA

    def _first_bytes(self) -> bytes:
        # Opening and closing the file here would drop this process's POSIX locks on it. Files that are open for both
        # reading and writing may have such locks.
        if self.pid == os.getpid() and self.is_also_read:
            return b""
        with suppress(OSError):
            pinned = os.open(f"/proc/{self.pid}/fd/{self.descriptor}", os.O_PATH)
            try:
                # By now the descriptor may be a pipe's, and reading that would block or take the script's data.
                if _identity(os.fstat(pinned)) == self.identity:
                    with open(f"/proc/self/fd/{pinned}", "rb") as file:
                        return file.read(SAMPLE_BYTES)
            finally:
                os.close(pinned)
        return b""


def open_for_writing(pid: int) -> list[OpenFile]:
    """Returns the regular, named files that a process has open for writing. A process that has ended has none."""
    files = []
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):  # it was closed meanwhile
                if file := _describe_if_open_for_writing(pid, int(descriptor)):
                    files.append(file)
    return files


def _describe_if_open_for_writing(pid: int, descriptor: int) -> OpenFile | None:
    link = f"/proc/{pid}/fd/{descriptor}"
    path = os.readlink(link)
    if NOT_FILES.match(path):
        return None
    flags = int(_proc_field(f"/proc/{pid}/fdinfo/{descriptor}", "flags"), 8)
    if flags & os.O_ACCMODE == os.O_RDONLY:
        return None
    status = os.stat(link)
    if not stat.S_ISREG(status.st_mode) or not status.st_nlink:
        return None
    return OpenFile(pid, descriptor, path, _identity(status), flags, status.st_size, status.st_mtime)


def _identity(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"


def bytes_written(pid: int) -> int:
    """Returns what the process and its finished children have written to disks, in whole pages, or 0 if unknown."""
    with suppress(OSError):
        return int(_proc_field(f"/proc/{pid}/io", "write_bytes"))
    return 0


def parent_of(pid: int) -> int:
    """Returns the parent's id, or 0 if the process has ended."""
    with suppress(OSError):
        return int(_proc_field(f"/proc/{pid}/status", "PPid"))
    return 0


def descendants(pid: int, thread: int | None = None) -> list[int]:
    """Returns the descendants of a process, or only those of one of its threads."""
    pids = []
    for file in glob.glob(f"/proc/{pid}/task/{thread or '*'}/children"):
        for child in map(int, read_words(file)):
            pids += [child, *descendants(child)]
    return pids


def name_of(pid: int) -> str:
    """Returns the program's name without its arguments, which may be secrets."""
    with suppress(OSError):
        return _proc_field(f"/proc/{pid}/status", "Name")
    return "ended"


def _proc_field(file: str, key: str) -> str:
    with open(file, encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith(f"{key}:"):
                return line.partition(":")[2].strip()
    raise OSError(f"{file} has no {key}")
