"""Telling which of a tree's files are samples. They are images, unless a layout looks for another medium."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.media.image.formats import IMAGE_SUFFIXES, looks_like_image

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
# Files with these suffixes are never opened to see whether they are images.
NEVER_IMAGES = {".txt", ".json", ".jsonl", ".xml", ".csv", ".md", ".yaml", ".npy", ".tar", ".parquet", ".cls"}
# It is no surprise to find files with these suffixes beside the samples.
HARMLESS_SUFFIXES = {*NEVER_IMAGES, *IMAGE_SUFFIXES, "", ".tsv", ".yml", ".db", ".ini", ".py", ".sh"}
MOST_STRAY_FILES = 3  # so many files, such as a cover picture, may lie beside the samples without meaning anything
SNIFFED_BYTES = 4096


class Wanted(NamedTuple):
    """The files that are samples of one medium."""

    noun: str  # what messages call one
    suffixes: Collection[str]
    folders: tuple[str, ...]  # usual names, such as "images", for a folder of these files that is not a class


IMAGES = Wanted("image", frozenset(IMAGE_SUFFIXES), IMAGE_FOLDERS)


def looking_for(tree: Tree, wanted: Wanted) -> Tree:
    """Returns a view of the tree in which the samples are these files, and not images."""
    view = copy.copy(tree)
    view.wanted = wanted
    return view


def leaving_out(tree: Tree, patterns: str) -> Tree:
    """Returns a view of the tree in which the files whose paths fit these patterns are no samples."""
    view = copy.copy(tree)
    view.without = patterns
    return view


def is_left_out(file: str, patterns: str) -> bool:
    """Returns whether a path fits one of the patterns of the key `without`, which commas separate."""
    return any(fnmatchcase(file, pattern.strip()) for pattern in patterns.split(","))


def wanted_in(tree: Tree) -> Wanted:
    """Returns which of the tree's files are samples."""
    return tree.wanted or IMAGES


def is_sample(tree: Tree, name: str) -> bool:
    """Returns whether a file is a sample. A local image is recognised by its content if its suffix doesn't tell."""
    if tree.without and is_left_out(name, tree.without):
        return False
    suffix = suffix_of(name)
    if tree.wanted:
        return suffix in tree.wanted.suffixes
    if suffix in IMAGE_SUFFIXES:
        return True
    if tree.remote or suffix in NEVER_IMAGES:
        return False
    try:
        return looks_like_image(tree.head(name, SNIFFED_BYTES))
    except UserError:
        return False


def samples_directly_in(tree: Tree, folder: str) -> Iterator[str]:
    """Yields the samples in a folder and not in its subfolders, as far as a quick listing shows them."""
    for name in tree.glimpse(folder).files:
        if is_sample(tree, folder + name):
            yield folder + name


def has_samples(tree: Tree, folder: str) -> bool:
    """Returns whether a folder has a sample at any depth."""
    return tree.holds(folder, lambda file: is_sample(tree, file))


def unread_format_warnings(skipped_suffixes: Counter[str], files_read: int) -> list[str]:
    """Returns a warning if the skipped files may well be samples in a format that isn't read."""
    unexpected = Counter(
        {ending: count for ending, count in skipped_suffixes.items() if ending not in HARMLESS_SUFFIXES}
    )
    if unexpected.total() <= min(MOST_STRAY_FILES, files_read / 10):
        return []
    suffixes = some_of(suffix for suffix, _ in unexpected.most_common())
    return [
        f"{unexpected.total():,} file(s) that end in {suffixes} are not read; "
        "if they are samples, save them in another format"
    ]
