"""Choosing the packs (files of many samples) that make up one split, from a folder or from the user's pattern."""

import re
from itertools import islice
from typing import NamedTuple

from loaderkit.dataset.index import Account, Unclear
from loaderkit.dataset.source import Options, Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import basename_of, parent_of
from loaderkit.layouts.common.sample_files import IMAGES

MOST_IN_A_PATTERN = 1_000_000
MOST_CHOICES = 8  # folders that a question lists
# This matches what follows "train" in names such as train-00003-of-00008.parquet.
NUMBER_AND_SUFFIX = re.compile(
    r"([-_. ]?\d[-_.\d]*(of-\d.*)?|-[-0-9a-f]{8,})?\.(tar(\.gz)?|tgz|parquet)$", re.IGNORECASE
)
BESIDE_PACKS = (".json", ".parquet", ".idx")  # tools write an index or statistics for each shard
NUMBERED_FOLDER = re.compile(r"(?<![^/])\d+/")


class Packs(NamedTuple):
    """The packs of one split."""

    names: list[str]
    split: str
    splits: list[str]  # all that the dataset has


def find_packs(tree: Tree, source: Source, suffixes: tuple[str, ...]) -> Packs:
    """Returns the files with one of these suffixes that belong to the split to read."""
    pattern = source.own.get("file", "")
    names = [name for name in candidate_files(tree, pattern) if name.lower().endswith(suffixes)]
    if not names:
        raise UserError(f"{tree.location(pattern)} has no {suffixes[0]} files")
    by_split = {"": names} if pattern and not source.split else splits.unwrapped(_group_by_split(names))
    split = splits.choose(by_split, source.split, tree.root)

    folders = folders_of(by_split[split])
    unnumbered = {NUMBERED_FOLDER.sub("", folder) for folder in folders}
    if not pattern and len(unnumbered) > 1:
        raise several_folders_question(tree, folders, keys_for_all={"file": f"**/*{suffixes[0]}"})
    return Packs(by_split[split], split, splits.named_splits(by_split))


def account_of_packs(tree: Tree, source: Source, packs: Packs, suffixes: tuple[str, ...]) -> Account | None:
    """Returns what a reading of these packs of images explains. Every other pack is of another split."""
    if "file" in source.own:  # the user has named the packs, and their folder may hold anything
        return None
    all_packs = set(files_near(tree, suffixes))
    return Account(
        set(packs.names).__contains__,
        IMAGES.suffixes,
        lists=all_packs,
        other_lists=all_packs,
        label_suffixes=BESIDE_PACKS,
    )


def _group_by_split(names: list[str]) -> dict[str, list[str]]:
    """Groups packs by the split in their file name or their folder.

    If both have one, the file name wins, unless the folder's name is only a split, such as train.
    """
    prefixes = [NUMBER_AND_SUFFIX.sub("", basename_of(name)) for name in names]
    some_name_a_split = any(map(splits.role_of, set(prefixes)))
    by_split: dict[str, list[str]] = {}
    for name, prefix in zip(names, prefixes, strict=True):
        folder = splits.split_in(parent_of(name))
        if splits.role_of(prefix) and not splits.is_only_a_split(folder):
            split = prefix
        elif folder:
            split = folder
        else:  # beside train-0.tar, a file such as extra-0.tar is a split of its own
            split = prefix if some_name_a_split else ""
        by_split.setdefault(split, []).append(name)
    return by_split


def folders_of(names: list[str]) -> list[str]:
    """Returns the folders that these files are in, each once."""
    return list(dict.fromkeys(map(parent_of, names)))


def several_folders_question(tree: Tree, folders: list[str], keys_for_all: Options) -> Unclear:
    """Returns the error that asks whether one of these folders is meant, or all of them."""
    choices = [({"path": tree.location(folder)}, "") for folder in folders[:MOST_CHOICES]]
    return Unclear(f"{tree.root} has such files in several folders", [*choices, (keys_for_all, "all of them")])


def candidate_files(tree: Tree, pattern: str) -> list[str]:
    """Returns the files that match the user's pattern, or all the visible files if the pattern is empty."""
    if pattern:
        return matching_files(tree, pattern)
    names = [name for name, hidden in tree.walk() if not hidden]
    if tree.remote:  # a bucket may also hold the stores that were uploaded to it
        return [name for name in names if "loaderbench" not in name.split("/")]
    return names


def matching_files(tree: Tree, pattern: str) -> list[str]:
    """Returns the files that a pattern such as train-{000..099}.tar or train-*.tar stands for."""
    names = _expand_braces(pattern) if "{" in pattern else [pattern]
    if "*" in pattern:
        fixed_start = re.split("[{*]", pattern)[0]
        folder = fixed_start[: fixed_start.rfind("/") + 1]
        expression = "|".join(map(re.escape, names))
        # As in a shell, only ** reaches into other folders.
        regex = re.compile(expression.replace(r"\*\*/", "(.*/)?").replace(r"\*", "[^/]*"))
        return [name for name, hidden in tree.walk(folder) if not hidden and regex.fullmatch(name)]
    missing = [name for name, _, stamp in tree.stamps(names) if not stamp]
    if missing:
        raise UserError(f"{tree.root} lacks {some_of(missing)}")
    return names


def _expand_braces(pattern: str) -> list[str]:
    from braceexpand import braceexpand

    try:
        names = list(dict.fromkeys(islice(braceexpand(pattern), MOST_IN_A_PATTERN + 1)))
    except ValueError:
        raise UserError(f"{pattern}: its braces don't match") from None
    if len(names) > MOST_IN_A_PATTERN:
        raise UserError(f"{pattern} stands for more than {MOST_IN_A_PATTERN:,} files")
    return names
