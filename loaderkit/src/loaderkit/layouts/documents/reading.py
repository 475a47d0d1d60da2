"""Reading the documents in one file of plain text, JSON Lines or Parquet.

Damage doesn't raise here. It becomes a `Fault` in the place of a document, so that the scan can count and name it.
Throughout, `unit` is the user's key `documents`: whether files, paragraphs or lines of plain text are documents.
"""

import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

from loaderkit.errors import UserError
from loaderkit.files.trees import COMPRESSED, LINES, PLAIN, Tree, suffix_of, uncompressed
from loaderkit.layouts.common.compressed import DAMAGE_ERRORS, decompressed
from loaderkit.layouts.common.unicode import HOLE
from loaderkit.layouts.packed.parquet_files import BATCH_ROWS, open_parquet
from loaderkit.layouts.packed.rows import Row, Rows
from loaderkit.media.text.texts import LARGEST_DOCUMENT, TOO_LARGE

UNDECODED_BYTE = re.compile("[\ud800-\udfff]")
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
JOINED_OBJECTS = re.compile(r'\}\s*\{"')
LONGEST_LINE = 4 * LARGEST_DOCUMENT  # characters; JSON's escapes and the other columns need room too
LONGEST_SKIPPED = 4 * LONGEST_LINE  # characters; the rest of a file with a longer line is not read
BLOCK_BYTES = 1 << 18
CHUNK_CHARACTERS = 1 << 20  # of a long line, that are read at a time


class Fault(NamedTuple):
    why: str
    may_hide_more_rows: bool = False  # the damage may cover an unknown number of documents


Fields = dict[str, Any]  # a row's values by their column; plain text has the one column "text"
NumberedLine = tuple[int, str | Fault]
NumberedFields = tuple[int, Fields | Fault]


class Record(NamedTuple):
    number: int  # of its line or row
    fields: Fields | Fault
    end: int  # how many bytes of the file have been read


def format_of(name: str) -> str:
    """Returns a file's suffix, or the one before it if the file is compressed."""
    return suffix_of(uncompressed(name))


def is_plain_text(name: str) -> bool:
    return format_of(name) in PLAIN


def read_documents(tree: Tree, name: str, unit: str, column: str) -> Rows:
    """Yields a row for each of a file's documents, with its text in UTF-8."""
    is_plain = is_plain_text(name)
    for number, fields, end in read_records(tree, name, unit, column):
        document = fields if isinstance(fields, Fault) else _document_in(fields, column, is_plain)
        if isinstance(document, Fault):
            yield Row(
                str(number), column, b"", end=end, fault=document.why, may_hide_more_rows=document.may_hide_more_rows
            )
        else:
            yield Row(str(number), column, document, end=end)


def _document_in(fields: Fields, column: str, is_plain: bool) -> bytes | Fault | None:
    """Returns a row's text in UTF-8, or None if it is empty."""
    text = fields.get(column)
    if column not in fields or not isinstance(text, str | None):
        return Fault(f"it has no text in `{column}`")
    if not text or text.isspace():
        return None
    if len(text) > LARGEST_DOCUMENT:
        return Fault(TOO_LARGE)
    if UNDECODED_BYTE.search(text) or (is_plain and "\0" in text):
        return Fault("it is not UTF-8; save it as that")
    return text.encode()


def read_records(tree: Tree, name: str, unit: str = "files", column: str = "") -> Generator[Record, None, None]:
    """Yields a file's rows, or its pieces of plain text. Of a Parquet file that has `column`, only that is read."""
    if format_of(name) == ".parquet":
        yield from _parquet_records(tree, name, column)
        return
    is_json_lines = format_of(name) in LINES
    number = 0
    try:
        if suffix_of(name) in COMPRESSED and tree.is_file(name) and not tree.size(name):
            raise EOFError("it has no bytes")
        with _open_text(tree, name) as (text, file):
            pieces = _json_objects(text) if is_json_lines else _plain_documents(text, unit)
            for number, fields in pieces:
                yield Record(number, fields, end=tree.size(name) if file.closed else file.tell())
    except (*DAMAGE_ERRORS, UnicodeError, UserError) as error:
        has_many_documents = is_json_lines or unit != "files"
        fault = Fault(f"the file is cut off or damaged from here on: {error}", may_hide_more_rows=has_many_documents)
        yield Record(number + 1, fault, end=tree.size(name))


@contextmanager
def _open_text(tree: Tree, name: str) -> Iterator[tuple[io.TextIOWrapper, BinaryIO]]:
    """Opens a file as text. It also yields the underlying binary file, whose position shows how much has been read.

    Bytes that aren't text become surrogates, so that they spoil only their own document.
    """
    with tree.open(name, BLOCK_BYTES) as file:
        stream: Any = decompressed(file, suffix_of(name)) if suffix_of(name) in COMPRESSED else file
        encoding = "utf-16" if stream.peek(4).startswith(UTF16_MARKS) else "utf-8-sig"
        yield io.TextIOWrapper(stream, encoding, errors="surrogateescape"), file


def _lines(text: io.TextIOWrapper, longest: int) -> Iterator[NumberedLine]:
    """Yields each line with its number. A line of over `longest` characters is a fault, and is never held whole."""
    number = 0
    while chunk := text.readline(CHUNK_CHARACTERS):
        number += 1
        chunks = [chunk]
        length = len(chunk)
        while chunk and not chunk.endswith("\n") and length <= LONGEST_SKIPPED:
            chunk = text.readline(CHUNK_CHARACTERS)
            length += len(chunk)
            if length <= longest:
                chunks.append(chunk)
        if length <= longest:
            yield number, "".join(chunks)
        elif chunk.endswith("\n"):
            yield number, Fault(f"this line has over {longest // 10**6} MB", may_hide_more_rows=HOLE in chunks[-1])
        else:
            yield (
                number,
                Fault(f"this line has over {longest // 10**6} MB, and no end in sight", may_hide_more_rows=True),
            )
            return


def _json_objects(text: io.TextIOWrapper) -> Iterator[NumberedFields]:
    """Yields the rows of JSON Lines. If the last is broken, the file is cut off, or is not JSON Lines at all."""
    held_back: tuple[int, Fault] | None = None  # a broken line, until it is known whether another line follows
    for number, line in _lines(text, LONGEST_LINE):
        if isinstance(line, str) and line.isspace():
            continue
        if held_back:
            yield held_back
            held_back = None
        fields = _parse_object(line) if isinstance(line, str) else line
        if isinstance(fields, Fault):
            held_back = (number, fields)
        else:
            yield number, fields
    if held_back:
        number, fault = held_back
        if not fault.may_hide_more_rows:
            fault = Fault(f"{fault.why}, so the file may be cut off here", may_hide_more_rows=True)
        yield number, fault


def _parse_object(line: str) -> Fields | Fault:
    try:
        value = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return value
    has_several = line.startswith("[") or bool(JOINED_OBJECTS.search(line))
    return Fault("this line is not one JSON object", may_hide_more_rows=has_several or HOLE in line)


def _plain_documents(text: io.TextIOWrapper, unit: str) -> Iterator[NumberedFields]:
    """Yields the whole text, or each paragraph or line that isn't blank."""
    if unit == "files":
        whole = text.read(LARGEST_DOCUMENT + 1)
        fields = {"text": whole} if len(whole) <= LARGEST_DOCUMENT else Fault(TOO_LARGE)
        yield 1, fields
        return

    lines = _lines(text, LARGEST_DOCUMENT)
    pieces = lines if unit == "lines" else _paragraphs(lines)
    for number, piece in pieces:
        if isinstance(piece, Fault):
            yield number, piece
        elif HOLE in piece:
            yield number, Fault("the file has zeros here in place of text", may_hide_more_rows=True)
        elif piece.strip():
            yield number, {"text": piece.removesuffix("\n")}


def _paragraphs(lines: Iterator[NumberedLine]) -> Iterator[NumberedLine]:
    """Yields each paragraph and each gap between two, with the number of its first line."""

    def is_blank(numbered: NumberedLine) -> bool:
        _, line = numbered
        return isinstance(line, str) and line.isspace()

    for _, neighbours in groupby(lines, is_blank):
        yield _join_lines(neighbours)


def _join_lines(lines: Iterator[NumberedLine]) -> NumberedLine:
    """Returns the first line's number and the joined text, or a fault. Text past `LARGEST_DOCUMENT` is not kept."""
    first_number = 0
    length = 0
    joined = io.StringIO()
    fault = None
    for number, line in lines:
        first_number = first_number or number
        if isinstance(line, Fault):
            fault = line
            continue
        length += len(line)
        if length <= LARGEST_DOCUMENT:
            joined.write(line)
    if length > LARGEST_DOCUMENT and not (fault and fault.may_hide_more_rows):
        fault = Fault(TOO_LARGE)
    return first_number, fault or joined.getvalue()


def _parquet_records(tree: Tree, name: str, column: str) -> Iterator[Record]:
    with open_parquet(tree, name) as table:
        size = tree.size(name)
        count = table.metadata.num_rows
        columns = [column] if column in table.schema_arrow.names else None
        number = 0
        for place in range(table.num_row_groups):
            group = table.metadata.row_group(place)
            if group.total_byte_size > LONGEST_LINE * max(group.num_rows, 1):
                fault = Fault(
                    f"its rows have over {LONGEST_LINE // 10**6} MB each", may_hide_more_rows=group.num_rows > 1
                )
                yield Record(number + 1, fault, end=size * (number + group.num_rows) // count)
                number += group.num_rows
                continue
            for batch in table.iter_batches(BATCH_ROWS, row_groups=[place], columns=columns, use_threads=False):
                for fields in batch.to_pylist():
                    number += 1
                    yield Record(number, fields, end=size * number // count)
