"""Files and folders: writing them so that a crash never leaves half of one, locking them, and their sizes."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from loaderbench.errors import UserError

RESERVE_BYTES = 16_000_000  # are kept free for logs and records


def write_atomically(path: Path, text: str) -> None:
    """Writes the file under another name and then renames it, so that it is there whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def locked(path: Path, wait: bool = True) -> TextIO:
    """Returns the file, locked until it is closed or the process ends.

    If another process has the lock and `wait` is false, it raises BlockingIOError.
    """
    file = path.open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise
    except OSError:
        pass  # not every cluster file system has locks
    return file


def empty_folder(path: Path) -> Path:
    """Makes `path` an empty folder, and drops whatever an interrupted job left in it."""
    if path.exists():
        shutil.rmtree(path)
    path.mkdir(parents=True)
    return path


@contextmanager
def replacing_files(folder: Path, own_names: re.Pattern[str]) -> Iterator[Path]:
    """Yields an empty folder. If the block ends well, its files replace those in `folder` that match `own_names`.

    Anything else in `folder` is the user's, and stays.
    """
    partial = empty_folder(folder.with_name(f".{folder.name}.partial"))
    yield partial
    folder.mkdir(exist_ok=True)
    names = {path.name for path in partial.iterdir()}
    for path in list(folder.iterdir()):
        if path.name not in names and own_names.fullmatch(path.name) and path.is_file():
            path.unlink()
    for name in names:
        shutil.move(partial / name, folder / name)
    partial.rmdir()


def folder_bytes(folder: Path) -> int:
    """Returns the size of all files below a folder."""
    total = 0
    for parent, _, names in os.walk(folder):
        total += sum(os.stat(f"{parent}/{name}").st_size for name in names)  # noqa: PTH116  (Path is slow for millions)
    return total


def require_free_space(folder: Path, needed_bytes: float, purpose: str) -> None:
    needed = needed_bytes + RESERVE_BYTES
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise UserError(
            f"not enough disk space for {purpose}: {folder} has {format_bytes(free)} free "
            f"and about {format_bytes(needed)} is needed"
        )


def format_bytes(count: float) -> str:
    if 0 < count < 1e6:
        return f"{max(count / 1e3, 1):.0f} kB"
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.0f} MB"
