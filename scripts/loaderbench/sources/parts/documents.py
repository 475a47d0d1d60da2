"""The documents in one file of text, JSON Lines or Parquet."""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby, islice
from typing import Any, BinaryIO

from loaderbench.media.images import IMAGE_SUFFIXES
from loaderbench.media.texts import LARGEST_DOCUMENT, TOO_LARGE
from loaderbench.portable.dataset import UserError
from loaderbench.portable.index import Unclear, some_of
from loaderbench.portable.trees import COMPRESSED, LINES, PLAIN, Tree, suffix_of, uncompressed
from loaderbench.sources.parquet import ROWS, opened
from loaderbench.sources.parts import labels, packs

SUFFIXES = (*(kind + packing for kind in (*PLAIN, *LINES) for packing in ("", *COMPRESSED)), ".parquet")
NAMES = ("text", "content", "document", "body", "rawcontent", "code", "article", "story")
NAMED_FILES = IMAGE_SUFFIXES | {".wav", ".flac", ".mp3", ".ogg", ".mp4", ".mkv", ".webm"}
JUDGED_ON = 50  # rows
SHORTEST_USUAL = 40  # characters of a document on average; labels and ids have fewer
UNDECODED = re.compile("[\ud800-\udfff]")

Record = tuple[int, dict[str, Any] | str, int]  # its number, its fields or why it has none, and the bytes read so far


def kind_of(name: str) -> str:
    return suffix_of(uncompressed(name))


@contextmanager
def _text(tree: Tree, name: str) -> Iterator[tuple[io.TextIOWrapper, BinaryIO]]:
    """And the file beneath it. Bytes that aren't text become surrogates, so that they cost only their document."""
    with tree.open(name, 1 << 18) as file:
        stream: Any = file
        if (suffix := suffix_of(name)).startswith(".zst"):
            import pyarrow

            stream = io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
        elif suffix in COMPRESSED:
            stream = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}[suffix](file)  # type: ignore[operator]
        start = stream.peek(4)[:4]
        encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        yield io.TextIOWrapper(stream, encoding, "surrogateescape"), file


def records(tree: Tree, name: str, cut: str = "files", column: str = "") -> Iterator[Record]:
    if kind_of(name) == ".parquet":
        yield from _rows(tree, name, column)
        return
    number = 0
    try:
        with _text(tree, name) as (text, file):
            for number, fields in _lines(text) if kind_of(name) in LINES else _pieces(text, cut):
                yield number, fields, tree.size(name) if file.closed else file.tell()
    except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError, UserError) as error:
        yield number + 1, f"the file is cut off or damaged from here on: {error}", tree.size(name)


def _lines(text: io.TextIOWrapper) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in enumerate(text, 1):
        try:
            if line.strip():
                yield number, {**json.loads(line.removeprefix("\ufeff"))}
        except (ValueError, TypeError, RecursionError):
            yield number, "this line is not one JSON object"


def _pieces(text: io.TextIOWrapper, cut: str) -> Iterator[tuple[int, dict[str, Any] | str]]:
    if cut == "files":
        whole = text.read(LARGEST_DOCUMENT + 1)
        yield 1, {"text": whole} if len(whole) <= LARGEST_DOCUMENT else TOO_LARGE
        return
    lines = enumerate(text, 1)
    for _, some in groupby(lines, lambda line: line[0] if cut == "lines" else bool(line[1].strip())):
        numbers, own = zip(*some, strict=True)
        if (piece := "".join(own).removesuffix("\n")).strip():
            yield numbers[0], {"text": piece}


def _rows(tree: Tree, name: str, column: str) -> Iterator[Record]:
    with opened(tree, name) as table:
        size, count = tree.size(name), table.metadata.num_rows
        columns = [column] if column in table.schema_arrow.names else None
        batches = table.iter_batches(ROWS, columns=columns, use_threads=False)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield number, row, size * number // count


def head_of(tree: Tree, name: str) -> list[dict[str, Any]]:
    with suppress(UserError), closing(records(tree, name)) as found:  # type: ignore[type-var]
        return [fields for _, fields, _ in islice(found, JUDGED_ON) if isinstance(fields, dict)]
    return []


def texts_in(head: list[dict[str, Any]]) -> dict[str, list[str]]:
    columns = {key: None for fields in head for key, value in fields.items() if isinstance(value, str)}
    return {key: [text for fields in head if isinstance(text := fields.get(key), str)] for key in columns}


def has_text(head: list[dict[str, Any]]) -> bool:
    """Not if its rows hold files, or name them."""
    values, texts = (value for fields in head for value in fields.values()), texts_in(head)
    if any(isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value) for value in values):
        return False
    for own in texts.values():
        if 2 * sum(suffix_of(text) in NAMED_FILES and "://" not in text and len(text) < 300 for text in own) > len(own):
            return False
    return any(is_likely(*each) for each in texts.items())


def is_likely(column: str, texts: list[str]) -> bool:
    return labels.plainly(column) in NAMES or sum(map(len, texts)) > SHORTEST_USUAL * len(texts)


def text_column(tree: Tree, name: str, wanted: str) -> str:
    head, where = head_of(tree, name), tree.location(name)
    if not (texts := texts_in(head)):
        list(islice(records(tree, name), 1))  # which says so if it is no Parquet file
        has = f"it has only {some_of(head[0], 12)}" if head else "each line must be one JSON object"
        raise UserError(f"{where} has no column of text; {has}")
    if wanted:
        return labels.named_column(list(texts), wanted, where)
    if named := [each for usual in NAMES for each in texts if labels.plainly(each) == usual]:
        return named[0]
    likely = [column for column, own in texts.items() if is_likely(column, own)]
    has_lists = any(isinstance(value, list) for value in head[0].values())  # as a chat has its messages
    if len(likely := likely or list(texts)) > 1 or has_lists:
        question = f"it isn't clear which column of {where} has the text" + "; lists aren't read" * has_lists
        raise Unclear(question, [({"text_column": column}, "") for column in likely])
    return likely[0]


def rows_of(tree: Tree, name: str, cut: str, column: str) -> packs.Rows:
    for number, fields, end in records(tree, name, cut, column):
        text, fault = (None, fields) if isinstance(fields, str) else (fields.get(column), "")
        if isinstance(fields, dict) and (column not in fields or not isinstance(text, str | None)):
            fault = f"it has no text in `{column}`"
        elif text and (UNDECODED.search(text) or (kind_of(name) in PLAIN and "\0" in text)):
            fault = "it is not UTF-8; save it as that"
        data = b"" if fault else text.encode() if text and not text.isspace() else None
        yield packs.Row(str(number), column, data, "", end, fault)
