"""Words such as NA in a column of labels, which may be a class or may stand for no label."""

import re
from collections import Counter
from collections.abc import Collection

from loaderkit.dataset.index import Unclear, some_of
from loaderkit.dataset.manifest import Source

KEYS = {"na": {"enum": ["class", "missing"]}}
MARKS = frozenset(("#N/A", "<NA>", "\\N"))  # of spreadsheets, pandas and databases; nobody calls a class so
WORDS = MARKS | {"N/A", "n/a", "NA", "nan", "NaN", "null", "NULL", "None"}
NUMBER = re.compile(r"-?\d+([.,]\d+)?")
CODE = re.compile(r"[A-Z]{2}")  # as regions have


def is_missing(word: str, values: Collection[str], has_a_folder: bool, source: Source, where: str) -> bool:
    """Whether rows with this one of the `WORDS` have no label. `values` are the column's. Raises if it can't tell."""
    if "na" in source.own:
        return source.own["na"] == "missing"
    if has_a_folder:
        return False
    others = [value for value in values if value and value not in WORDS]
    if word in MARKS or (others and all(map(NUMBER.fullmatch, others))):
        return True
    if word == "None" or (word == "NA" and others and all(map(CODE.fullmatch, others))):
        return False
    raise question(word, values, where)


def question(word: str, values: Collection[str], where: str) -> Unclear:
    others = sorted(value for value in values if value and value not in WORDS)
    beside = f" (beside {some_of(map(repr, others), 3)})" if others else ""
    return Unclear(
        f"in {where} the label {word!r}{beside} may be a class, or may mean that a row has none",
        [({"na": "class"}, "a class like the others"), ({"na": "missing"}, "no label, so those rows are left out")],
    )


def warnings(tally: Counter[str], verdicts: dict[str, bool], source: Source) -> list[str]:
    """What to say of the rows that are left out, and of each word. `verdicts` say which stand for no label."""
    said = [f"{count:,} {what}" for what, count in sorted((+tally).items()) if is_a_loss(what)]
    for word, missing in verdicts.items() if "na" not in source.own else ():
        if missing:
            said.append(f"{word!r} is taken as no label; `na: class` makes it a class")
        else:
            said.append(f"{word!r} is taken as a class; `na: missing` leaves its rows out")
    return said


def is_a_loss(what: str) -> bool:
    """Whether this entry of an index's tally counts rows that lack their label, their text or their file."""
    return what.startswith(("left out: no ", "left out: rows with no "))
