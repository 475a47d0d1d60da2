"""Finding samples that pair up with other samples by their names, as masks, copies and other views do.

A *series* is the files of one folder whose names differ only in an id, such as those that fit `*_mask.png`. Class
folders are often numbered alike, so in different folders equal ids prove little, and a few of the images are opened.
"""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from heapq import nsmallest
from itertools import combinations, zip_longest
from typing import NamedTuple

from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.accounting.likeness import PROBES, Likeness
from loaderkit.layouts.common.paths import basename_of, parent_of, without_suffix

WORD_AT_THE_END = re.compile(r"(.+?)([-_. ][A-Za-z][A-Za-z_-]*\d?)")
WORD_AT_THE_START = re.compile(r"([A-Za-z]+[-_. ]?)(\d.*)")
DIGITS = re.compile(r"\d")
SMALLEST_SHARE = 0.2  # of its folder's files, that a series must have
PAIRED_SHARE = 0.8  # of a series, that must have partners
FEWEST_PAIRS = 2
FEWEST_TELLING_NAMES = 4  # so many equal names that are no numbering don't occur in two folders by chance
MOST_PARTS_OF_A_CASE = 4  # files in a folder that holds one sample and what belongs to it


class Series(NamedTuple):
    folder: str
    start: str  # what comes before the id
    end: str  # what follows the id, with the suffix

    @property
    def pattern(self) -> str:
        return f"*{escape(self.start)}*{escape(self.end)}".replace("**", "*")

    @property
    def is_bare(self) -> bool:
        """Whether its names are only an id and a suffix."""
        return not self.start and self.end.lower() == suffix_of(self.end)

    def file(self, sample_id: str) -> str:
        return f"{self.folder}{self.start}{sample_id}{self.end}"


@dataclass
class Pairing:
    example: tuple[str, str]
    patterns: list[str]  # each fits the files of one side and not those of the other
    count: int = 0


def find_pairings(tree: Tree, files: list[str], across_folders: bool, has_few_classes: bool) -> list[Pairing]:
    """Returns the ways in which many of these files pair up: by their ids, or else by their folders."""
    likeness = Likeness(tree)
    pairings = _pairings_by_id(files, likeness, across_folders, has_few_classes)
    if pairings:
        return pairings
    files_by_folder: dict[str, list[str]] = {}
    for file in files:
        files_by_folder.setdefault(parent_of(file), []).append(file)
    pairings = _pairings_in_cases(files_by_folder, likeness)
    if pairings or not across_folders:
        return pairings
    return _folders_of_masks(files_by_folder, likeness)


def _pairings_by_id(files: list[str], likeness: Likeness, across_folders: bool, has_few_classes: bool) -> list[Pairing]:
    ids_by_series = _large_series(files)
    pairings: dict[tuple[str, ...], Pairing] = {}
    paired: set[str] = set()
    candidates = combinations(sorted(ids_by_series), 2)
    for one, other in sorted(candidates, key=lambda pair: _distance(pair[0].folder, pair[1].folder)):
        in_one_folder = one.folder == other.folder
        if not (in_one_folder or across_folders):
            continue
        shared = ids_by_series[one] & ids_by_series[other]
        sizes = (len(ids_by_series[one]), len(ids_by_series[other]))
        # Only some photos may have a mask beside them. But class folders often share some numbers by chance.
        size = min(sizes) if in_one_folder else max(sizes)
        if len(shared) < max(FEWEST_PAIRS, PAIRED_SHARE * size):
            continue
        probes = [(one.file(sample_id), other.file(sample_id)) for sample_id in nsmallest(PROBES, shared)]
        example = probes[0]
        if paired.issuperset(example):  # as a name can be taken apart in several ways
            continue
        if in_one_folder:
            belong_together = _pair_up_in_a_folder(one, other, likeness, probes)
        else:
            # Among many classes, equal names are rather those of a speaker or a font.
            names_tell = has_few_classes and _are_no_numbering(shared)
            belong_together = names_tell or _pair_up_across_folders(one, other, likeness.belong_together(probes))
        if belong_together:
            paired.update(example)
            patterns = _folder_patterns(other.folder, one.folder) or [other.pattern, one.pattern]
            patterns = [pattern for pattern in patterns if not all(fnmatchcase(file, pattern) for file in example)]
            pairings.setdefault(tuple(sorted(patterns)), Pairing(example, patterns)).count += len(shared)
    return list(pairings.values())


def ids_of(file: str) -> list[str]:
    """Returns the stems of the samples that a file may belong to: its own, and that without a word at its end."""
    stem = without_suffix(basename_of(file))
    match = WORD_AT_THE_END.fullmatch(stem)
    return [stem, match[1]] if match else [stem]


def _large_series(files: list[str]) -> dict[Series, set[str]]:
    """Returns the ids of each series that makes up a fair part of its folder. A file may be in several series."""
    ids_by_series: dict[Series, set[str]] = {}
    for file in files:
        folder = parent_of(file)
        name = basename_of(file)
        stem = without_suffix(name)
        suffix = name[len(stem) :]
        ids_by_series.setdefault(Series(folder, "", suffix), set()).add(stem)
        if match := WORD_AT_THE_END.fullmatch(stem):
            ids_by_series.setdefault(Series(folder, "", match[2] + suffix), set()).add(match[1])
        if match := WORD_AT_THE_START.fullmatch(stem):
            ids_by_series.setdefault(Series(folder, match[1], suffix), set()).add(match[2])
    in_folder = Counter(map(parent_of, files))
    return {
        series: ids for series, ids in ids_by_series.items() if len(ids) >= SMALLEST_SHARE * in_folder[series.folder]
    }


def _pair_up_in_a_folder(one: Series, other: Series, likeness: Likeness, probes: list[tuple[str, str]]) -> bool:
    """Returns whether two series of one folder belong together. Those of cat.0.jpg and dog.0.jpg don't."""
    if DIGITS.sub("", one.pattern) == DIGITS.sub("", other.pattern):  # such as the cameras of 7_c1.jpg and 7_c2.jpg
        return False
    if suffix_of(one.end) != suffix_of(other.end) or one.is_bare or other.is_bare or one.start == other.start:
        return True
    return bool(likeness.belong_together(probes))


def _pair_up_across_folders(one: Series, other: Series, look_paired: bool | None) -> bool:
    """Returns whether two series with the same ids belong together. `look_paired` is what their images show."""
    if look_paired:
        return True
    if one.start != other.start:
        return False
    if one.is_bare != other.is_bare:  # such as 1.png and 1_gt.png
        return True
    return look_paired is None and suffix_of(one.end) != suffix_of(other.end)


def _are_no_numbering(ids: set[str]) -> bool:
    """Returns whether most of the ids differ in more than their numbers."""
    wordings = {DIGITS.sub("", sample_id) for sample_id in ids}
    return len(wordings) >= max(FEWEST_TELLING_NAMES, len(ids) / 2)


def _distance(folder: str, other: str) -> int:
    """Returns at how many levels two folders' paths differ."""
    return sum(name != other_name for name, other_name in zip_longest(folder.split("/"), other.split("/")))


def _folder_patterns(folder: str, other: str) -> list[str]:
    """Returns a pattern for each of two folders, from the first names that differ; or none if one is in the other."""
    for depth, names in enumerate(zip(folder.split("/")[:-1], other.split("/")[:-1], strict=False)):
        if names[0] != names[1]:
            above = "*/" if depth else ""  # each split or class may have such a folder
            return [f"{above}{escape(name)}/*" for name in names]
    return []


def _pairings_in_cases(files_by_folder: dict[str, list[str]], likeness: Likeness) -> list[Pairing]:
    """Returns the pairs whose id is their folder, such as case1/image.png and case1/mask.png."""
    folders_by_names: dict[tuple[str, str], list[str]] = {}
    for folder, files in files_by_folder.items():
        if len(files) <= MOST_PARTS_OF_A_CASE:
            for name_pair in combinations(map(basename_of, files), 2):
                folders_by_names.setdefault(name_pair, []).append(folder)

    pairings = []
    for (one, other), folders in folders_by_names.items():
        if len(folders) < FEWEST_PAIRS or DIGITS.sub("", one) == DIGITS.sub("", other):
            continue
        file_pairs = [(folder + one, folder + other) for folder in folders]
        if likeness.belong_together(file_pairs):
            pairings.append(Pairing(file_pairs[0], [f"*/{escape(other)}", f"*/{escape(one)}"], len(folders)))
    return pairings


def _folders_of_masks(files_by_folder: dict[str, list[str]], likeness: Likeness) -> list[Pairing]:
    """Returns the folders of masks whose nearest folder has photos of their size, whatever their names are."""
    pairings: dict[str, Pairing] = {}
    for folder, files in files_by_folder.items():
        others = [other for other in files_by_folder if _folder_patterns(folder, other)]
        if not others or not likeness.are_masks(files):
            continue
        least_distance = min(_distance(folder, other) for other in others)
        for other in others:
            photo = files_by_folder[other][0]
            if _distance(folder, other) == least_distance and likeness.may_be_mask_of(files[0], photo):
                pattern, _ = _folder_patterns(folder, other)
                pairings.setdefault(pattern, Pairing((photo, files[0]), [pattern])).count += len(files)
                break
    return list(pairings.values())
