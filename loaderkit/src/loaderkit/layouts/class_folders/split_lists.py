"""Splits that are given by lists of files, such as train.txt and test.txt. The key `split_lists` names the lists."""

import unicodedata
from collections.abc import Iterable

from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.listed_names import listed_names, parts_of_name
from loaderkit.layouts.common.paths import parent_of, require_file, stem_of
from loaderkit.layouts.common.unicode import decode_text

THE_REST = "train"  # the split of the files that no list names, if no list is for training

Parts = tuple[str, ...]


def lists_by_split(tree: Tree, source: Source) -> dict[str, str]:
    """Returns the user's lists by their split, which is each one's name."""
    lists: dict[str, str] = {}
    for file in filter(None, map(str.strip, source.own.get("split_lists", "").split(","))):
        split = stem_of(require_file(tree, file))
        if not splits.role_of(split) or split in lists:
            raise UserError(
                f"each of the `split_lists` must be named for its own split, as train.txt is, unlike {file}"
            )
        lists[split] = file
    return lists


def split_names(lists: dict[str, str]) -> list[str]:
    has_training = splits.with_role(lists, "train") is not None
    return list(lists) if has_training else [THE_REST, *lists]


def files_of_split(tree: Tree, lists: dict[str, str], split: str, files: list[str]) -> tuple[list[str], list[str]]:
    """Returns those of the files that are in the split, and any warnings."""
    files_by_end = _by_last_parts(files)
    warnings = []
    listed: dict[str, set[str]] = {}
    for name, list_file in lists.items():
        listed[name], missing = _files_named_in(tree, list_file, files_by_end)
        if missing:
            warnings.append(f"{list_file} names {len(missing):,} file(s) that aren't there: {some_of(missing, 3)}")
    in_any_list = set().union(*listed.values())
    unlisted = [file for file in files if file not in in_any_list]
    if split not in lists:
        return unlisted, warnings
    if unlisted and splits.role_of(split) == "train":
        warnings.append(f"{len(unlisted):,} file(s) are in none of the lists, and are not read: {some_of(unlisted, 3)}")
    return [file for file in files if file in listed[split]], warnings


def _parts(name: str) -> Parts:
    return parts_of_name(unicodedata.normalize("NFC", name))


def _by_last_parts(files: Iterable[str]) -> dict[Parts, list[str]]:
    """Returns the files by their stem, and also by their folder and stem."""
    files_by_end: dict[Parts, list[str]] = {}
    for file in files:
        parts = _parts(file)
        for end in {parts[-1:], parts[-2:]}:
            files_by_end.setdefault(end, []).append(file)
    return files_by_end


def _files_named_in(tree: Tree, list_file: str, files_by_end: dict[Parts, list[str]]) -> tuple[set[str], list[str]]:
    """Returns the files that a list names, and its names that lead to none. Raises if a name fits several folders."""
    where = tree.location(list_file)
    named: set[str] = set()
    missing = []
    for name in listed_names(decode_text(tree.read(list_file), where)):
        parts = _parts(name)
        matches = files_by_end.get(parts[-2:], [])
        if len(matches) > 1:
            matches = [file for file in matches if _end_alike(_parts(file), parts)] or matches
        if len(set(map(parent_of, matches))) > 1:
            raise UserError(f"{where} names {name}, which may be {' or '.join(matches[:2])}; give it its folders")
        named.update(matches)
        if not matches:
            missing.append(name)
    if not named:
        raise UserError(f"{where} names no file that is there; it has {some_of(missing, 3) or 'no names'}")
    return named, missing


def _end_alike(one: Parts, other: Parts) -> bool:
    length = min(len(one), len(other))
    return one[-length:] == other[-length:]
