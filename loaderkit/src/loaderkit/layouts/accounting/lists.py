"""Finding the lists and tables beside a dataset, and judging by their start what they say of its samples."""

import re
from collections import Counter
from typing import NamedTuple

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.listed_names import is_a_path, listed_names, names_in_cells, stem_of_name
from loaderkit.layouts.common.paths import basename_of, parent_of, stem_of, without_suffix
from loaderkit.layouts.common.unicode import decode_leniently

BINARY_SUFFIXES = (".mat", ".xlsx", ".xls", ".parquet")
PLAIN_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")  # these can be read as the list of a split
LIST_SUFFIXES = {*BINARY_SUFFIXES, *PLAIN_SUFFIXES, ".json", ".jsonl", ".psv"}
ABOUT_THE_DATA = re.compile(
    r"readme|licen[cs]e|attribution|credits|citation|submission|checksum|(md5|sha\d+)sum|requirements"
    r"|(?<![a-z])(logs?|results|metrics|history|predictions)(?![a-z])",
    re.IGNORECASE,
)
WITH_SPLITS_AS_NUMBERS = re.compile(r"_split\d*\.txt$")  # such a list has all splits, as those of HMDB51 and CUB do
MOST_IN_A_FOLDER = 400  # more files than this are the labels of single samples, and not lists
MOST_OPENED = 16
HEAD_BYTES = 256_000
FEWEST_NAMED = 3  # fewer names may be in a text by chance


class Content(NamedTuple):
    named: int  # how many of the samples it names
    divides_them: bool  # it names only some of them, or has the names of splits in it


def role_of_list(file: str) -> str:
    return splits.role_in_path(without_suffix(file))


def find_lists(files: list[str], stems_of_samples: set[str]) -> list[str]:
    """Returns the files that may be lists of samples. Those that are named for a split come first."""
    candidates = []
    for file in files:
        if suffix_of(file) in LIST_SUFFIXES and not ABOUT_THE_DATA.search(basename_of(file)):
            candidates.append(file)
    in_folder = Counter(map(parent_of, candidates))
    lists = []
    for file in candidates:
        if in_folder[parent_of(file)] <= MOST_IN_A_FOLDER and stem_of(file) not in stems_of_samples:
            lists.append(file)
    return sorted(lists, key=lambda file: not splits.role_of(stem_of(file)))[:MOST_OPENED]


def read_list(tree: Tree, file: str, sample_stems: set[str]) -> Content:
    """Returns what the start of a list says of the samples with these stems."""
    data = _head(tree, file)
    is_of_a_split = bool(splits.role_of(stem_of(file)))
    names = names_in_cells(decode_leniently(data))
    # A bare number may be anything, such as a class, unless the list is that of a split.
    stems = {stem_of_name(name) for name in names if is_of_a_split or is_a_path(name) or not name.isdecimal()}
    named = len(stems & sample_stems)
    if not is_of_a_split and named < min(FEWEST_NAMED, len(sample_stems)):
        named = 0
    names_only_some = named < len(sample_stems) and (is_of_a_split or len(data) < HEAD_BYTES)
    has_split_names = any(splits.ROLE_OF_WORD.get(name.lower()) in splits.HELD_OUT for name in names)
    return Content(named, divides_them=names_only_some or has_split_names)


def usable_as_splits(tree: Tree, files: list[str], sample_stems: set[str]) -> list[str]:
    """Returns one list for each role that can be read as a split, or none unless some list names these samples."""
    by_name = {}
    for file in files:
        if suffix_of(file) in PLAIN_SUFFIXES and not WITH_SPLITS_AS_NUMBERS.search(file) and "," not in file:
            by_name[stem_of(file)] = file
    chosen = [splits.with_role(by_name, role) for role in ("train", *splits.HELD_OUT)]
    usable = [by_name[name] for name in chosen if name]
    for file in usable:
        names = listed_names(decode_leniently(_head(tree, file)))
        if not sample_stems.isdisjoint(map(stem_of_name, names)):
            return usable
    return []


def _head(tree: Tree, file: str) -> bytes:
    try:
        return tree.head(file, HEAD_BYTES)
    except UserError:  # a file that the reading doesn't need must not stop it
        return b""
