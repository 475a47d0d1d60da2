"""Choosing a column by its name, and reading its cells. Tables, Parquet files and shards all have columns."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Options, Source
from loaderkit.errors import UserError, some_of

LABEL_NAMES = (
    *("label", "labels", "cls", "class", "classes", "classname", "classid", "labelname", "labelid"),
    *("category", "categoryid", "target", "finelabel", "coarselabel", "species", "breed", "diagnosis"),
)
MOST_CHOICES = 8  # columns that a question lists
MOST_LISTED = 12  # columns that an error lists


def normalised(column: str) -> str:
    """Returns a column's name with only its letters and digits, in lower case."""
    return "".join(filter(str.isalnum, column.casefold()))


def is_named_for_labels(column: str) -> bool:
    return normalised(column) in LABEL_NAMES


def named_column(columns: Sequence[str], wanted: str, where: str) -> str:
    """Returns the column that the user named, whatever its letter case and punctuation. Raises if there is none."""
    if wanted in columns:
        return wanted
    matches = [name for name in columns if normalised(name) == normalised(wanted)]
    if len(matches) != 1:
        raise UserError(f"{where} has no column {wanted!r}; it has {some_of(map(repr, columns), MOST_LISTED)}")
    return matches[0]


def label_column(columns: Sequence[str], source: Source, where: str) -> str | None:
    """Returns the column of labels that the user named, or the one whose name says so, or None."""
    wanted = source.own.get("label_column")
    if wanted:
        return named_column(columns, wanted, where)
    candidates = [name for name in columns if normalised(name) == "label"]
    if not candidates:
        candidates = [name for name in columns if is_named_for_labels(name)]
    if len(candidates) > 1:
        raise label_column_question(candidates, where)
    return candidates[0] if candidates else None


def label_column_question(columns: Iterable[str], where: str) -> Unclear:
    """Returns the error that asks which of these columns has the labels."""
    choices: list[tuple[Options, str]] = [({"label_column": name}, "") for name in columns]
    choices = [*choices[:MOST_CHOICES], ({"labels": "none"}, "no labels")]
    return Unclear(f"it isn't clear which column of {where} has the labels", choices)


def unread_columns_note(columns: Iterable[str]) -> str:
    """Returns the note for a dataset that has these columns, none of which was taken as its labels."""
    names = some_of(f"`{name}`" for name in columns)
    return f"{names} is not read; `label_column` can name the labels"


def cell_text(value: object, where: str) -> str:
    """Returns a cell's value as text, which is empty for an empty cell."""
    if isinstance(value, list | dict | bytes):
        raise UserError(
            f"{where}: a label is one name or number, not a {type(value).__name__}; `labels: none` reads no labels"
        )
    if value is None:
        return ""
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if value.is_integer():
            value = int(value)
    return unicodedata.normalize("NFC", str(value).rstrip("\0").strip())


def cell_label(value: object, where: str) -> str:
    """Returns a cell's value as a class name. 2.0 becomes 2, as pandas writes floats if a column has empty cells."""
    text = cell_text(value, where)
    number = text.removesuffix(".0")
    return number if number.isdecimal() else text
