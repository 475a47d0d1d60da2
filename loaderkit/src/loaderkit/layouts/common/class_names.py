"""Turning the values of a column of labels into a list of classes, and warning of values that look wrong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import chain

from loaderkit.errors import some_of

MOST_NUMBERED = 100_000  # labels from this number up are taken as ids, and not as class indices
FEW_SAMPLES = 50  # with no more samples than this, each may well have a class of its own
FRACTION = re.compile(r"-?\d*[.,]\d+")
TAG_SEPARATOR = re.compile(r"[\s,;|]+")
LIST_SEPARATOR = re.compile(r"[,;|]|(?<=\d) (?=\d)")
AROUND_A_TAG = " []()'\""


def in_order(names: Collection[str]) -> list[str]:
    """Returns the names sorted, by their value if they are all numbers, so that 10 follows 9."""
    try:
        return sorted(names, key=lambda name: (float(name), name))
    except ValueError:
        return sorted(names)


def numbered_classes(names: Collection[str]) -> list[str] | None:
    """Returns the classes 0 to N if all the names are class indices, of which N is the largest, or else None.

    Numbers that don't occur become classes too, so that a number is the same label in every part of the dataset.
    """
    if not all(name.isascii() and name.isdecimal() and str(int(name)) == name for name in names):
        return None
    largest = max(map(int, names), default=0)
    if largest >= MOST_NUMBERED:
        return None
    return [str(number) for number in range(largest + 1)]


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """Maps each name to the commonest of the names that differ from it only in letter case.

    A single letter keeps its case, as `a` and `A` may well be two classes.
    """
    commonest: dict[str, str] = {}
    for name, _ in counts.most_common():
        commonest.setdefault(name.casefold(), name)
    return {name: commonest[name.casefold()] if len(name) > 1 else name for name in counts}


def warnings_about(classes: Collection[str], samples: int, column: str, noun: str = "image") -> list[str]:
    """Returns warnings if the values of a column don't look like classes, or if some look like typing errors."""
    warnings = []
    oddity = _why_not_classes(classes, samples, noun)
    if oddity:
        warnings.append(
            f"{column} has {oddity}, and each is taken as one class; `labels: none` reads the {noun}s alone"
        )
    lookalikes = _lookalikes(set(classes))
    if lookalikes:
        warnings.append(f"{column} has classes that may be one, typed in two ways: {some_of(lookalikes)}")
    return warnings


def _why_not_classes(classes: Collection[str], samples: int, noun: str) -> str | None:
    """Returns a phrase for what makes these values unlike classes, or None if they look like classes."""
    distinct = len(set(classes))
    if samples > FEW_SAMPLES and distinct > 0.9 * samples:
        return f"{distinct:,} different values in {samples:,} {noun}s"
    if any(FRACTION.fullmatch(name) for name in classes):
        return "fractions"
    return None


def joined_labels(classes: Collection[str], column: str, least_share: float = 0) -> str | None:
    """Returns a sentence if some classes, and at least this share, seem to be several labels each, or else None."""
    joined = _listed_tags(classes) or _joined_tags(classes)
    if not joined or len(joined) < least_share * len(classes):
        return None
    example = some_of(map(repr, joined), 1)
    return f"{column} has several labels in one, such as {example}, and each is taken as one class"


def _listed_tags(classes: Collection[str]) -> list[str]:
    """Returns the classes such as "cat|dog" whose parts recur in other classes, if they are a third of all."""
    tags = {name: {tag.strip(AROUND_A_TAG) for tag in LIST_SEPARATOR.split(name)} for name in classes}
    uses = Counter(chain.from_iterable(tags.values()))
    listed = [name for name in classes if len(tags[name]) > 1 and any(uses[tag] > 1 for tag in tags[name])]
    return listed if 3 * len(listed) >= len(classes) else []


def _joined_tags(classes: Collection[str]) -> list[str]:
    """Returns the classes that seem to be several tags in one cell, such as "cat dog".

    These are the names whose words are all classes too. If there are none, they are the names that are another class
    plus one word, provided that there are several and that they make up a third of the classes.
    """
    words = {name: frozenset(TAG_SEPARATOR.split(name)) for name in classes}
    compound = [name for name in classes if len(words[name]) > 1]
    made_of_classes = [name for name in compound if words[name] <= words.keys()]
    if made_of_classes:
        return made_of_classes

    word_sets = set(words.values())
    extending = []
    for name in compound:
        if any(words[name] - {word} in word_sets for word in words[name]):
            extending.append(name)
    are_many = len(extending) > 1 and 3 * len(extending) >= len(classes)
    return extending if are_many else []


def _lookalikes(classes: set[str]) -> list[str]:
    """Describes the pairs of classes that differ only in a last period, in spaces, or in the width of their letters."""
    pairs = []
    for name in sorted(classes):
        words = unicodedata.normalize("NFKC", name).removesuffix(".").split()
        tidied = " ".join(words)
        if tidied != name and tidied in classes:
            pairs.append(f"{name!r} and {tidied!r}")
    return pairs
