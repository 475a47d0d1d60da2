"""Judging by a file's first rows whether it holds documents, and in which column."""

from contextlib import closing
from itertools import islice
from typing import Any

from loaderkit.dataset.index import Unclear
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common.columns import MOST_LISTED, named_column, normalised
from loaderkit.layouts.documents.reading import Fault, Fields, read_records
from loaderkit.media.image.formats import IMAGE_SUFFIXES

# The likeliest names come first.
TEXT_NAMES = ("text", "content", "document", "body", "rawcontent", "code", "article", "story")
MEDIA_SUFFIXES = IMAGE_SUFFIXES | {".wav", ".flac", ".mp3", ".ogg", ".mp4", ".mkv", ".webm"}
SPEAKER_KEYS = {"role", "from"}  # of a chat's turn, in OpenAI's format and in ShareGPT's
HEAD_ROWS = 50
HEAD_CHARACTERS = 10_000  # that are kept of each text in those rows
SHORTEST_USUAL = 40  # a column with a greater mean length may hold documents; labels and ids are shorter
LONGEST_FILE_NAME = 300


def read_head(tree: Tree, name: str) -> list[Fields]:
    """Returns a file's first rows that can be read, with only the start of each long text."""
    try:
        with closing(read_records(tree, name)) as records:
            return [_shortened(fields) for _, fields, _ in islice(records, HEAD_ROWS) if isinstance(fields, dict)]
    except UserError:
        return []


def _shortened(fields: Fields) -> Fields:
    return {column: value[:HEAD_CHARACTERS] if isinstance(value, str) else value for column, value in fields.items()}


def has_documents(head: list[Fields]) -> bool:
    """Returns whether these rows have a column of documents.

    If the rows embed files or name media files, their text is taken to be captions, and the answer is False.
    """
    for fields in head:
        if any(map(_is_embedded_file, fields.values())):
            return False
    texts_by_column = _texts_by_column(head)
    for texts in texts_by_column.values():
        if sum(map(_is_a_media_file_name, texts)) > len(texts) / 2:
            return False
    if _chat_column(head):  # so that the user is told that it isn't read
        return True
    return any(_may_be_documents(column, texts) for column, texts in texts_by_column.items())


def choose_text_column(tree: Tree, name: str, wanted: str | None) -> str:
    """Returns the column that has a file's documents. `wanted` is the user's `text_column`."""
    where = tree.location(name)
    head = read_head(tree, name)
    texts_by_column = _texts_by_column(head)
    chat_column = _chat_column(head)
    if chat_column and not wanted and set(TEXT_NAMES).isdisjoint(map(normalised, texts_by_column)):
        raise UserError(
            f"{where} has chats in `{chat_column}`, and a chat's messages aren't read; "
            "apply your chat template, and save each chat as one `text`"
        )
    if not texts_by_column:
        raise UserError(f"{where} has no column of text; {_why_no_text(tree, name, head)}")
    if wanted:
        return named_column(list(texts_by_column), wanted, where)
    for usual_name in TEXT_NAMES:
        for column in texts_by_column:
            if normalised(column) == usual_name:
                return column

    candidates = [column for column, texts in texts_by_column.items() if _may_be_documents(column, texts)]
    candidates = candidates or list(texts_by_column)
    has_lists = any(isinstance(value, list) for value in head[0].values())  # the text may be there
    if len(candidates) == 1 and not has_lists:
        return candidates[0]
    question = f"it isn't clear which column of {where} has the text"
    if has_lists:
        question += "; lists aren't read"
    raise Unclear(question, [({"text_column": column}, "") for column in candidates])


def _chat_column(head: list[Fields]) -> str | None:
    """Returns the column whose values are lists of a chat's turns, if there is one."""
    for column, value in head[0].items() if head else ():
        if isinstance(value, list) and value and isinstance(value[0], dict) and value[0].keys() & SPEAKER_KEYS:
            return column
    return None


def _why_no_text(tree: Tree, name: str, head: list[Fields]) -> str:
    first = next(read_records(tree, name), None)  # for a broken Parquet file, this raises a better error
    reason = f"it has only {some_of(head[0], MOST_LISTED)}" if head else "each line must be one JSON object"
    if first and isinstance(first.fields, Fault):
        reason += f" (line {first.number}: {first.fields.why})"
    return reason


def _texts_by_column(head: list[Fields]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for fields in head:
        for column, value in fields.items():
            if isinstance(value, str):
                texts.setdefault(column, []).append(value)
    return texts


def _is_embedded_file(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def _is_a_media_file_name(text: str) -> bool:
    return suffix_of(text) in MEDIA_SUFFIXES and "://" not in text and len(text) < LONGEST_FILE_NAME


def _may_be_documents(column: str, texts: list[str]) -> bool:
    return normalised(column) in TEXT_NAMES or sum(map(len, texts)) > SHORTEST_USUAL * len(texts)
