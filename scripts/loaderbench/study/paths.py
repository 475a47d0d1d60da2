"""Paths as users type them, and what is wrong with one."""

import os
from pathlib import Path

from loaderbench.errors import unknown
from loaderkit.files.trees import as_path


def missing_path(what: str, path: Path) -> str:
    """Name a path that isn't there, and the nearest one that is."""
    first_missing = next((part for part in (*reversed(path.parents), path) if not part.exists()), None)
    if first_missing is None:
        return f"{path} is not a {what}"
    if first_missing.is_symlink():
        return f"no such {what}: {first_missing} is a link to {first_missing.readlink()}, which leads nowhere"
    try:
        siblings = [sibling.name for sibling in first_missing.parent.iterdir()]
    except OSError:
        siblings = []
    hint = "; " + unknown("name", first_missing.name, siblings).rpartition("; ")[2] if siblings else ""
    return f"no such {what}: {path}{hint}"


def expanded(path: str | Path) -> Path:
    """With `~` as a shell reads it: one that names no user stays as it is."""
    return Path(os.path.expanduser(as_path(str(path))))  # noqa: PTH111
