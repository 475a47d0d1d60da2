"""Checking a recording or a video without holding it in memory, as one file may have gigabytes."""

import hashlib
import io
from collections.abc import Callable
from typing import Any, BinaryIO

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import HASH_LENGTH, Source, content_hash
from loaderkit.errors import Unreadable
from loaderkit.media import medium
from loaderkit.media.checked import Checked, Content, Loaded

LARGEST_FILE = 2_000_000_000  # bytes; stores and loaders hold a whole file in memory
BLOCK_BYTES = 1 << 20


class LongFiles(medium.Medium):
    """A medium whose samples are decoded bit by bit."""

    only_glances = False  # set by `inspect`: decode only the start of a long file, and don't convert or hash it

    def examine(self, file: BinaryIO) -> tuple[Content, Target]:
        """Returns what the file holds, with a copy if it needs one, and facts for its target. Raises `Unreadable`."""
        raise NotImplementedError

    def examine_header(self, file: BinaryIO) -> tuple[Content, Target] | None:
        """Returns what `examine` would for an intact file, from its header alone, or None if it must be decoded."""
        return None

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        return _checked_by(self._check_whole, file)

    def check_header(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        return _checked_by(self._check_header, file)

    def load(self, file: Any, target: Target, size: tuple[int, int], dataset: Dataset, decode: bool = False) -> Loaded:
        """Always decodes the whole file, as a transform's decoder may take a cut-off file for a short one."""
        checked = _checked_by(self._check_whole, file)
        if isinstance(checked, str):
            raise Unreadable(checked)
        if checked.content.encoded:
            return Loaded(checked.content.encoded, is_plain=False)
        return Loaded(file, is_plain=True)

    def _check_whole(self, file: BinaryIO, length: int) -> Checked:
        content, facts = self.examine(file)
        if content.encoded:
            return Checked(content, content_hash(content.encoded), len(content.encoded), length, facts)
        digest = "" if self.only_glances else _content_hash_of(file)
        return Checked(content, digest, length, length, facts)

    def _check_header(self, file: BinaryIO, length: int) -> Checked:
        stated = self.examine_header(file)
        if stated is None:
            file.seek(0)
            return self._check_whole(file, length)
        content, facts = stated
        return Checked(content, "", length, length, facts)


def _checked_by(check: Callable[[BinaryIO, int], Checked], file: str | bytes) -> Checked | str:
    """Opens a path or bytes, and calls `check` with the file and its length. Returns the reason if it is unreadable."""
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as opened:  # noqa: PTH123
            length = size_of(opened)
            if not length:
                return "it is empty"
            if length > LARGEST_FILE:
                return f"it has over {LARGEST_FILE // 10**9} GB; cut it into shorter ones"
            return check(opened, length)
    except Unreadable as error:
        return str(error)
    except OSError as error:
        return str(error.strerror)


def size_of(file: BinaryIO) -> int:
    """Returns the file's length in bytes, and leaves the file at its start."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def bytes_at(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def _content_hash_of(file: BinaryIO) -> str:
    """Returns what `content_hash` gives for all the file's bytes."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()[:HASH_LENGTH]
