"""The files that turn out unreadable while a loader runs: naming each once, counting them, and remembering them."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from loaderkit.dataset.left_out import MOST_NAMED, LeftOut, is_allowed, warn
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of


class SharedNotes:
    """A dictionary of strings, kept in a file, so that all threads, workers, ranks and later runs share it.

    Each change is a line that is appended, so a process has to read only the lines that are new to it.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._notes: dict[str, str] = {}
        self._read_up_to = 0

    def current(self) -> dict[str, str]:
        """Returns a copy of all the notes."""
        if not self._file.exists():
            return {}
        with self._up_to_date():
            return dict(self._notes)

    def add(self, key: str, text: str) -> tuple[bool, int]:
        """Adds a note unless that key has one. Returns whether it is new, and how many notes there are."""
        with self._up_to_date() as file:
            is_new = key not in self._notes
            if is_new:
                self._append(file, key, text)
            return is_new, len(self._notes)

    def remove(self, key: str) -> None:
        with self._up_to_date() as file:
            if key in self._notes:
                self._append(file, key, None)

    @contextmanager
    def _up_to_date(self) -> Iterator[BinaryIO]:
        """Gives the file, locked and read to its end."""
        with self._file.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                self._read_new_lines(file)
                yield file
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing wouldn't do that if a worker was forked meanwhile

    def _read_new_lines(self, file: BinaryIO) -> None:
        file.seek(self._read_up_to)
        for line in file.readlines():
            if not line.endswith(b"\n"):  # a partial line: its writer was killed, or the disk was full
                file.truncate(self._read_up_to)
                return
            key, text = json.loads(line)
            if text is None:
                self._notes.pop(key, None)
            else:
                self._notes[key] = text
            self._read_up_to += len(line)

    def _append(self, file: BinaryIO, key: str, text: str | None) -> None:
        file.write(json.dumps([key, text]).encode() + b"\n")
        file.flush()
        self._read_new_lines(file)


@dataclass(frozen=True)
class FaultLog:
    """What the loaders of one dataset have found wrong with its files since it was listed."""

    source: Source
    left_out: LeftOut  # the samples that were already left out when the dataset was listed
    max_unreadable: float | None
    unreadable: SharedNotes  # the reason, by the file's path or URL
    remarks: SharedNotes  # how conversion harmed a readable file, by the file's path or URL

    def report(self, location: str, reason: str, consequence: str | None) -> None:
        """Records an unreadable file, and raises UserError if too many are now unreadable.

        The first process to report a file prints a warning that ends with `consequence`, unless that is None.
        """
        is_new, count = self.unreadable.add(location, reason)
        if is_new and consequence:
            warn(self.source.path, f"{self._name_of(location)} can't be read ({reason}), so {consequence}")
        self._require_few(count)

    def remark(self, location: str, remark: str) -> None:
        """Records how conversion harmed a file. Only the first MOST_NAMED files get a warning right away."""
        is_new, count = self.remarks.add(location, remark)
        if is_new and count <= MOST_NAMED:
            warn(self.source.path, f"{self._name_of(location)} {remark}")

    def require_few(self) -> None:
        """Raises UserError if the recorded files and those left out at listing together exceed `max_unreadable`."""
        self._require_few(len(self.unreadable.current()))

    def say(self) -> None:
        """Prints a warning of all that is recorded."""
        headings = {
            "found unreadable, and replaced by other samples in training or left out in validation": self.unreadable,
            "changed by their conversion": self.remarks,
        }
        for heading, notes in headings.items():
            names = self._described(notes)
            if names:
                warn(self.source.path, f"{heading} ({len(names):,}): {some_of(names, MOST_NAMED)}")

    def _require_few(self, recorded: int) -> None:
        count = recorded + len(self.left_out.unreadable)
        total = self.left_out.total
        if is_allowed(count, total, self.max_unreadable):
            return
        names = some_of(self._described(self.unreadable) + self.left_out.unreadable)
        raise UserError(
            f"at least {count:,} of the {total:,} {self.source.traits.noun}s in {self.source.path} can't be read: "
            f"{names}. Restore them, or give make_loader a larger share as `max_unreadable`"
        )

    def _described(self, notes: SharedNotes) -> list[str]:
        return [f"{self._name_of(location)} ({text})" for location, text in notes.current().items()]

    def _name_of(self, location: str) -> str:
        return location.removeprefix(f"{self.source.path}/")
