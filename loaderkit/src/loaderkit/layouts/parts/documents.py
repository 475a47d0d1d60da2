"""The documents in one file of text, JSON Lines or Parquet."""

import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby, islice
from typing import Any, BinaryIO, NamedTuple

from loaderkit.dataset.index import Unclear, some_of
from loaderkit.dataset.manifest import UserError
from loaderkit.files.trees import COMPRESSED, LINES, PLAIN, Tree, suffix_of, uncompressed
from loaderkit.layouts.parquet import ROWS, opened
from loaderkit.layouts.parts import labels, packs
from loaderkit.layouts.parts.compressed import DAMAGE, decompressed
from loaderkit.layouts.parts.tabular import HOLE
from loaderkit.media.image.images import IMAGE_SUFFIXES
from loaderkit.media.text.texts import LARGEST_DOCUMENT, TOO_LARGE

SUFFIXES = (*(kind + packing for kind in (*PLAIN, *LINES) for packing in ("", *COMPRESSED)), ".parquet")
NAMES = ("text", "content", "document", "body", "rawcontent", "code", "article", "story")
NAMED_FILES = IMAGE_SUFFIXES | {".wav", ".flac", ".mp3", ".ogg", ".mp4", ".mkv", ".webm"}
JUDGED_ON = 50  # rows
SHORTEST_USUAL = 40  # characters of a document on average; labels and ids have fewer
UNDECODED = re.compile("[\ud800-\udfff]")
LONGEST_LINE = 4 * LARGEST_DOCUMENT  # characters; JSON's escapes and the other columns need room too
LONGEST_SKIPPED = 4 * LONGEST_LINE  # characters; the rest of a file with a longer line is not read
PIECE = 1 << 20  # characters that are read at a time
JUDGED_LENGTH = 10_000  # characters of each text in a file's head


class Fault(NamedTuple):
    why: str
    hides_more: bool = False  # it may stand for any number of documents


class Record(NamedTuple):
    number: int  # of its line or row
    fields: dict[str, Any] | Fault
    end: int  # the bytes of the file that have been read


Numbered = tuple[int, dict[str, Any] | Fault]


def kind_of(name: str) -> str:
    return suffix_of(uncompressed(name))


@contextmanager
def _text(tree: Tree, name: str) -> Iterator[tuple[io.TextIOWrapper, BinaryIO]]:
    """A file's text, and the file. Bytes that aren't text become surrogates, so they cost only their document."""
    with tree.open(name, 1 << 18) as file:
        stream: Any = decompressed(file, suffix_of(name)) if suffix_of(name) in COMPRESSED else file
        start = stream.peek(4)[:4]
        encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        yield io.TextIOWrapper(stream, encoding, "surrogateescape"), file


def records(tree: Tree, name: str, cut: str = "files", column: str = "") -> Generator[Record, None, None]:
    if kind_of(name) == ".parquet":
        yield from _rows(tree, name, column)
        return
    number = 0
    has_many = kind_of(name) in LINES or cut != "files"
    try:
        if suffix_of(name) in COMPRESSED and tree.is_file(name) and not tree.size(name):
            raise EOFError("it has no bytes")
        with _text(tree, name) as (text, file):
            for number, fields in _objects(text) if kind_of(name) in LINES else _pieces(text, cut):
                yield Record(number, fields, tree.size(name) if file.closed else file.tell())
    except (*DAMAGE, UnicodeError, UserError) as error:
        fault = Fault(f"the file is cut off or damaged from here on: {error}", hides_more=has_many)
        yield Record(number + 1, fault, tree.size(name))


def _lines(text: io.TextIOWrapper, longest: int) -> Iterator[tuple[int, str | Fault]]:
    """Each line with its number. One of more than `longest` characters is never held whole."""
    number = 0
    while line := text.readline(PIECE):
        number += 1
        pieces = [line]
        length = len(line)
        while not line.endswith("\n") and length <= LONGEST_SKIPPED and (line := text.readline(PIECE)):
            length += len(line)
            if length <= longest:
                pieces.append(line)
        if length <= longest:
            yield number, "".join(pieces)
        elif line.endswith("\n"):
            yield number, Fault(f"this line has over {longest // 10**6} MB", hides_more=HOLE in pieces[-1])
        else:
            yield number, Fault(f"this line has over {longest // 10**6} MB, and no end in sight", hides_more=True)
            return


def _objects(text: io.TextIOWrapper) -> Iterator[Numbered]:
    """The rows of JSON Lines. If the last is broken, the file is cut off, or is no JSON Lines at all."""
    broken: tuple[int, Fault] | None = None  # held back until another line follows
    for number, line in _lines(text, LONGEST_LINE):
        if isinstance(line, str) and line.isspace():
            continue
        if broken:
            yield broken
        fields = _object_in(line) if isinstance(line, str) else line
        broken = (number, fields) if isinstance(fields, Fault) else None
        if not broken:
            yield number, fields
    if broken:
        number, fault = broken
        yield number, fault if fault.hides_more else Fault(f"{fault.why}, so the file may be cut off here", True)


def _object_in(line: str) -> dict[str, Any] | Fault:
    try:
        return {**json.loads(line.removeprefix("\ufeff"))}
    except (ValueError, TypeError, RecursionError):
        has_several = line.startswith("[") or bool(re.search(r'\}\s*\{"', line))
        return Fault("this line is not one JSON object", hides_more=has_several or HOLE in line)


def _pieces(text: io.TextIOWrapper, cut: str) -> Iterator[Numbered]:
    if cut == "files":
        whole = text.read(LARGEST_DOCUMENT + 1)
        yield 1, {"text": whole} if len(whole) <= LARGEST_DOCUMENT else Fault(TOO_LARGE)
        return

    def piece_of(numbered: tuple[int, str | Fault]) -> int:
        number, line = numbered
        return number if cut == "lines" else isinstance(line, str) and line.isspace()

    for _, lines in groupby(_lines(text, LARGEST_DOCUMENT), piece_of):
        number, piece = _joined(lines)
        if isinstance(piece, Fault):
            yield number, piece
        elif HOLE in piece:
            yield number, Fault("the file has zeros here in place of text", hides_more=True)
        elif piece.strip():
            yield number, {"text": piece.removesuffix("\n")}


def _joined(lines: Iterator[tuple[int, str | Fault]]) -> tuple[int, str | Fault]:
    """The number of the first line, and the text of all. No more than a document's worth is held."""
    first = length = 0
    joined = io.StringIO()
    fault = None
    for number, line in lines:
        first = first or number
        if isinstance(line, Fault):
            fault = line
        elif (length := length + len(line)) <= LARGEST_DOCUMENT:
            joined.write(line)
    if length > LARGEST_DOCUMENT and not (fault and fault.hides_more):
        fault = Fault(TOO_LARGE)
    return first, fault or joined.getvalue()


def _rows(tree: Tree, name: str, column: str) -> Iterator[Record]:
    with opened(tree, name) as table:
        size, count = tree.size(name), table.metadata.num_rows
        columns = [column] if column in table.schema_arrow.names else None
        number = 0
        for group in range(table.num_row_groups):
            about = table.metadata.row_group(group)
            if about.total_byte_size > LONGEST_LINE * max(about.num_rows, 1):
                fault = Fault(f"its rows have over {LONGEST_LINE // 10**6} MB each", hides_more=about.num_rows > 1)
                yield Record(number + 1, fault, size * (number + about.num_rows) // count)
                number += about.num_rows
                continue
            for batch in table.iter_batches(ROWS, row_groups=[group], columns=columns, use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    yield Record(number, row, size * number // count)


def head_of(tree: Tree, name: str) -> list[dict[str, Any]]:
    """A file's first rows, with only the start of each long text."""

    def shortened(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value[:JUDGED_LENGTH] if isinstance(value, str) else value for key, value in fields.items()}

    with suppress(UserError), closing(records(tree, name)) as found:
        return [shortened(fields) for _, fields, _ in islice(found, JUDGED_ON) if isinstance(fields, dict)]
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
        first = next(records(tree, name), None)  # which says so if it is no Parquet file
        has = f"it has only {some_of(head[0], 12)}" if head else "each line must be one JSON object"
        if first and isinstance(first.fields, Fault):
            has += f" (line {first.number}: {first.fields.why})"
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
    is_plain = kind_of(name) in PLAIN
    for number, fields, end in records(tree, name, cut, column):
        data = fields if isinstance(fields, Fault) else _document(fields, column, is_plain)
        if isinstance(data, Fault):
            yield packs.Row(str(number), column, b"", "", end, fault=data.why, hides_more=data.hides_more)
        else:
            yield packs.Row(str(number), column, data, "", end)


def _document(fields: dict[str, Any], column: str, is_plain: bool) -> bytes | Fault | None:
    """A row's text in UTF-8, or None if it is empty."""
    text = fields.get(column)
    if column not in fields or not isinstance(text, str | None):
        return Fault(f"it has no text in `{column}`")
    if not text or text.isspace():
        return None
    if len(text) > LARGEST_DOCUMENT:
        return Fault(TOO_LARGE)
    if UNDECODED.search(text) or (is_plain and "\0" in text):
        return Fault("it is not UTF-8; save it as that")
    return text.encode()
