"""Warnings about files in or near class folders, which suggest that the data is not read as the user expects."""

import re
from collections import Counter

from loaderkit.errors import some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.class_folders.structure import Structure
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import stem_of
from loaderkit.layouts.common.sample_files import MOST_STRAY_FILES

TABLE_SUFFIXES = (".csv", ".json", ".tsv", ".jsonl", ".parquet", ".xlsx", ".mat")
ANNOTATION_SUFFIXES = (".xml", ".txt", ".json")
MASK_NAME = re.compile(r"(?P<image>.+)[-_. ](masks?|seg|segmentation|gt|label)", re.IGNORECASE)


def unread_tables(tree: Tree) -> list[str]:
    """Returns a warning if there are tables nearby. It is for data whose folders give no labels."""
    tables = files_near(tree, TABLE_SUFFIXES)
    if not tables:
        return []
    beside = " beside names of these files" if tree.wanted else ""
    return [f"no labels were found{beside} in {some_of(tables)}, so those are not read"]


def circular_links(tree: Tree) -> list[str]:
    """Returns a warning if the listing has met links that would lead in a circle."""
    if not tree.links_back:
        return []
    links = some_of(sorted(tree.links_back))
    return [f"these links lead back to a folder that they are in, and are not followed: {links}"]


def unread_annotations(skipped_suffixes: Counter[str], images: int) -> list[str]:
    """Returns a warning for each kind of file that is so common among the images that it may hold their boxes."""
    warnings = []
    for suffix in ANNOTATION_SUFFIXES:
        count = skipped_suffixes[suffix]
        if count > max(images / 2, MOST_STRAY_FILES):
            warnings.append(f"{count:,} {suffix} files among the images are not read; boxes need COCO or YOLO")
    return warnings


def unread_split_lists(tree: Tree, structure: Structure) -> list[str]:
    """Returns a warning if files such as train.txt and test.txt divide images that are all read as one split."""
    if structure.split:
        return []
    lists = [name for name in files_near(tree, (".txt",)) if splits.role_of(stem_of(name))]
    if not splits.have_training_and_more(map(stem_of, lists)):
        return []
    return [f"no splits are taken from {some_of(lists, 3)}, so the held-out images are read too"]


def masks_among_images(tree: Tree, structure: Structure) -> list[str]:
    """Returns a warning if over a quarter of the files in the first folder are named as the masks of others."""
    folder = f"{structure.base}{structure.classes[0]}/" if structure.classes else structure.base
    names = tree.glimpse(folder).files
    stems = [stem_of(name) for name in names]
    known_stems = set(stems)
    masks = []
    for name, stem in zip(names, stems, strict=True):
        match = MASK_NAME.fullmatch(stem)
        if match and match["image"] in known_stems:
            masks.append(name)
    if 4 * len(masks) <= len(names):
        return []
    how_many = f"{len(masks):,} of the {len(names):,} files"
    return [f"{how_many} look like masks, such as {folder}{masks[0]}, but are read as images"]
