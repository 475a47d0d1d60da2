"""The names that people give to a dataset's splits, and choosing the split to read.

A split's *role* is train, val or test: the splits `valid` and `val2017` both have the role val. Data that has no
splits is one split whose name and role are an empty text.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from loaderkit.dataset.index import NoSuchSplit, Unclear
from loaderkit.errors import some_of
from loaderkit.files.trees import uncompressed

ROLE_OF_WORD = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "pred"), "test"),
}
HELD_OUT = ("val", "test")  # the roles that are not trained on
FILLER_WORDS = {"images", "image", "imgs", "img", "data", "dataset", "set", "split", "seg"}
HELD_OUT_WORD = re.compile("|".join(word for word, role in ROLE_OF_WORD.items() if role != "train"))
FILE_ENDING = re.compile(r"-of-\d.*|\.[^.]*$")
WHOLE_TRAINING_SPLIT = re.compile(r"train(ing)?([-_ ]?20\d\d)?", re.IGNORECASE)
MOST_CHECKED = 1000  # file names that are checked for a warning
MOST_CHOICES = 8  # that a question lists


def _words(name: str) -> list[str]:
    """Returns the words of a name in lower case, whether they are joined as in seg_test or as in SegTest."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _last_split_word(words: list[str]) -> str:
    for word in reversed(words):
        if word in ROLE_OF_WORD:
            return word
    return ""


def role_of(name: str) -> str:
    """Returns train, val, test or an empty text. The last word that has a role counts, as in dev_photos-train."""
    return ROLE_OF_WORD.get(_last_split_word(_words(name)), "")


def roles_in(name: str) -> set[str]:
    """Returns the roles of all the words in a name."""
    return {ROLE_OF_WORD[word] for word in _words(name) if word in ROLE_OF_WORD}


def is_only_a_split(name: str) -> bool:
    """Returns whether a name says nothing but a split, as train2017 and seg_test do and bullet_train doesn't."""
    return bool(role_of(name)) and set(_words(name)) <= {*ROLE_OF_WORD, *FILLER_WORDS}


def split_in(path: str) -> str:
    """Returns the innermost part of a path that has a role, or an empty text."""
    for part in reversed(path.split("/")):
        if role_of(part):
            return part
    return ""


def role_in_path(path: str) -> str:
    """Returns the role of the split that a path is in, or an empty text."""
    return role_of(split_in(path))


def plain_splits_in(folder: str) -> list[str]:
    """Returns the folders on a path for which `is_only_a_split` holds, the outermost first."""
    return [part for part in folder.split("/") if is_only_a_split(part)]


def named_splits(names: Iterable[str]) -> list[str]:
    """Returns the names without the empty one, which stands for data of no split."""
    return [name for name in names if name]


def have_training_and_more(names: Iterable[str]) -> bool:
    """Returns whether one of the names is for training, and another has a different role."""
    roles = {role_of(name) for name in names}
    return "train" in roles and ("val" in roles or "test" in roles)


def twins(names: Iterable[str]) -> list[str]:
    """Returns the names that differ only in their split, as cars_train and cars_test do."""
    by_other_words: dict[tuple[str, ...], list[str]] = {}
    for name in filter(role_of, names):
        other_words = tuple(word for word in _words(name) if word not in ROLE_OF_WORD)
        by_other_words.setdefault(other_words, []).append(name)
    matching = []
    for group in by_other_words.values():
        if have_training_and_more(group):
            matching += group
    return matching


def keyed_by_split(files: list[str], split_names: list[str]) -> dict[str, str]:
    """Returns each file by its split's name. If several files have the same split, their paths are their keys."""
    by_split = {}
    for file, name in zip(files, split_names, strict=True):
        key = name if split_names.count(name) == 1 else file
        by_split[key] = file
    return by_split


class StatedSplit(NamedTuple):
    """What a file's path says of its split. c4-train.jsonl and c4-valid.jsonl have the same `other_words`."""

    split: str
    other_words: tuple[str, ...] = ()  # of the file's name; there are none if a folder names the split


def _stated_split(path: str, innermost: bool) -> StatedSplit:
    """Returns the split that a folder on the path names, or else the one in the file's name."""
    folder, _, file = path.rpartition("/")
    split_folders = plain_splits_in(folder)
    if split_folders:
        return StatedSplit(split_folders[-1] if innermost else split_folders[0])
    words = _words(FILE_ENDING.sub("", uncompressed(file)))
    split = _last_split_word(words)
    return StatedSplit(split, tuple(word for word in words if word != split and word not in FILLER_WORDS))


def _path_below(folder: str, path: str) -> str:
    """Returns the part of a path below the folder of this name, or an empty text if it has no such folder."""
    return f"/{path}".partition(f"/{folder}/")[2]


def unwrapped(files_by_split: dict[str, list[str]]) -> dict[str, list[str]]:
    """Returns the files regrouped by their real split.

    A folder such as training_data looks like a split, but may only contain the real ones, such as train and val.
    """
    regrouped: dict[str, list[str]] = {}
    for split, files in files_by_split.items():
        other_roles = {role_of(other) for other in files_by_split if other != split}
        real_splits = _inner_splits(split, files, other_roles) or [split] * len(files)
        for real_split, file in zip(real_splits, files, strict=True):
            regrouped.setdefault(real_split, []).append(file)
    return regrouped


def _inner_splits(folder: str, files: list[str], other_roles: set[str]) -> list[str] | None:
    """Returns each file's split if `folder` only contains splits and is not one itself, or else None.

    `other_roles` are the roles of the splits beside `folder`. None of the inner splits may have one of those roles.
    """
    if not role_of(folder):
        return None
    inner = []
    other_words = set()
    for file in files:
        stated = _stated_split(_path_below(folder, file), innermost=False)
        if not stated.split:
            return None
        inner.append(stated.split)
        other_words.add(stated.other_words)
    names = set(inner)
    is_a_wrapper = len(other_words) == 1 and have_training_and_more(names)
    return inner if is_a_wrapper and other_roles.isdisjoint(map(role_of, names)) else None


def held_out_warnings(files: list[str], split: str) -> list[str]:
    """Returns a warning if some of the files that are read for training are named as validation or test data.

    A file counts if its name or folder is only a split's name, as with val.tar. It also counts if a training file's
    name differs only in the split, as with c4-valid.jsonl beside c4-train.jsonl.
    """
    if role_of(split) and "train" not in roles_in(split):
        return []
    suspects = [file for file in files if HELD_OUT_WORD.search(file.lower())]
    stated = {}
    for file in _thinned(suspects) + _thinned(files):
        stated[file] = _stated_split(_path_below(split, file) or file, innermost=True)
    words_of_training = {name.other_words for name in stated.values() if role_of(name.split) == "train"}
    held_out = []
    for file, name in stated.items():
        if role_of(name.split) in HELD_OUT and (not name.other_words or name.other_words in words_of_training):
            held_out.append(file)
    if 0 < len(held_out) < len(stated):
        return [f"{held_out[0]} is named for another split, but is read with the training data"]
    return []


def _thinned(files: list[str]) -> list[str]:
    """Returns at most `MOST_CHECKED` of the files, evenly spread."""
    return files[:: len(files) // MOST_CHECKED + 1]


def with_role(splits: Collection[str], role: str) -> str | None:
    """Returns the split with this role, or None. Of several, the shortest name wins, then train2017 over train2014."""
    candidates = (name for name in splits if role_of(name) == role)
    return max(candidates, key=lambda name: (-len(name), name), default=None)


def choose(splits: Collection[str], wanted: str, where: str) -> str:
    """Returns the split to read, which is the training split unless another is `wanted`."""
    return _find_wanted(splits, wanted, where) if wanted else _default_split(splits, where)


def _find_wanted(splits: Collection[str], wanted: str, where: str) -> str:
    """Returns the split of that name, or the only one with its role, so that `val` also finds `valid`."""
    if wanted in splits:
        return wanted
    if wanted.lower() in ROLE_OF_WORD:
        same_role = [name for name in splits if role_of(name) == role_of(wanted)]
        if len(same_role) == 1:
            return same_role[0]
    available = some_of(map(repr, named_splits(splits))) or "no splits"
    raise NoSuchSplit(f"{where} has no split {wanted!r}; it has {available}")


def _default_split(splits: Collection[str], where: str) -> str:
    training = with_role(splits, "train")
    if training is not None:
        parts = [name for name in splits if role_of(name) == "train"]
        if len(parts) > 1 and not WHOLE_TRAINING_SPLIT.fullmatch(training):
            choices = [({"split": name}, "") for name in parts[:MOST_CHOICES]]
            raise Unclear(f"{where} has its training data in several parts", choices)
        return training
    without_role = [name for name in splits if not role_of(name)]
    if len(without_role) > 1:
        choices = [({"split": name}, "") for name in without_role]
        raise Unclear(f"none of the parts of {where} is named for training", choices)
    if without_role:
        return without_role[0]
    return with_role(splits, "val") or min(splits)
