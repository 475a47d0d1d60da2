"""Paths as users type them, and what is wrong with one."""

import os
from pathlib import Path

from loaderbench.errors import unknown
from loaderkit.files.trees import as_path


def missing_path(noun: str, path: Path) -> str:
    """Returns a message that names a path that isn't there, and the nearest one that is."""
    first_missing = next((part for part in (*reversed(path.parents), path) if not part.exists()), None)
    if first_missing is None:
        return f"{path} is not a {noun}"
    if first_missing.is_symlink():
        return f"no such {noun}: {first_missing} is a link to {first_missing.readlink()}, which leads nowhere"
    try:
        siblings = [sibling.name for sibling in first_missing.parent.iterdir()]
    except OSError:
        siblings = []
    hint = "; " + unknown("name", first_missing.name, siblings).rpartition("; ")[2] if siblings else ""
    return f"no such {noun}: {path}{hint}"


def expanded(path: str | Path) -> Path:
    """Returns the path with `~` read as a shell does: one that names no user stays as it is."""
    return Path(os.path.expanduser(as_path(str(path))))  # noqa: PTH111
