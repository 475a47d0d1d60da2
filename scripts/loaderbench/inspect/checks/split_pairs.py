"""Telling from their names which splits must share no sample. Some lists, such as trainval, hold others on purpose."""

import re

from loaderkit.layouts.common.splits import roles_in

LIST_OF_EVERYTHING = re.compile(r"(?<![a-z])(all|full|complete|combined|everything|validated)(?![a-z])")
TRAINING_AND_VALIDATION = re.compile(r"train(ing)?(val|dev)")
HELD_OUT = re.compile(r"h[oe]ld[-_ ]?out")


def roles_of_split(split: str) -> set[str]:
    """Returns what a split's samples are for: train, val or test. It is empty if the name doesn't say."""
    name = split.lower()
    if TRAINING_AND_VALIDATION.search(name):
        return {"train", "val"}
    if HELD_OUT.search(name):
        return roles_in(split) or {"held out"}
    return roles_in(split)


def holds_everything(split: str) -> bool:
    return not roles_of_split(split) and bool(LIST_OF_EVERYTHING.search(split.lower()))


def must_be_apart(one: str, other: str) -> bool:
    """Returns whether two splits should share no sample. Those with a role in common, as train_small and train, may."""
    if one == other or holds_everything(one) or holds_everything(other):
        return False
    return roles_of_split(one).isdisjoint(roles_of_split(other))
