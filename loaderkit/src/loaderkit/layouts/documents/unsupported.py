"""Recognising text in a CSV or in a JSON array. It isn't read, and must not pass for the labels of missing images."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common.unicode import decode_leniently
from loaderkit.layouts.documents.reading import Fields
from loaderkit.layouts.documents.text_column import HEAD_ROWS, has_documents
from loaderkit.layouts.tabular.parsing import read_table

FORMAT_NAMES = {".csv": "a CSV", ".tsv": "a TSV", ".json": "one JSON array"}
HEAD_BYTES = 1 << 20
MOST_OPENED = 8  # files
URL = re.compile(r"\w+://\S+")
BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")


def find_unsupported_text(tree: Tree, names: list[str]) -> str | None:
    """Returns the first of these files that has documents in a format that isn't read, or None."""
    candidates = (name for name in names if suffix_of(name) in FORMAT_NAMES)
    for name in islice(candidates, MOST_OPENED):
        if has_documents(_first_rows(tree, name)):
            return name
    return None


def refuse_unsupported_text(tree: Tree, names: list[str]) -> None:
    name = find_unsupported_text(tree, names)
    if name:
        raise UserError(
            f"{tree.location(name)} has text in {FORMAT_NAMES[suffix_of(name)]}, and text is read only from text "
            "files, JSON Lines and Parquet; save it as one of those, or name other files with `file`. If it has the "
            "labels of images, audio or video, give a path that also holds those"
        )


def _first_rows(tree: Tree, name: str) -> list[Fields]:
    """Returns a file's first rows without their URLs, which are long enough to be mistaken for documents."""
    head: list[Fields] = []
    with suppress(UserError, ValueError, RecursionError):  # the bytes that are read may end within a row
        text = decode_leniently(tree.head(name, HEAD_BYTES)).lstrip()
        rows = _array_elements(text) if suffix_of(name) == ".json" else _table_rows(text, name)
        for row in islice(rows, HEAD_ROWS):
            head.append({column: value for column, value in row.items() if not URL.fullmatch(str(value))})
    return head


def _table_rows(text: str, name: str) -> Iterator[Fields]:
    table = read_table(text, name)
    for _, cells in table.rows:
        yield dict(zip(table.columns, cells, strict=True))


def _array_elements(text: str) -> Iterator[Fields]:
    """Yields the elements of a JSON array one by one, so the array's end may be missing."""
    decoder = json.JSONDecoder()
    position = 0
    while match := BEFORE_ELEMENT.match(text, position):
        element, position = decoder.raw_decode(text, match.end())
        yield element if isinstance(element, dict) else {"": element}
