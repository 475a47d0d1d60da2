"""A user's files, on a disk or in a bucket. Names are relative to the root, and a folder's ends in a slash."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.parallel import no_progress

# What archivers and file servers leave behind without a leading dot.
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"}
# The endings of plain text, of text with a document on each line, and of compressed files.
PLAIN = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".raw", ".tokens")
LINES = (".jsonl", ".ndjson", ".json")
COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
# A path that ends so names a file of a dataset, and not its folder.
OF_FILES = (*PLAIN, *LINES, *COMPRESSED, ".csv", ".tsv", ".psv", ".yaml", ".yml", ".tar", ".tgz", ".parquet")
PARTS_OF_A_BUCKET = 3  # in "s3://bucket", split at its slashes
IN_ASCII_LOCALE = sys.getfilesystemencoding() == "ascii"

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_NAMES


def as_text(name: str) -> str:
    """Returns a file's name as it reads in UTF-8. In an ASCII locale, Python gives escapes for all other characters."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape") if IN_ASCII_LOCALE else name


def as_path(name: str) -> str:
    """Returns a file's name as Python can open it in this locale."""
    return os.fsdecode(name.encode(errors="surrogateescape")) if IN_ASCII_LOCALE else name


def suffix_of(name: str) -> str:
    """Returns a file's ending in lower case, with its dot, or an empty text."""
    _, dot, ending = name.rpartition(".")
    return f".{ending.lower()}" if dot and "/" not in ending else ""


def uncompressed(name: str) -> str:
    """Returns a file's name without the ending of its compression."""
    return name.rpartition(".")[0] if suffix_of(name) in COMPRESSED else name


class CannotList(UserError):
    """A folder can't be listed."""


class Listing(NamedTuple):
    """What lies directly in a folder and is not hidden, sorted."""

    files: list[str]
    folders: list[str]
    whole: bool = True  # false if it is only the first page of a bucket's listing


class Tree:
    """The files below a folder on a disk. Links are followed, unless they lead back to a folder that they are in."""

    remote = False
    wanted: Any = None  # the `Wanted` files that a layout is looking for, if they aren't images
    without = ""  # a pattern of files that the user leaves out, and that are therefore no samples

    def __init__(self, root: str) -> None:
        self.root = root
        self._listings: dict[str, Listing] = {}
        self.links_back: set[str] = set()  # the links to an enclosing folder seen so far, which are not followed
        self.broken_links: set[str] = set()  # those seen so far
        self.progress: Callable[[], None] = no_progress  # is called while it lists, for whoever watches for a hang

    def location(self, name: str) -> str:
        """Returns the whole path or URL."""
        return f"{self.root}/{name}".removesuffix("/")

    def glimpse(self, folder: str) -> Listing:
        """Returns what lies directly in a folder, as far as that is quick to find out. It is listed only once."""
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        return self._listings[folder]

    def subfolders(self, folder: str) -> list[str]:
        """Returns the names of the folders directly in a folder, sorted and without the hidden ones."""
        return sorted(name for name, is_folder in self._scan(folder) if is_folder and not is_hidden(name))

    def _list(self, folder: str) -> Listing:
        visible = sorted(entry for entry in self._scan(folder) if not is_hidden(entry[0]))
        files = [name for name, is_folder in visible if not is_folder]
        folders = [name for name, is_folder in visible if is_folder]
        return Listing(files, folders)

    def walk(self, folder: str = "") -> Iterator[tuple[str, bool]]:
        """Yields each file's name and whether it is hidden, in sorted order. A hidden folder is one item."""
        entered = [(folder, iter(sorted(self._scan(folder))))]  # no recursion, as folders may be thousands deep
        while entered:
            folder, entries = entered[-1]
            for name, is_folder in entries:
                if is_folder and not is_hidden(name):
                    inner = f"{folder}{name}/"
                    entered.append((inner, iter(sorted(self._scan(inner)))))
                    break
                yield folder + name, is_hidden(name)
            else:
                entered.pop()

    def holds(self, folder: str, wanted: Callable[[str], bool]) -> bool:
        """Returns whether a folder has a wanted file at any depth."""
        for name, is_folder in self._scan(folder):  # this is unsorted, and so can stop early in a large folder
            if not (is_folder or is_hidden(name)) and wanted(folder + name):
                return True
        return any(not hidden and wanted(name) for name, hidden in self.walk(folder))

    def _scan(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yields each entry's name, and whether it is a folder. A broken link is a file, which is then unreadable."""
        try:
            with os.scandir(as_path(self.location(folder))) as entries:
                for entry in entries:
                    self.progress()
                    is_broken = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110  (pathlib may raise)
                    if is_broken:
                        self.broken_links.add(folder + entry.name)
                    if is_broken or entry.is_file():
                        yield entry.name, False
                    elif entry.is_symlink() and entry.is_dir() and self._leads_back(entry.path, folder):
                        self.links_back.add(folder + entry.name)
                    elif entry.is_dir():
                        yield entry.name, True
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise CannotList(
                    f"the folders in {self.location(folder[:80])}... are nested {folder.count('/'):,} deep, which "
                    "makes their paths longer than the system allows; move those files higher up"
                ) from None
            raise CannotList(f"cannot list {self.location(folder)}: {error.strerror}") from None

    def _leads_back(self, link: str, folder: str) -> bool:
        """Returns whether a link in this folder leads to, or above, one of the folders on the way here."""
        target = Path(link).resolve()
        passed = Path(as_path(self.root)).resolve()
        for name in ("", *as_path(folder).split("/")):
            passed /= name
            if passed.is_symlink():
                passed = passed.resolve()
            if passed.is_relative_to(target):
                return True
        return False

    def is_file(self, name: str) -> bool:
        return os.path.isfile(as_path(self.location(name)))  # noqa: PTH113  (pathlib is slower, here and below)

    def starting_with(self, name: str) -> list[str]:
        """Returns the files whose names begin with `name`, in case `glimpse` missed them. On a disk it misses none."""
        return []

    def read(self, name: str) -> bytes:
        with open(as_path(self.location(name)), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def open(self, name: str, block_bytes: int = io.DEFAULT_BUFFER_SIZE) -> BinaryIO:
        try:
            return open(as_path(self.location(name)), "rb", buffering=block_bytes)  # noqa: PTH123
        except OSError as error:
            raise UserError(f"cannot read {self.location(name)}: {error.strerror}") from None

    def head(self, name: str, length: int) -> bytes:
        """Returns a file's first bytes."""
        with self.open(name, length) as file:
            return file.read(length)

    def size(self, name: str) -> int:
        return self.stamp(name)[0]

    def stamp(self, name: str) -> tuple[int, str]:
        """Returns a file's size, and a text that changes whenever the file does. A missing file has 0 and no text."""
        try:
            status = os.stat(as_path(self.location(name)))  # noqa: PTH116
        except OSError:
            return 0, ""
        return status.st_size, f"{status.st_mtime_ns},{status.st_ctime_ns}"

    def stamps(self, names: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        """Returns each file's name with its `stamp`."""
        return ((name, *self.stamp(name)) for name in names)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Maps a function that reads from this tree over the items. In a bucket, many of the calls run at once."""
        return map(function, items)


def open_tree(root: str) -> Tree:
    """Returns the tree of a folder or of an s3:// URL."""
    if not root.startswith("s3://"):
        return Tree(root)
    from loaderkit.files.bucket_tree import Bucket

    return Bucket(root)


def located(source: Source, path: str) -> Source:
    """Returns a copy of the source that points at `path`, which may be a URL.

    `path` may also name a table, an annotations file or a pattern of shards. The source's `path` is then the folder,
    and its setting `file` is the rest.
    """
    is_remote = path.startswith("s3://")
    if is_remote:
        path = path.rstrip("/")
    else:
        local = Path(os.path.expanduser(as_path(path)))  # noqa: PTH111  (pathlib refuses ~nobody)
        if local.is_dir():
            return replace(source, path=str(local.resolve()))
        path = str(local.absolute())

    parts = path.split("/")
    first = _first_part_of_file(parts)
    if first is None or (is_remote and first < PARTS_OF_A_BUCKET):
        return replace(source, path=path)
    if parts[first - 1].lower() == "annotations":  # COCO's images lie beside that folder
        first -= 1
    root = "/".join(parts[:first])
    if not root.startswith("s3://"):
        root = os.path.realpath(root or "/")  # pathlib raises on a loop
    return replace(source, path=root, own=source.own | {"file": "/".join(parts[first:])})


def _first_part_of_file(parts: list[str]) -> int | None:
    """Returns the first of a path's parts that is a pattern or a dataset's file, or None if it names only a folder."""
    for place, part in enumerate(parts):
        if "{" in part or "*" in part:
            return place
    return len(parts) - 1 if suffix_of(parts[-1]) in OF_FILES else None
