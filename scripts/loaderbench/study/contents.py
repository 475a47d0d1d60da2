"""What identifies a user's files, so that a dataset is scanned again exactly when they change."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from loaderbench.host.disk import format_bytes, write_atomically
from loaderbench.locations import user_cache
from loaderbench.study.identity import digest
from loaderbench.workflow.telling import say
from loaderkit.files.trees import Tree
from loaderkit.parallel import batched, cores, in_processes, is_large, request_files

Names = Callable[[], Iterable[str]]
FILES_PER_TASK = 256
BLOCK_BYTES = 1 << 16


class Files(NamedTuple):
    digest: str
    bytes: int
    number: int


def stamp_digest(tree: Tree, names: Names) -> Files:
    """Takes a digest of the files' names, sizes and times."""
    stamps = hashlib.sha256()
    total_bytes = 0
    number = 0
    for name, size, stamp in tree.stamps(names()):
        stamps.update(os.fsencode(f"{name}\0{size},{stamp}\0"))
        total_bytes += size
        number += 1
    return Files(stamps.hexdigest(), total_bytes, number)


def content_digest(tree: Tree, names: Names) -> Files:
    """Takes a digest of the files' names and contents, so that a new modification time alone doesn't change it.

    The digest is cached, and the files are read again only if their names, sizes or times have changed.
    """
    stamped = stamp_digest(tree, names)
    memo = user_cache() / "folders" / digest(tree.root, stamped.digest)
    if memo.exists():
        return stamped._replace(digest=memo.read_text())
    processes = 1
    if is_large(stamped.number, stamped.bytes):
        say(f"Reading {stamped.number:,} files ({format_bytes(stamped.bytes)}) in {tree.root} to see what has changed")
        processes = cores()

    def digest_of(batch: list[str]) -> bytes:
        request_files(map(tree.location, batch))
        contents = hashlib.sha256()
        for name in batch:
            contents.update(os.fsencode(name) + b"\0")
            # An unreadable file is skipped here. The scan reports it later.
            with suppress(OSError), open(tree.location(name), "rb", buffering=0) as file:  # noqa: PTH123
                while block := file.read(BLOCK_BYTES):
                    contents.update(block)
        return contents.digest()

    with in_processes(digest_of, processes) as run:
        of_batches = b"".join(run(batched(names(), lambda: FILES_PER_TASK)))
    of_all = hashlib.sha256(of_batches).hexdigest()
    with suppress(OSError):  # it only saves time
        write_atomically(memo, of_all)
    return stamped._replace(digest=of_all)
