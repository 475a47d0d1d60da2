"""Labels that are written in a column: which column it is, and which class each value is."""

import math
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from loaderbench.portable.dataset import Options, Source, UserError
from loaderbench.portable.index import Unclear, some_of
from loaderbench.sources.parts.looking import TEXT

COLUMN_KEYS = {"image_column": TEXT, "label_column": TEXT, "labels": {"enum": ["none"]}}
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
    if isinstance(value, list | dict):
        raise UserError(
            f"{where}: a label is one name or number, not {str(value)[:60]}; `labels: none` reads no labels"
        )
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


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


def doubt_about(classes: int, images: int, column: str) -> list[str]:
    doubt = f"{column} has {classes:,} different values in {images:,} images, so it may hold no classes"
    return [f"{doubt}; `labels: none` reads the images alone"] * (images > FEW and classes > 0.9 * images)
