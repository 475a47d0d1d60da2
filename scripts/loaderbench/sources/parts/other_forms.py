"""Text in a CSV or a JSON array. It isn't read, and must not pass for the labels of images that are missing."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from loaderbench.portable.dataset import UserError
from loaderbench.portable.trees import Tree, suffix_of
from loaderbench.sources.parts import documents
from loaderbench.sources.parts.tabular import decoded, read_table

FORMS = {".csv": ("a CSV", "read_csv"), ".tsv": ("a TSV", "read_table"), ".json": ("one JSON array", "read_json")}
HEAD_BYTES, MOST_FILES = 1 << 20, 8


def among(tree: Tree, names: list[str]) -> str:
    """The first that is such text."""
    likely = islice((name for name in names if suffix_of(name) in FORMS), MOST_FILES)
    return next((name for name in likely if documents.has_text(_first_rows(tree, name))), "")


def refuse(tree: Tree, names: list[str]) -> None:
    if name := among(tree, names):
        form, reader = FORMS[suffix_of(name)]
        raise UserError(
            f"{tree.location(name)} has text in {form}, and text is read only from text files, JSON Lines and Parquet. "
            f"Convert it, as with pandas.{reader}({name!r}).to_parquet({name.rpartition('.')[0] + '.parquet'!r})"
        )


def _first_rows(tree: Tree, name: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    with suppress(UserError, ValueError, RecursionError):  # as the head may end within a row
        text = decoded(tree.head(name, HEAD_BYTES), name, "replace").lstrip()
        if suffix_of(name) != ".json":
            table = read_table(text, name)
            for _, cells in islice(table.rows, documents.JUDGED_ON):
                rows.append(dict(zip(table.columns, cells, strict=True)))
        elif text.startswith("["):
            first = json.JSONDecoder().raw_decode(text[1:].lstrip())[0]
            rows.append(first if isinstance(first, dict) else {"": first})
    return rows
