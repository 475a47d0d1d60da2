"""Checking a recording or a video without holding it in memory, as one file may have gigabytes."""

import hashlib
import io
from typing import BinaryIO

from loaderkit.dataset.manifest import Source, Target, content_hash
from loaderkit.media import medium
from loaderkit.media.image.checking import Checked
from loaderkit.media.image.images import Picture

LARGEST_FILE = 2_000_000_000  # bytes; stores and loaders hold one in memory
BLOCK_BYTES = 1 << 20


class Unreadable(ValueError):
    """Its message says why."""


class LongFiles(medium.Medium):
    """A medium whose samples are decoded bit by bit."""

    only_glances = False  # a first look decodes only the start of a long file, and neither converts nor hashes it

    def examine(self, file: BinaryIO) -> tuple[Picture, Target]:
        """What the file is, with a copy if it needs one, and the facts for its target. Raises `Unreadable`."""
        raise NotImplementedError

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        try:
            with io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as opened:  # noqa: PTH123
                return self._checked(opened)
        except Unreadable as error:
            return str(error)
        except OSError as error:
            return str(error.strerror)

    def _checked(self, file: BinaryIO) -> Checked:
        if not (size := size_of(file)):
            raise Unreadable("it is empty")
        if size > LARGEST_FILE:
            raise Unreadable(f"it has over {LARGEST_FILE // 10**9} GB; cut it into shorter ones")
        picture, facts = self.examine(file)
        if picture.encoded:
            return Checked(picture, content_hash(picture.encoded), len(picture.encoded), size, facts)
        return Checked(picture, "" if self.only_glances else _content_hash_of(file), size, size, facts)


def size_of(file: BinaryIO) -> int:
    """Its bytes. The file is then at its start."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def bytes_at(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start)
    return file.read(length)


def _content_hash_of(file: BinaryIO) -> str:
    """What `content_hash` gives for all its bytes."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()[: len(content_hash(b""))]
