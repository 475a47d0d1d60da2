"""The answer that a layout's `recognise` gives: how it would read some files, and how likely that is right."""

from enum import IntEnum
from typing import NamedTuple

from loaderkit.dataset.source import Options


class Likely(IntEnum):
    """How likely a reading is. The likeliest reading is taken, and the user is asked if two tie."""

    IF_NOTHING_ELSE = 0  # offered as an alternative, but too weak to tie with a layout of images
    FOR_WANT_OF_BETTER = 1
    POSSIBLY = 2
    UNLESS_IMAGES = 3  # for text, audio or video; it loses to any usual layout of images
    PROBABLY = 4
    SURELY = 5  # the files follow a convention that no other layout does


class Reading(NamedTuple):
    """One way to read a user's files as a dataset."""

    keys: Options  # the dataset's keys that choose this reading
    text: str  # what would be read, such as "the labels in train.csv"
    likely: Likely
