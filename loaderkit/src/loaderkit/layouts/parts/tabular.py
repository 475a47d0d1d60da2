"""A table's cells, however a spreadsheet or a script has saved it."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from loaderkit.dataset.manifest import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.parts import quoting

SEPARATORS = ",;\t|"
JUDGED_ON = 50  # rows
LARGEST_TABLE = 2_000_000_000  # bytes; a table is held in memory
LONGEST_ROW = 64_000_000  # characters; a mask or a caption may be long
LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
HOLE = "\0" * 8  # as a crash or an unfinished download leaves in a file
MAY_BE_CUT_OFF = "the file may be cut off; if it is whole, end it with a line break"
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))

Row = tuple[int, list[Any]]  # its line, and its cells


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]
    heading: Row | None = None  # which may turn out to be a row like the others
    pipes: bool = False  # lie between its cells


def decoded(data: bytes, where: str, errors: str = "strict") -> str:
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{where}, line {line}: this is not UTF-8; save it as UTF-8 (in Excel: CSV UTF-8)") from None


def whole_text(tree: Tree, file: str) -> str:
    where = tree.location(file)
    if tree.size(file) > LARGEST_TABLE:
        raise UserError(f"{where} has over {LARGEST_TABLE // 10**9} GB; leave out the columns that aren't read")
    text = decoded(tree.read(file), where)
    for start in range(0, len(text) - LONGEST_ROW, LONGEST_ROW // 8):
        if all(text.find(end, start, start + LONGEST_ROW) < 0 for end in "\n\r"):
            line = text.count("\n", 0, start) + 1
            raise UserError(f"{where}, line {line}: it has over {LONGEST_ROW // 10**6} MB, which is no row of a table")
    if (hole := text.find(HOLE)) >= 0:
        line = text.count("\n", 0, hole) + 1
        raise UserError(f"{where}, line {line}: it has zero bytes in place of text, so the file is damaged")
    return text


def _lines(text: str) -> Iterator[str]:
    """Each line with its end. A `StringIO` would copy the text, at four bytes for each character."""
    return (found[0] for found in LINE.finditer(text))


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _evened(rows: Iterable[Row], width: int, text: str, where: str, remedy: str) -> Iterator[Row]:
    """The rows with `width` cells each. A last row that alone is short, and lacks its line break, has been cut off."""
    count = short = 0
    line = 0
    cells: list[Any] = []
    for line, cells in rows:
        if any(cells[width:]):
            raise UserError(f"{where}, line {line}: it has more cells than the heading; {remedy}")
        count += 1
        short += len(cells) < width
        yield line, cells[:width] + [""] * (width - len(cells))
    if count > 1 and short == 1 and len(cells) < width and not text.endswith(("\n", "\r")):
        raise UserError(f"{where}, line {line}: it has too few cells, so {MAY_BE_CUT_OFF}")


def read_table(text: str, where: str) -> Table:
    return _json_lines(text, where) if where.lower().endswith(".jsonl") else _separated(text, where)


def read_verbatim(text: str, where: str) -> Table:
    """In transcripts between pipes or tabs, a quotation mark is what was said. A list may have only a space."""
    numbered = ((number, line.rstrip("\r\n")) for number, line in enumerate(_lines(text), 1) if line.strip())
    lines = list(islice(dropwhile(lambda line: line[1].startswith(("# ", "sep=")), numbered), 4 * JUDGED_ON))
    first = [line for _, line in lines[:JUDGED_ON]]
    if first and first[0].lstrip().startswith("{"):
        return _json_lines(text, where)
    is_a_list = where.lower().endswith(".txt") or all(re.fullmatch(r"[^\s,;]+\.\w+ \d+ *", line) for line in first)
    tab_comes_first = any(re.match(r"[^|]*\t[^|]+\|", line) for line in first[-1:])
    marks = ("\t|" if tab_comes_first else "|\t") + " " * is_a_list
    mark = next((each for each in marks if 2 * sum(each in line for line in first) > len(first)), "")
    if mark and not all("," in line for line in first):  # else it may be CSV, with the mark in a column's values
        lines = list(dropwhile(lambda line: sum(map(bool, line[1].split(mark))) < 2, lines)) or lines  # a title
        first = [line for _, line in lines[:JUDGED_ON]]
    if not (mark and mark in first[0]) or first[0].startswith('"'):  # a file's name or a heading is quoted only in CSV
        return _separated(text, where)
    width = 2 if mark == " " else quoting.width_of(first, mark)

    def all_rows() -> Iterator[Row]:
        found: Iterator[Row]
        if mark == " ":
            found = ((number, line.strip().split(" ", 1)) for number, line in enumerate(_lines(text), 1))
        else:
            found = quoting.rows(_with_line_feeds(text), mark, width, quotes_are_usual=False)
        for number, cells in found:
            if number < lines[0][0] or not any(cells := [quoting.as_said(cell.strip(), mark) for cell in cells]):
                continue
            if len(cells) == 1 and cells[0].endswith('"'):
                raise UserError(f"{where}, line {number}: a cell goes on from the line before; put it on one line")
            yield number, cells

    rows = _evened(all_rows(), width, text, where, f"take the {mark!r} out of the cell, or put that cell in quotes")
    heading = next(rows, None)
    return Table(heading[1] if heading else [], rows, heading, pipes=mark == "|")


def _json_lines(text: str, where: str) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(_lines(text), 1):
            try:
                if line.strip():
                    yield number, {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise UserError(f"{where}, line {number}: this is not one JSON object") from None

    columns = list({key: None for _, record in islice(records(), JUDGED_ON) for key in record})
    return Table(columns, ((number, [record.get(key) for key in columns]) for number, record in records()))


def _separated(text: str, where: str) -> Table:
    def rows(separator: str, text: str = text, strict: bool = True) -> Iterator[Row]:
        reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]) and not re.fullmatch("sep=.?", cells[0]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            raise UserError(f"{where}, line {line}: a quotation mark is out of place, or is never closed") from None

    def usual_width(separator: str) -> tuple[bool, float, int]:
        widths = Counter(len(cells) for _, cells in islice(rows(separator, text[:100_000], False), JUDGED_ON))
        width, count = max(widths.items(), key=lambda each: each[::-1], default=(0, 0))
        return width > 1, count / max(widths.total(), 1), width

    separator = max(SEPARATORS, key=usual_width)
    first = [cells for _, cells in islice(rows(separator, text[:100_000], False), JUDGED_ON)]
    has_columns = 2 * sum(sum(map(bool, cells)) > 1 for cells in first) > len(first)

    def is_a_title(row: Row) -> bool:
        return row[1][0].startswith("# ") or (has_columns and sum(map(bool, row[1])) == 1 and bool(row[1][0]))

    def rows_between_tabs() -> Iterator[Row]:
        width = usual_width("\t")[2]
        for line, cells in quoting.rows(_with_line_feeds(text), "\t", width, quotes_are_usual=True):
            if any(cells := [quoting.unquoted(cell.strip()) for cell in cells]) and cells[0] != "sep=":
                yield line, cells

    may_quote_nothing = separator == "\t" and not text.startswith('"')
    body = dropwhile(is_a_title, rows_between_tabs() if may_quote_nothing else rows(separator))
    if not (heading := next(body, None)):
        return Table([], iter(()))
    others = (row for row in body if row[1] != heading[1])
    return Table(heading[1], _evened(others, len(heading[1]), text, where, f"put a {separator!r} in quotes"), heading)


def without_heading(table: Table) -> Table:
    """Its columns are then called 1, 2 and so on."""
    rows = chain(filter(None, [table.heading]), table.rows)
    return Table([str(place + 1) for place in range(len(table.columns))], rows, pipes=table.pipes)
