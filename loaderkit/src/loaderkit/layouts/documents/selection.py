"""Choosing the files that hold a corpus, and telling which split each is of.

*Plain* files are ordinary text, as opposed to JSON Lines and Parquet, which have rows. *Notes* are plain files that
only describe the data.
"""

import re
from collections.abc import Callable
from itertools import chain, product
from statistics import fmean

from loaderkit.dataset.index import Unclear
from loaderkit.errors import some_of
from loaderkit.files.trees import COMPRESSED, LINES, PLAIN, Tree, suffix_of
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import basename_of, parent_of, stem_of
from loaderkit.layouts.documents.reading import format_of, is_plain_text

TEXT_SUFFIXES = (*(text + compression for text, compression in product(PLAIN + LINES, ("", *COMPRESSED))), ".parquet")
ROW_FORMATS = ((".parquet",), (".jsonl", ".ndjson"), (".json",))  # the first that a folder has is taken
ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e)\.\w+|(dataset_infos?|state)\.json", re.IGNORECASE)
NOT_A_DOCUMENT = re.compile(r"(urls?(_(pos|neg|unsup|train|test))?|vocab|merges|requirements)\.txt")  # IMDB has such
FEW_FILES = 8
OUTNUMBER_BY = 4  # plain text files must outnumber other data so many times, or they are taken as notes or captions
NOTE_BYTES = 1000  # less text than this is only a note
SNIFFED_BYTES = 1 << 20


def may_hold_documents(name: str) -> bool:
    """Returns whether a file's name is that of text, and not of a README or the like."""
    return name.lower().endswith(TEXT_SUFFIXES) and not ABOUT_THE_DATA.fullmatch(basename_of(name))


def is_a_word_list(name: str) -> bool:
    """Returns whether a file's name is that of a list, such as vocab.txt, which is text but no document."""
    return bool(NOT_A_DOCUMENT.fullmatch(basename_of(name)))


def is_one_json_value(tree: Tree, name: str) -> bool:
    """Returns whether a file called .json is one large object or only settings, and not JSON Lines."""
    return suffix_of(name) == ".json" and b"\n{" not in tree.head(name, SNIFFED_BYTES)


def largest_of_first(tree: Tree, names: list[str]) -> str:
    """Returns the largest of the first few files, to stand for them all. The very first may be empty."""
    return max(names[:FEW_FILES], key=tree.size)


def of_main_format(tree: Tree, names: list[str]) -> list[str]:
    """Returns the files of the one format that the corpus is in.

    Beside Parquet or JSON Lines, plain text files are only notes, unless they hold most of the text.
    """
    names = [name for name in names if not is_a_word_list(name)]
    plain_files = [name for name in names if is_plain_text(name)]
    if plain_files:
        names = _without_metadata(names)
    for suffixes in ROW_FORMATS:
        with_rows = [name for name in names if format_of(name) in suffixes]
        if not with_rows or (suffixes == (".json",) and is_one_json_value(tree, largest_of_first(tree, with_rows))):
            continue
        if len(plain_files) <= max(FEW_FILES, OUTNUMBER_BY * len(with_rows)) or any(map(splits.split_in, with_rows)):
            return with_rows
        return plain_files if _estimate_bytes(tree, plain_files) > _estimate_bytes(tree, with_rows) else with_rows
    return plain_files


def _without_metadata(names: list[str]) -> list[str]:
    """Leaves out files such as metadata.jsonl, which describe the text files beside them."""
    return [name for name in names if stem_of(name).lower() != "metadata"]


def _estimate_bytes(tree: Tree, names: list[str]) -> float:
    return len(names) * fmean(map(tree.size, names[:FEW_FILES]))


def files_beside_notes(tree: Tree, names: list[str]) -> list[str]:
    """Returns the files near the root if `names` are at most a few tiny plain files, or else an empty list.

    Such files may be notes, such as a list of classes, and the real data may be a table beside them.
    """
    if len(names) > FEW_FILES or not all(map(is_plain_text, names)) or sum(map(tree.size, names)) >= NOTE_BYTES:
        return []
    return _without_metadata(files_near(tree)) if names else files_near(tree)


def group_by_split(names: list[str]) -> dict[str, list[str]]:
    """Groups the files by the split that their folders say, or else their names. Files of no split have the key ""."""
    split_of_folder = {}
    for folder in set(map(parent_of, names)):
        on_path = splits.plain_splits_in(folder)
        split_of_folder[folder] = on_path[0] if on_path else ""
    by_folder = _grouped(names, lambda name: split_of_folder[parent_of(name)])
    if "" not in by_folder or "train" in map(splits.role_of, by_folder):
        return splits.unwrapped(by_folder)

    are_plain = is_plain_text(names[0])
    only_exact_names = are_plain and len(names) > FEW_FILES  # among many texts, one called test_plan.txt is no split
    by_name = _grouped(names, lambda name: _split_in_name(name, only_exact_names))
    has_training = "train" in map(splits.role_of, by_name)
    if "" not in by_name or splits.have_training_and_more(by_name) or (has_training and not are_plain):
        return splits.unwrapped(by_name)
    return {"": names}


def _grouped(names: list[str], split_of: Callable[[str], str]) -> dict[str, list[str]]:
    by_split: dict[str, list[str]] = {}
    for name in names:
        by_split.setdefault(split_of(name), []).append(name)
    return by_split


def _split_in_name(name: str, only_exact_names: bool) -> str:
    """Returns the last word of a file's name that is a split, or an empty text."""
    if only_exact_names and not splits.is_only_a_split(stem_of(name)):
        return ""
    for word in reversed(re.split(r"[^a-zA-Z]+", basename_of(name))):
        if word.lower() in splits.ROLE_OF_WORD:
            return word
    return ""


def require_real_splits(tree: Tree, by_split: dict[str, list[str]]) -> None:
    """Raises `Unclear` if what seem to be splits may be titles, as a chapter or a book may be called training too."""
    of_no_split = by_split.get("", [])
    of_a_split = list(chain.from_iterable(by_split[split] for split in splits.named_splits(by_split)))
    if not of_no_split or not of_a_split:
        return
    are_titles = all(" " in stem_of(name) for name in of_a_split) and not splits.split_in(parent_of(of_a_split[0]))
    if len(of_no_split) <= len(of_a_split) and not are_titles:
        return
    training = splits.with_role(by_split, "train") or ""
    suffixes = sorted({name[name.rindex(".") :] for name in of_a_split + of_no_split})
    any_suffix = suffixes[0] if len(suffixes) == 1 else "{" + ",".join(suffixes) + "}"
    raise Unclear(
        f"{by_split[training][0]} in {tree.root} may be of a split, but {some_of(of_no_split, 2)} of none",
        [({"split": training}, "that split alone"), ({"file": f"**/*{any_suffix}"}, "all of them")],
    )
