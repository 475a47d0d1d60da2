"""Taking apart the names of a tree's files. Names are relative to the root, and a folder's name ends in a slash."""

import re
from urllib.parse import unquote

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, uncompressed


def parent_of(name: str) -> str:
    """Returns the folder that a file or a folder is in. The root is an empty text."""
    return name[: name.removesuffix("/").rfind("/") + 1]


def basename_of(name: str) -> str:
    """Returns a file's name without its folders."""
    return name.rpartition("/")[2]


def without_suffix(name: str) -> str:
    """Returns all that comes before the last dot, which is nothing if there is no dot."""
    return name.rpartition(".")[0]


def stem_of(name: str) -> str:
    """Returns a file's name without its folders, its suffix and the suffix of any compression."""
    return without_suffix(basename_of(uncompressed(name.removesuffix("/"))))


def parts_of(path: str) -> list[str]:
    """Returns the folders and the file name in a path that a user's file states, which may be from any system."""
    if "://" in path or "?d=" in path:  # Label Studio writes URLs
        path = unquote(path)
    return [part for part in re.split(r"[/\\]|\?d=", path) if part not in ("", ".", "..")]


def require_file(tree: Tree, name: str) -> str:
    """Returns the name, or raises if the tree has no such file."""
    if not tree.is_file(name):
        raise UserError(f"no such file: {tree.location(name)}")
    return name
