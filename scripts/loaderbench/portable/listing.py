"""Walking a user's folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from loaderbench.portable.dataset import UserError

# What archivers and file servers leave behind without a leading dot.
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_NAMES


def subfolders(root: Path) -> list[str]:
    return [entry.name for entry in _entries(root) if entry.is_dir() and not is_hidden(entry.name)]


def walk(root: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[tuple[str, bool]]:
    """Yield (relative path, is hidden) in sorted order. A hidden folder is one item. Links are followed."""
    folder = (root / prefix).resolve()
    if folder in ancestors:  # a link back up the tree
        return
    for entry in _entries(folder):
        if is_hidden(entry.name):
            yield prefix + entry.name, True
        elif entry.is_dir():
            yield from walk(root, f"{prefix}{entry.name}/", ancestors | {folder})
        elif entry.is_file() or not Path(entry).exists():  # a broken link is an unreadable file
            yield prefix + entry.name, False


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror}") from None
