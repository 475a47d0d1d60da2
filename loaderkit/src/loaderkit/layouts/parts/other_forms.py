"""Text in a CSV or a JSON array. It isn't read, and must not pass for the labels of images that are missing."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from loaderkit.dataset.manifest import UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.parts import documents
from loaderkit.layouts.parts.tabular import decoded, read_table

FORMS = {".csv": "a CSV", ".tsv": "a TSV", ".json": "one JSON array"}
HEAD_BYTES, MOST_FILES = 1 << 20, 8


def among(tree: Tree, names: list[str]) -> str:
    """The first that is such text."""
    likely = islice((name for name in names if suffix_of(name) in FORMS), MOST_FILES)
    return next((name for name in likely if documents.has_text(_first_rows(tree, name))), "")


def refuse(tree: Tree, names: list[str]) -> None:
    if name := among(tree, names):
        raise UserError(
            f"{tree.location(name)} has text in {FORMS[suffix_of(name)]}, and text is read only from text files, JSON "
            "Lines and Parquet; save it as one of those, or name other files with `file`. If it has the labels of "
            "images, audio or video, give a path that also holds those"
        )


def _first_rows(tree: Tree, name: str) -> list[dict[str, Any]]:
    """Without their URLs, which are as long as sentences."""
    rows: list[dict[str, Any]] = []
    with suppress(UserError, ValueError, RecursionError):  # as the head may end within a row
        text = decoded(tree.head(name, HEAD_BYTES), name, "replace").lstrip()
        for row in islice(_elements(text) if suffix_of(name) == ".json" else _cells(text, name), documents.JUDGED_ON):
            rows.append({key: value for key, value in row.items() if not re.fullmatch(r"\w+://\S+", str(value))})
    return rows


def _cells(text: str, name: str) -> Iterator[dict[str, Any]]:
    table = read_table(text, name)
    return (dict(zip(table.columns, cells, strict=True)) for _, cells in table.rows)


def _elements(text: str) -> Iterator[dict[str, Any]]:
    decoder, before, end = json.JSONDecoder(), re.compile(r"\s*[\[,]\s*"), 0
    while mark := before.match(text, end):
        element, end = decoder.raw_decode(text, mark.end())
        yield element if isinstance(element, dict) else {"": element}
