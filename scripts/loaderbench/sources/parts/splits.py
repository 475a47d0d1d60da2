"""The names that people give to a dataset's splits."""

import re
from collections.abc import Collection

from loaderbench.portable.index import NoSuchSplit, Unclear, some_of

WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "pred"), "test"),
}
FILLERS = {"images", "image", "imgs", "img", "data", "dataset", "set", "split", "seg"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> str:
    """train, val, test, or nothing. The last such word counts, as in dev_photos-train."""
    return next((WORDS[word] for word in reversed(_words(name)) if word in WORDS), "")


def is_only_a_split(name: str) -> bool:
    """train2017 and seg_test are; bullet_train is not."""
    return bool(role_of(name)) and set(_words(name)) <= {*WORDS, *FILLERS}


def split_in(path: str) -> str:
    """The innermost part of a path that names one."""
    return next((part for part in reversed(path.split("/")) if role_of(part)), "")


def with_role(splits: Collection[str], role: str) -> str | None:
    """The plainest name, and of train2014 and train2017 the later."""
    named = (name for name in splits if role_of(name) == role)
    return max(named, key=lambda name: (-len(name), name), default=None)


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
