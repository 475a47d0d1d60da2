"""Words such as NA in a column of labels, which may be a class or may stand for a missing label."""

import re
from collections import Counter
from collections.abc import Collection

from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import some_of

NEVER_CLASSES = frozenset(("#N/A", "<NA>", "\\N"))  # the marks of spreadsheets, pandas and databases
NA_WORDS = NEVER_CLASSES | {"N/A", "n/a", "NA", "nan", "NaN", "null", "NULL", "None"}
NUMBER = re.compile(r"-?\d+([.,]\d+)?")
REGION_CODE = re.compile(r"[A-Z]{2}")


def means_missing(word: str, values: Collection[str], has_a_folder: bool, source: Source, where: str) -> bool:
    """Returns whether `word`, one of the `NA_WORDS`, means that a row has no label. Raises `Unclear` if in doubt.

    `values` are all the labels in the column. `has_a_folder` says that the row's file is in a folder named `word`.
    """
    if "na" in source.own:
        return source.own["na"] == "missing"
    if has_a_folder:
        return False
    others = _ordinary_labels(values)
    if word in NEVER_CLASSES or (others and all(map(NUMBER.fullmatch, others))):
        return True
    # "None" is an ordinary class name, and so is "NA" among two-letter codes of countries or regions.
    if word == "None" or (word == "NA" and others and all(map(REGION_CODE.fullmatch, others))):
        return False
    raise question(word, values, where)


def _ordinary_labels(values: Collection[str]) -> list[str]:
    return [value for value in values if value and value not in NA_WORDS]


def question(word: str, values: Collection[str], where: str) -> Unclear:
    """Returns the error that asks the user what this word means."""
    others = sorted(_ordinary_labels(values))
    beside = f" (beside {some_of(map(repr, others), 3)})" if others else ""
    return Unclear(
        f"in {where} the label {word!r}{beside} may be a class, or may mean that a row has none",
        [({"na": "class"}, "a class like the others"), ({"na": "missing"}, "no label, so those rows are left out")],
    )


def left_out_warnings(tally: Counter[str]) -> list[str]:
    """Returns a warning for each entry of an index's tally that counts rows with no label, no text or no file."""
    warnings = []
    for reason, count in sorted(tally.items()):
        if count > 0 and reason.startswith(("left out: no ", "left out: rows with no ")):
            warnings.append(f"{count:,} {reason}")
    return warnings


def verdict_warnings(verdicts: dict[str, bool], source: Source) -> list[str]:
    """Returns a warning for each word whose meaning was guessed. A verdict is true if the word means no label."""
    if "na" in source.own:
        return []
    warnings = []
    for word, is_missing in verdicts.items():
        if is_missing:
            warnings.append(f"{word!r} is taken as no label; `na: class` makes it a class")
        else:
            warnings.append(f"{word!r} is taken as a class; `na: missing` leaves its rows out")
    return warnings
