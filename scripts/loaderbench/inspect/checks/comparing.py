"""Reading the files that may be copies: the start of those with equal sizes, then all of those with equal starts."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import TypeVar

from loaderbench.errors import UserError
from loaderbench.inspect.checks.blanks import LARGEST_BLANK_BYTES, TINY_BYTES, is_blank
from loaderbench.inspect.checks.effort import Deadline, Effort
from loaderbench.inspect.checks.ledger import File, Ledger, Part
from loaderbench.inspect.checks.listing import HASH_BYTES
from loaderkit.files.trees import Tree

START_BYTES = 4096
BLOCK_BYTES = 1 << 20
TITLES = {Part.START: "comparing the starts of files", Part.WHOLE: "comparing whole files"}

Result = TypeVar("Result")


class Comparer:
    def __init__(self, tree: Tree, ledger: Ledger, effort: Effort) -> None:
        self.tree = tree
        self.ledger = ledger
        self.effort = effort
        self.unreadable: set[bytes] = set()  # the files that could not be opened

    def hash_suspects(self, part: Part) -> None:
        """Hashes this part of each file that may be a copy, as far as there is time."""
        total = self.ledger.find_suspects(part)
        read = self._hash_start if part is Part.START else self._hash_whole
        for file, file_hash in self._read_each(self.ledger.suspects(), read, TITLES[part], total):
            self.ledger.add_hash(part, file.key, file_hash)
            if file.size <= START_BYTES:  # its start is all of it
                self.ledger.add_hash(Part.WHOLE, file.key, file_hash)
        self.ledger.give_up_on_unread(part)

    def mark_blanks(self, total: int, medium: str) -> None:
        """Looks at one file of each of the `total` repeated contents, to see whether it is blank."""

        def read(file: File, _: Deadline) -> bool:
            return TINY_BYTES <= file.size <= LARGEST_BLANK_BYTES and is_blank(self.tree.read(file.name), medium)

        for file, blank in self._read_each(self.ledger.repeated_files(), read, "looking for blanks", total):
            if blank:
                self.ledger.add_blank(file.key)

    def _read_each(
        self, files: Iterator[File], read: Callable[[File, Deadline], Result | None], title: str, total: int
    ) -> Iterator[tuple[File, Result]]:
        """Yields each file with what `read` returns for it, unless that is None or the file can't be read."""
        deadline = Deadline(self.effort.reading_s)
        allowed = islice(files, self.effort.most_bucket_reads if self.tree.remote else None)

        def attempt(file: File) -> tuple[File, Result | None]:
            try:
                return file, read(file, deadline)
            except (UserError, OSError):
                self.unreadable.add(file.key)
                return file, None

        with self.effort.progress_bar(title, total) as bar:
            for file, result in self.tree.each(attempt, takewhile(lambda _: not deadline.has_passed, allowed)):
                bar.update()
                if result is not None:
                    yield file, result

    def _hash_start(self, file: File, _: Deadline) -> bytes:
        return hashlib.sha256(self.tree.head(file.name, START_BYTES)).digest()[:HASH_BYTES]

    def _hash_whole(self, file: File, deadline: Deadline) -> bytes | None:
        """Returns a file's hash, or None if the time ran out within it."""
        file_hash = hashlib.sha256()
        with self.tree.open(file.name) as stream:
            for start in range(0, file.size, BLOCK_BYTES):
                if start and deadline.has_passed:
                    return None
                file_hash.update(stream.read(BLOCK_BYTES))
        return file_hash.digest()[:HASH_BYTES]
