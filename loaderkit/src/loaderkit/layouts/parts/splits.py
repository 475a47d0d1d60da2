"""The names that people give to a dataset's splits."""

import re
from collections.abc import Collection, Iterable
from itertools import repeat, takewhile
from typing import NamedTuple

from loaderkit.dataset.index import NoSuchSplit, Unclear, some_of
from loaderkit.files.trees import uncompressed

WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "pred"), "test"),
}
FILLERS = {"images", "image", "imgs", "img", "data", "dataset", "set", "split", "seg"}
HELD_OUT = re.compile("|".join(word for word, role in WORDS.items() if role != "train"))
ENDING = re.compile(r"-of-\d.*|\.[^.]*$")
LOOKED_AT = 1000  # names, for a warning


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> str:
    """train, val, test, or nothing. The last such word counts, as in dev_photos-train."""
    return next((WORDS[word] for word in reversed(_words(name)) if word in WORDS), "")


def roles_in(name: str) -> set[str]:
    return {WORDS[word] for word in _words(name) if word in WORDS}


def is_only_a_split(name: str) -> bool:
    """train2017 and seg_test are; bullet_train is not."""
    return bool(role_of(name)) and set(_words(name)) <= {*WORDS, *FILLERS}


def split_in(path: str) -> str:
    """The innermost part of a path that names one."""
    return next((part for part in reversed(path.split("/")) if role_of(part)), "")


def plain_ones_in(folder: str) -> list[str]:
    """The parts of a path that name nothing but a split, the outermost first."""
    return list(filter(is_only_a_split, folder.split("/")))


def have_training_and_more(names: Iterable[str]) -> bool:
    return {"train"} < set(map(role_of, names)) - {""}


def twins(names: Iterable[str]) -> list[str]:
    """Those that differ only in their split, as cars_train and cars_test do."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in filter(role_of, names):
        alike.setdefault(tuple(word for word in _words(name) if word not in WORDS), []).append(name)
    return [name for own in alike.values() if have_training_and_more(own) for name in own]


class Named(NamedTuple):
    """What a file's path says of its split. c4-train.jsonl and c4-valid.jsonl have the same `rest`."""

    split: str
    rest: tuple[str, ...] = ()  # the other words of its name, unless a folder names the split


def _named(path: str, folder_at: int) -> Named:
    """`folder_at` says which counts of several folders that are named for a split."""
    folder, _, file = path.rpartition("/")
    if plain := plain_ones_in(folder):
        return Named(plain[folder_at])
    words = _words(ENDING.sub("", uncompressed(file)))
    split = next((word for word in reversed(words) if word in WORDS), "")
    return Named(split, tuple(word for word in words if word != split and word not in FILLERS))


def _below(folder: str, path: str) -> str:
    """Nothing, if the path has no folder of that name."""
    return f"/{path}".partition(f"/{folder}/")[2]


def unwrapped(by_split: dict[str, list[str]]) -> dict[str, list[str]]:
    """Files by their split, where a folder such as training_data or train_test may itself hold nothing but splits."""
    found: dict[str, list[str]] = {}
    for split, names in by_split.items():
        below = (_named(_below(split, name), 0) for name in names)
        inner = list(takewhile(lambda each: each.split, below)) if role_of(split) else []
        own, beside = [each.split for each in inner], {role_of(other) for other in by_split if other != split}
        are_alike = len(inner) == len(names) and len({each.rest for each in inner}) == 1
        is_a_wrapper = are_alike and have_training_and_more(set(own)) and beside.isdisjoint(map(role_of, set(own)))
        for key, name in zip(own if is_a_wrapper else repeat(split), names, strict=False):
            found.setdefault(key, []).append(name)
    return found


def doubts(names: list[str], split: str) -> list[str]:
    """A warning, if some of the files that are read for training are named as held out, plainly or as their twins."""
    if role_of(split) and "train" not in map(WORDS.get, _words(split)):
        return []
    looked_at = dict.fromkeys(_spread([name for name in names if HELD_OUT.search(name.lower())]) + _spread(names))
    named = {name: _named(_below(split, name) or name, -1) for name in looked_at}
    twins = {(), *(each.rest for each in named.values() if role_of(each.split) == "train")}
    held_out = [name for name, each in named.items() if role_of(each.split) in ("val", "test") and each.rest in twins]
    applies = 0 < len(held_out) < len(named)
    return [f"{held_out[0]} is named for another split, but is read with the training data"] if applies else []


def _spread(names: list[str]) -> list[str]:
    return names[:: len(names) // LOOKED_AT + 1]


def with_role(splits: Collection[str], role: str) -> str | None:
    """The plainest name, and of train2014 and train2017 the later."""
    named = (name for name in splits if role_of(name) == role)
    return max(named, key=lambda name: (-len(name), name), default=None)


def are_the_tables(tables: Collection[str], in_rows: Collection[str]) -> bool:
    """Whether each table is one split: its rows name none, or all name the same while there are other tables."""
    return not any(in_rows) or (len(in_rows) == 1 and len(tables) > 1)


def with_other_tables(in_rows: Collection[str], tables: Collection[str]) -> list[str]:
    """The splits that one table's rows name, and those that have a table of their own."""
    roles = {"", *map(role_of, in_rows)}
    return sorted([*filter(None, in_rows), *(name for name in tables if role_of(name) not in roles)])


def choose(splits: Collection[str], wanted: str, where: str) -> str:
    """The training split, unless another is `wanted`. `val` also finds `valid`."""
    if wanted:
        alike = [name for name in splits if wanted.lower() in WORDS and role_of(name) == role_of(wanted)]
        if wanted in splits or len(alike) == 1:
            return wanted if wanted in splits else alike[0]
        has = f"it has {some_of(map(repr, filter(None, splits)))}" if any(splits) else "it has no splits"
        raise NoSuchSplit(f"{where} has no split {wanted!r}; {has}")
    if (training := with_role(splits, "train")) is not None:
        parts = [name for name in splits if role_of(name) == "train"]
        if len(parts) > 1 and not re.fullmatch(r"train(ing)?([-_ ]?20\d\d)?", training, re.IGNORECASE):
            raise Unclear(f"{where} has its training data in several parts", [({"split": n}, "") for n in parts[:8]])
        return training
    if len(others := [name for name in splits if not role_of(name)]) > 1:
        raise Unclear(f"none of the parts of {where} is named for training", [({"split": n}, "") for n in others])
    return others[0] if others else with_role(splits, "val") or min(splits)
