"""A first look at a user's files, which is quick however many there are."""

from collections import Counter
from collections.abc import Collection
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from loaderkit.dataset.index import some_of
from loaderkit.dataset.manifest import Options, UserError
from loaderkit.files.trees import Tree, suffix_of, uncompressed
from loaderkit.layouts.parts.splits import role_of
from loaderkit.media.image.images import IMAGE_SUFFIXES, looks_like_image

DEPTH, MOST_FOLDERS = 3, 60
WIDE = 12  # a folder with more subfolders has one for each class, and they are all alike
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
OTHER_SUFFIXES = {".txt", ".json", ".jsonl", ".xml", ".csv", ".md", ".yaml", ".npy", ".tar", ".parquet", ".cls"}
NO_SAMPLES = {*OTHER_SUFFIXES, *IMAGE_SUFFIXES, "", ".tsv", ".yml", ".db", ".ini", ".py", ".sh"}  # lie beside them
STRAY = 3  # files beside the samples, such as a cover
TEXT = {"type": "string", "minLength": 1}


class Likely(IntEnum):
    IF_NOTHING_ELSE = 0  # it is named as another reading, and never ties with images
    FOR_WANT_OF_BETTER = 1
    POSSIBLY = 2
    UNLESS_IMAGES = 3  # another medium, which gives way to any usual layout of images
    PROBABLY = 4
    SURELY = 5  # it follows a convention that nothing else does


class Reading(NamedTuple):
    keys: Options  # of the dataset's entry
    text: str
    likely: Likely


class Wanted(NamedTuple):
    """The files that are samples. The readers of folders and tables call them images, whatever they are."""

    noun: str = "image"
    suffixes: Collection[str] = frozenset(IMAGE_SUFFIXES)
    folders: tuple[str, ...] = IMAGE_FOLDERS  # that hold them, and are no class


def wanted_in(tree: Tree) -> Wanted:
    return tree.wanted or Wanted()


def is_image(tree: Tree, name: str) -> bool:
    if tree.wanted:
        return suffix_of(name) in tree.wanted.suffixes
    if (suffix := suffix_of(name)) in IMAGE_SUFFIXES:
        return True
    try:
        return not (tree.remote or suffix in OTHER_SUFFIXES) and looks_like_image(tree.head(name, 4096))
    except UserError:
        return False


def folders_near(tree: Tree) -> list[str]:
    """The root and those a few levels below it, the nearest first. A folder that only wraps another is no level."""
    found = [("", 0)]
    for folder, depth in islice(found, MOST_FOLDERS):  # which grows meanwhile
        inner = tree.glimpse(folder).folders
        if len(inner) > WIDE:
            inner = [
                name for place, name in enumerate(inner) if place < 2 or role_of(name) or name.lower() in IMAGE_FOLDERS
            ][:WIDE]
        if depth < DEPTH:
            found += [(f"{folder}{name}/", depth + (len(inner) > 1)) for name in inner]
    return [folder for folder, _ in found[:MOST_FOLDERS]]


def files_near(tree: Tree, suffixes: tuple[str, ...] = ("",), usual_names: tuple[str, ...] = ()) -> list[str]:
    """All by default. `usual_names` are asked for where a folder has too many files to list."""
    found = []
    for folder in folders_near(tree):
        listing = tree.glimpse(folder)
        names = {name for name in listing.files if name.lower().endswith(suffixes)}
        names |= {name for name in usual_names if not listing.whole and tree.is_file(folder + name)}
        found += [folder + name for name in sorted(names)]
    return found


def of_unread_endings(endings: Counter[str], read: int) -> list[str]:
    """A warning, if the files that were passed over may well be samples in a format that isn't read."""
    odd = Counter({ending: count for ending, count in endings.items() if ending not in NO_SAMPLES})
    said = f"{odd.total():,} file(s) that end in {some_of(ending for ending, _ in odd.most_common())} are not read"
    return [f"{said}; if they are samples, save them in another format"] * (odd.total() > min(STRAY, read / 10))


def parent_of(name: str) -> str:
    return name[: name.removesuffix("/").rfind("/") + 1]


def stem_of(name: str) -> str:
    return uncompressed(name.removesuffix("/")).rpartition("/")[2].rpartition(".")[0]


def require_file(tree: Tree, name: str) -> str:
    if not tree.is_file(name):
        raise UserError(f"no such file: {tree.location(name)}")
    return name
