"""Reading a WebDataset tar file, in which the members that share a name up to its first dot are one sample."""

import re
import tarfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, is_hidden
from loaderkit.layouts.common.compressed import DAMAGE_ERRORS, decompressed

MEMBER_NAME = re.compile(r"(?P<key>(?:.*/|)[^.]+)\.(?P<part>[^/]*)")
GZIP_START = b"\x1f\x8b"
MOST_PADDING = 1 << 22  # zero bytes after the last member; with more, the file was allocated but never fully written


class Group(NamedTuple):
    """The members of one sample."""

    key: str  # the name that they share
    parts: dict[str, bytes]  # by the rest of their name, such as jpg or cls
    end: int  # how many bytes of the file have been read


def read_groups(tree: Tree, name: str, block_bytes: int) -> Generator[Group, None, None]:
    """Yields the samples of a tar file. Raises if the file is cut off or damaged, even between two samples."""
    key = ""
    parts: dict[str, bytes] = {}
    end = 0
    try:
        with _open_tar(tree, name, block_bytes) as (archive, file):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # `tarfile` would keep them all
                match = MEMBER_NAME.fullmatch(member.name)
                if not match or not member.isreg() or _is_hidden_member(member.name):
                    continue
                if parts and match["key"] != key:
                    yield Group(key, parts, end)
                    parts = {}
                key = match["key"]
                part = match["part"].lower()
                if part in parts:
                    raise UserError(f"{tree.location(name)} has {member.name} twice")
                parts[part] = archive.extractfile(member).read()  # type: ignore[union-attr]
                end = min(file.tell(), archive.offset)  # the file is read ahead of the archive
            _require_proper_end(archive)
    except (tarfile.TarError, *DAMAGE_ERRORS) as error:
        raise UserError(f"{tree.location(name)} is cut off, or is no tar file ({error})") from None
    if parts:
        yield Group(key, parts, tree.size(name))


@contextmanager
def _open_tar(tree: Tree, name: str, block_bytes: int) -> Iterator[tuple[tarfile.TarFile, BinaryIO]]:
    """Opens a tar file as a stream of members, and also yields the underlying binary file.

    A gzipped file is decompressed here, as `tarfile` would not check gzip's checksum.
    """
    file: Any
    with tree.open(name, block_bytes) as file:
        stream = decompressed(file, ".gz") if file.peek(2).startswith(GZIP_START) else file
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            yield archive, file


def _is_hidden_member(name: str) -> bool:
    return any(map(is_hidden, name.removeprefix("./").split("/")))


def _require_proper_end(archive: tarfile.TarFile) -> None:
    """Raises unless only zeros are left, as `tarfile` stops silently at any header that is missing or damaged."""
    rest = archive.fileobj.read(MOST_PADDING + 1)
    if not rest or len(rest) > MOST_PADDING or rest.strip(b"\0"):
        raise tarfile.ReadError(f"it breaks off after {archive.offset:,} bytes")
