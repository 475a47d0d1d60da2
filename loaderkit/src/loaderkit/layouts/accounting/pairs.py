"""Finding samples that pair up with other samples by their names, as masks, copies and other views do.

A *series* is the files of one folder whose names differ only in an id, such as those that fit `*_mask.png`.
"""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from itertools import combinations
from typing import NamedTuple

from loaderkit.files.trees import suffix_of
from loaderkit.layouts.common.paths import basename_of, parent_of, without_suffix

WORD_AT_THE_END = re.compile(r"(.+?)([-_. ][A-Za-z][A-Za-z_-]*\d?)")
WORD_AT_THE_START = re.compile(r"([A-Za-z]+[-_. ]?)(\d.*)")
DIGITS = re.compile(r"\d")
SMALLEST_SHARE = 0.2  # of its folder's files, that a series must have
PAIRED_SHARE = 0.8  # of a series, that must have partners
FEWEST_PAIRS = 2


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


def find_pairings(files: list[str]) -> list[Pairing]:
    """Returns the ways in which many of these files pair up."""
    ids_by_series = _large_series(files)
    pairings: dict[tuple[str, str], Pairing] = {}
    paired: set[str] = set()
    for one, other in combinations(sorted(ids_by_series), 2):
        if not _may_pair_up(one, other):
            continue
        shared = ids_by_series[one] & ids_by_series[other]
        sizes = (len(ids_by_series[one]), len(ids_by_series[other]))
        # Only some photos may have a mask beside them. But class folders often share some numbers by chance.
        size = min(sizes) if one.folder == other.folder else max(sizes)
        if len(shared) < max(FEWEST_PAIRS, PAIRED_SHARE * size):
            continue
        example = (one.file(min(shared)), other.file(min(shared)))
        if paired.issuperset(example):  # as a name can be taken apart in several ways
            continue
        paired.update(example)
        patterns = [side.pattern for side in (other, one) if not all(fnmatchcase(f, side.pattern) for f in example)]
        pairing = pairings.setdefault((one.pattern, other.pattern), Pairing(example, patterns))
        pairing.count += len(shared)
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


def _may_pair_up(one: Series, other: Series) -> bool:
    """Returns whether two series differ in more than a word that may be their class, as cat.0.jpg and dog.0.jpg do."""
    if DIGITS.sub("", one.pattern) == DIGITS.sub("", other.pattern):  # such as the cameras of 7_c1.jpg and 7_c2.jpg
        return False
    if one.folder != other.folder and one.start != other.start:
        return False
    if suffix_of(one.end) != suffix_of(other.end) or one.is_bare or other.is_bare:
        return True
    return one.folder == other.folder and one.start == other.start
