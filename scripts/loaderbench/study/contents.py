"""What identifies a user's files, so that a dataset is scanned again exactly when they change."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from loaderbench.host.disk import format_bytes, write_atomically
from loaderbench.locations import user_cache
from loaderbench.study.identity import digest
from loaderbench.workflow.telling import say
from loaderkit.files.trees import Tree
from loaderkit.parallel import batched, cores, in_processes, is_large, request_files

Names = Callable[[], Iterable[str]]


def stamp_digest(tree: Tree, names: Names) -> tuple[str, int]:
    """Of the files' names, sizes and times; and their bytes."""
    return _stamps(tree, names)[:2]


def _stamps(tree: Tree, names: Names) -> tuple[str, int, int]:
    stamps, total_bytes, count = hashlib.sha256(), 0, 0
    for name, size, stamp in tree.stamps(names()):
        stamps.update(os.fsencode(f"{name}\0{size},{stamp}\0"))
        total_bytes, count = total_bytes + size, count + 1
    return stamps.hexdigest(), total_bytes, count


def content_digest(tree: Tree, names: Names) -> tuple[str, int]:
    """Of the files' names and contents; and their bytes.

    They are read only when their sizes or times have changed since the last look, so a touch changes nothing.
    """
    stamps, total_bytes, count = _stamps(tree, names)
    if (memo := user_cache() / "folders" / digest(tree.root, stamps)).exists():
        return memo.read_text(), total_bytes
    if large := is_large(count, total_bytes):
        say(f"Reading {count:,} files ({format_bytes(total_bytes)}) in {tree.root} to see what has changed")

    def of_some(some: list[str]) -> bytes:
        request_files(map(tree.location, some))
        contents = hashlib.sha256()
        for name in some:
            contents.update(os.fsencode(name) + b"\0")
            # The scan names unreadable files.
            with suppress(OSError), open(tree.location(name), "rb", buffering=0) as file:  # noqa: PTH123
                while block := file.read(1 << 16):
                    contents.update(block)
        return contents.digest()

    with in_processes(of_some, cores() if large else 1) as run:
        contents = hashlib.sha256(b"".join(run(batched(names(), lambda: 256)))).hexdigest()
    with suppress(OSError):  # it only saves time
        write_atomically(memo, contents)
    return contents, total_bytes
