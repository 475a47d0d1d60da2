"""Labels that are written in a column: which column it is, and which class each value is."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from loaderkit.dataset.index import Unclear, some_of
from loaderkit.dataset.manifest import Options, Source, UserError
from loaderkit.layouts.parts import no_label
from loaderkit.layouts.parts.looking import TEXT

COLUMN_KEYS = {"image_column": TEXT, "label_column": TEXT, "labels": {"enum": ["none"]}, **no_label.KEYS}
LABEL_NAMES = (
    *("label", "labels", "cls", "class", "classes", "classname", "classid", "labelname", "labelid"),
    *("category", "categoryid", "target", "finelabel", "coarselabel", "species", "breed", "diagnosis"),
)
MOST_NUMBERED = 100_000  # classes; larger numbers are ids, and not places in a list
FEW = 50  # images; with no more than that, each may well have a class of its own


def plainly(column: str) -> str:
    return "".join(filter(str.isalnum, column.casefold()))


def named_column(columns: Sequence[str], wanted: str, where: str) -> str:
    alike = [name for name in columns if plainly(name) == plainly(wanted)]
    if wanted not in columns and len(alike) != 1:
        raise UserError(f"{where} has no column {wanted!r}; it has {some_of(map(repr, columns), 12)}")
    return wanted if wanted in columns else alike[0]


def label_column(columns: Sequence[str], source: Source, where: str) -> str | None:
    """The one that the user names, or whose name says so."""
    if wanted := source.own.get("label_column"):
        return named_column(columns, wanted, where)
    likely = [name for name in columns if plainly(name) == "label"]
    likely = likely or [name for name in columns if plainly(name) in LABEL_NAMES]
    if len(likely) > 1:
        raise which_column(likely, where)
    return next(iter(likely), None)


def which_column(columns: Iterable[str], where: str) -> Unclear:
    readings: list[tuple[Options, str]] = [({"label_column": name}, "") for name in columns]
    return Unclear(
        f"it isn't clear which column of {where} has the labels", [*readings[:8], ({"labels": "none"}, "no labels")]
    )


def as_text(value: object, where: str) -> str:
    """Empty for no value."""
    if isinstance(value, list | dict | bytes):
        raise UserError(
            f"{where}: a label is one name or number, not a {type(value).__name__}; `labels: none` reads no labels"
        )
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    return "" if value is None else unicodedata.normalize("NFC", str(value).rstrip("\0").strip())


def as_label(value: object, where: str) -> str:
    """pandas writes 2 as 2.0 once a column has a gap."""
    text = as_text(value, where)
    return text.removesuffix(".0") if text.removesuffix(".0").isdecimal() else text


def in_order(names: Collection[str]) -> list[str]:
    """Numbers by their value, so that 10 follows 9."""
    try:
        return sorted(names, key=lambda name: (float(name), name))
    except ValueError:
        return sorted(names)


def numbered(names: Collection[str]) -> list[str] | None:
    """If they are places in a list, that whole list. Every part of the dataset then has the same labels."""
    if not all(name.isascii() and name.isdecimal() and str(int(name)) == name for name in names):
        return None
    largest = max(map(int, names), default=0)
    return [str(number) for number in range(largest + 1)] if largest < MOST_NUMBERED else None


def one_spelling(counts: Counter[str]) -> dict[str, str]:
    """The commonest, for names that differ only in case. A single letter may well be a class in each case."""
    usual: dict[str, str] = {}
    for name, _ in counts.most_common():
        usual.setdefault(name.casefold(), name)
    return {name: usual[name.casefold()] if len(name) > 1 else name for name in counts}


def doubts_about(classes: Collection[str], images: int, column: str, noun: str = "image") -> list[str]:
    known = set(classes)
    joined = _joined_tags(classes)
    doubts = {
        f"{len(known):,} different values in {images:,} {noun}s": images > FEW and len(known) > 0.9 * images,
        "fractions": any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in classes),
        f"several labels in one, such as {some_of(map(repr, joined), 1)}": bool(joined),
    }
    remedy = f"each is taken as one class; `labels: none` reads the {noun}s alone"
    said = [f"{column} has {doubt}, and {remedy}" for doubt, applies in doubts.items() if applies][:1]
    if alike := _lookalikes(known):
        said.append(f"{column} has classes that may be one, typed in two ways: {some_of(alike)}")
    return said


def _joined_tags(classes: Collection[str]) -> list[str]:
    """Returns the classes that seem to be several tags: each tag is a class too, or most classes extend another."""
    words = {name: frozenset(re.split(r"[\s,;|]+", name)) for name in classes}
    several = [name for name in classes if len(words[name]) > 1]
    if of_classes := [name for name in several if words[name] <= words.keys()]:
        return of_classes
    known = set(words.values())
    extended = [name for name in several if any(words[name] - {word} in known for word in words[name])]
    return extended if len(extended) > 1 and 3 * len(extended) >= len(classes) else []


def _lookalikes(classes: set[str]) -> list[str]:
    """Classes that differ from another only in a last period, in spaces, or in the width of their letters."""
    plain = {name: " ".join(unicodedata.normalize("NFKC", name).removesuffix(".").split()) for name in sorted(classes)}
    return [f"{name!r} and {usual!r}" for name, usual in plain.items() if name != usual and usual in classes]
