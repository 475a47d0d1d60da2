"""Finding out that a folder is read-only before any long work, and saying what to do about it."""

import tempfile
from pathlib import Path

from loaderbench.errors import UserError

ELSEWHERE = "run from another folder"


def write_error(folder: Path) -> str | None:
    """Returns why no file can be made in the folder, or None. For a missing folder, its nearest parent is tried."""
    try:
        folder = folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return error.strerror
    return None


def require_writable_folder(folder: Path, remedy: str = ELSEWHERE) -> None:
    reason = write_error(folder)
    if reason:
        raise UserError(f"cannot write in {folder.absolute()} ({reason}); {remedy}")
