"""The folders and files near a tree's root. Looking at these is quick, however many files the tree has."""

from collections import deque

from loaderkit.files.trees import Tree
from loaderkit.layouts.common.sample_files import IMAGE_FOLDERS
from loaderkit.layouts.common.splits import role_of

MOST_LEVELS = 3
MOST_FOLDERS = 60
MOST_SUBFOLDERS = 12  # a folder with more subfolders has one for each class, and those are all alike


def folders_near(tree: Tree) -> list[str]:
    """Returns the root and the folders a few levels below it, the nearest first.

    A folder that only wraps another doesn't count as a level.
    """
    folders: list[str] = []
    pending = deque([("", 0)])
    while pending and len(folders) < MOST_FOLDERS:
        folder, level = pending.popleft()
        folders.append(folder)
        subfolders = _worth_entering(tree.glimpse(folder).folders)
        if level < MOST_LEVELS:
            next_level = level + 1 if len(subfolders) > 1 else level
            pending.extend((f"{folder}{name}/", next_level) for name in subfolders)
    return folders


def _worth_entering(subfolders: list[str]) -> list[str]:
    """Returns the subfolders to look into: all of them if they are few.

    Of many, it returns the first two, and those that are named for a split or for images.
    """
    if len(subfolders) <= MOST_SUBFOLDERS:
        return subfolders
    meaningful = [name for name in subfolders[2:] if role_of(name) or name.lower() in IMAGE_FOLDERS]
    return (subfolders[:2] + meaningful)[:MOST_SUBFOLDERS]


def files_near(tree: Tree, suffixes: tuple[str, ...] = ("",), usual_names: tuple[str, ...] = ()) -> list[str]:
    """Returns the files in the `folders_near` the root that have one of these suffixes, or by default all of them.

    If a folder has too many files to list, the `usual_names` are looked up in it one by one.
    """
    files = []
    for folder in folders_near(tree):
        listing = tree.glimpse(folder)
        names = {name for name in listing.files if name.lower().endswith(suffixes)}
        if not listing.whole:
            names |= {name for name in usual_names if tree.is_file(folder + name)}
        files += [folder + name for name in sorted(names)]
    return files
