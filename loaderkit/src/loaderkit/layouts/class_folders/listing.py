"""Listing the samples in class folders: all of them, or a part of a bucket."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.class_folders.structure import Structure, count_loose_samples
from loaderkit.layouts.common.sample_files import is_left_out, is_sample
from loaderkit.parallel import batched

# These limit how much of a bucket is listed when only a subset of the dataset is wanted.
FOLDERS_AT_ONCE = 8
NAMES_PER_FOLDER = 2100
ENOUGH_NAMES = 5000
ENOUGH_FOLDERS = 64


@dataclass
class Skipped:
    """Counts the files that are not read."""

    by_reason: Counter[str] = field(default_factory=Counter)
    by_suffix: Counter[str] = field(default_factory=Counter)  # only the files that are not samples


class PartialListing(NamedTuple):
    names: list[str]
    total: int  # how many samples there are, including those that weren't listed
    counted: str  # "about" or "at least" if the total isn't exact


def list_samples(tree: Tree, structure: Structure, folder: str, skipped: Skipped | None = None) -> Iterator[str]:
    """Yields the samples below a folder in sorted order, and counts the other files in `skipped`."""
    skipped = skipped or Skipped()
    classes = set(structure.classes)
    class_start = len(structure.base)
    not_a_sample = f"passed over: not a {tree.wanted.noun}" if tree.wanted else "passed over: not an image"
    for name, hidden in tree.walk(folder):
        if hidden:
            skipped.by_reason["passed over: hidden"] += 1
        elif tree.without and is_left_out(name, tree.without):
            skipped.by_reason["passed over: not a sample, as `without` says"] += 1
        elif not is_sample(tree, name):
            skipped.by_reason[not_a_sample] += 1
            skipped.by_suffix[suffix_of(name)] += 1
        elif classes and name[class_start : name.find("/", class_start)] not in classes:
            skipped.by_reason["passed over: outside the class folders"] += 1
        else:
            yield name


def list_part_of_bucket(tree: Tree, structure: Structure, wanted: int, seed: int, skipped: Skipped) -> PartialListing:
    """Lists the first samples of some random folders, as listing a million objects takes minutes."""
    folders = _folders_to_draw_from(tree, structure)
    random.Random(seed).shuffle(folders)
    limit = max(NAMES_PER_FOLDER, wanted, ENOUGH_NAMES // len(folders))

    def list_start(folder: str) -> tuple[list[str], Skipped]:
        skipped_here = Skipped()  # each folder has its own counts, as the folders are listed on several threads
        return list(islice(list_samples(tree, structure, folder, skipped_here), limit)), skipped_here

    names: list[str] = []
    visited = 0
    was_cut_short = False
    for batch in batched(folders, lambda: FOLDERS_AT_ONCE):
        for names_here, skipped_here in tree.each(list_start, batch):
            names += names_here
            was_cut_short = was_cut_short or len(names_here) == limit
            skipped.by_reason.update(skipped_here.by_reason)
            skipped.by_suffix.update(skipped_here.by_suffix)
        visited += len(batch)
        if len(names) >= wanted and (len(names) >= ENOUGH_NAMES or visited >= ENOUGH_FOLDERS):
            break

    counted = ""
    if was_cut_short:
        counted = "at least"
    elif visited < len(folders):
        counted = "about"
    return PartialListing(sorted(names), round(len(names) * len(folders) / visited), counted)


def _folders_to_draw_from(tree: Tree, structure: Structure) -> list[str]:
    """Returns the class folders.

    Without classes, it returns the base folder's subfolders if all samples are in those, and otherwise the base folder.
    """
    names = structure.classes
    if not names and not count_loose_samples(tree, structure.base):
        names = tree.subfolders(structure.base)
    return [f"{structure.base}{name}/" for name in names] or [structure.base]
