"""Finding out that a folder is read-only before any long work, and saying what to do about it."""

import tempfile
from pathlib import Path

from loaderbench.errors import UserError

ELSEWHERE = "run from another folder"


def write_error(folder: Path) -> str | None:
    """Why no file can be made in `folder`, or None. A missing folder is not made: its nearest parent is tried."""
    try:
        nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return error.strerror
    return None


def require_writable_folder(folder: Path, remedy: str = ELSEWHERE) -> None:
    if reason := write_error(folder):
        raise UserError(f"cannot write in {folder.absolute()} ({reason}); {remedy}")
