"""A user's files, on a disk or in a bucket. Names are relative to the root, and a folder's ends in a slash."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from loaderkit.dataset.manifest import Source, UserError

# What archivers and file servers leave behind without a leading dot.
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"}
PLAIN = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".raw", ".tokens")
LINES = (".jsonl", ".ndjson", ".json")
COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
# A path that ends so names a file of a dataset, and not its folder.
OF_FILES = (*PLAIN, *LINES, *COMPRESSED, ".csv", ".tsv", ".psv", ".yaml", ".yml", ".tar", ".tgz", ".parquet")
IN_ASCII_LOCALE = sys.getfilesystemencoding() == "ascii"

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_NAMES


def as_text(name: str) -> str:
    """A file's name as it reads in UTF-8. In an ASCII locale, Python gives escapes for all other characters."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape") if IN_ASCII_LOCALE else name


def as_path(name: str) -> str:
    """A file's name as Python can open it in this locale."""
    return os.fsdecode(name.encode(errors="surrogateescape")) if IN_ASCII_LOCALE else name


def suffix_of(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return f".{ending.lower()}" if dot and "/" not in ending else ""


def uncompressed(name: str) -> str:
    return name.rpartition(".")[0] if suffix_of(name) in COMPRESSED else name


class CannotList(UserError):
    pass


class Listing(NamedTuple):
    """What lies directly in a folder and is not hidden, sorted."""

    files: list[str]
    folders: list[str]
    whole: bool = True  # of a bucket there is only the first page


class Tree:
    """On a disk. Links are followed, unless they lead back to a folder that they are in."""

    remote = False
    wanted: Any = None  # the files that a source is looking for, if they aren't images

    def __init__(self, root: str) -> None:
        self.root, self._listings = root, dict[str, Listing]()
        self.links_back: set[str] = set()  # that have been met, and not followed
        self.broken_links: set[str] = set()  # that have been met
        self.progress: Callable[[], None] = lambda: None  # called while it lists, for whoever watches for a hang

    def location(self, name: str) -> str:
        return f"{self.root}/{name}".removesuffix("/")

    def glimpse(self, folder: str) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        return self._listings[folder]

    def subfolders(self, folder: str) -> list[str]:
        return sorted(name for name, is_folder in self._scan(folder) if is_folder and not is_hidden(name))

    def _list(self, folder: str) -> Listing:
        files, folders = list[str](), list[str]()
        for name, is_folder in self._scan(folder):
            if not is_hidden(name):
                (folders if is_folder else files).append(name)
        return Listing(sorted(files), sorted(folders))

    def walk(self, folder: str = "") -> Iterator[tuple[str, bool]]:
        """Yield (name, is hidden) in sorted order. A hidden folder is one item."""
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
        """At any depth. It stops at the first."""
        if any(not (is_folder or is_hidden(name)) and wanted(folder + name) for name, is_folder in self._scan(folder)):
            return True
        return any(not hidden and wanted(name) for name, hidden in self.walk(folder))

    def _scan(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Each entry's name, and whether it is a folder. A broken link is a file, which is then unreadable."""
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
        """Whether a link in this folder leads to, or above, one of the folders on the way here."""
        target = Path(link).resolve()
        passed = Path(as_path(self.root)).resolve()
        for name in ("", *as_path(folder).split("/")):
            passed = (passed / name).resolve() if (passed / name).is_symlink() else passed / name
            if passed.is_relative_to(target):
                return True
        return False

    def is_file(self, name: str) -> bool:
        return os.path.isfile(as_path(self.location(name)))  # noqa: PTH113  (pathlib is slower, here and below)

    def starting_with(self, name: str) -> list[str]:
        """Files that a `glimpse` of their folder may have missed."""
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
        with self.open(name, length) as file:
            return file.read(length)

    def size(self, name: str) -> int:
        return self.stamp(name)[0]

    def stamp(self, name: str) -> tuple[int, str]:
        """Its size, and what changes when it does. A missing file has neither."""
        try:
            status = os.stat(as_path(self.location(name)))  # noqa: PTH116
        except OSError:
            return 0, ""
        return status.st_size, f"{status.st_mtime_ns},{status.st_ctime_ns}"

    def stamps(self, names: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        return ((name, *self.stamp(name)) for name in names)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For a function that reads from here. A bucket has many of them wait at once."""
        return map(function, items)


def open_tree(root: str) -> Tree:
    if not root.startswith("s3://"):
        return Tree(root)
    from loaderkit.files.bucket_tree import Bucket

    return Bucket(root)


def located(source: Source, path: str) -> Source:
    """`path` may name a table, annotations or shards. The source's is then their folder, and its `file` the rest."""
    if path.startswith("s3://"):
        path = path.rstrip("/")
    elif (local := Path(os.path.expanduser(as_path(path)))).is_dir():  # noqa: PTH111  (pathlib refuses ~nobody)
        return replace(source, path=str(local.resolve()))
    else:
        path = str(local.absolute())
    parts = path.split("/")
    first = next((place for place, part in enumerate(parts) if "{" in part or "*" in part), len(parts) - 1)
    names_files = "{" in parts[first] or "*" in parts[first] or suffix_of(parts[first]) in OF_FILES
    if not names_files or (path.startswith("s3://") and first < 3):
        return replace(source, path=path)
    first -= parts[first - 1].lower() == "annotations"  # COCO's images lie beside that folder
    root, file = "/".join(parts[:first]), "/".join(parts[first:])
    root = root if root.startswith("s3://") else os.path.realpath(root or "/")  # pathlib raises on a loop
    return replace(source, path=root, own=source.own | {"file": file})
