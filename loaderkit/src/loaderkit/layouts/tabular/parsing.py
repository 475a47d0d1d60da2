"""Splitting a table's text into rows of cells, however a spreadsheet or a script has saved it.

A table's *heading* is the row of column names. A *title* is any line above it, such as a caption or a comment. To
*sniff* is to judge the format from the first rows.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common.unicode import HOLE, decode_text
from loaderkit.layouts.tabular import quoting

SEPARATORS = ",;\t|"
SNIFFED_ROWS = 50  # a table's format is judged on so many rows,
SNIFFED_CHARACTERS = 100_000  # and on no more text than this
LARGEST_TABLE = 2_000_000_000  # bytes; a table is held in memory
LONGEST_ROW = 64_000_000  # characters; a mask or a caption may be long
LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
FILE_AND_NUMBER = re.compile(r"[^\s,;]+\.\w+ \d+ *")  # a line such as "clip.mp4 7"
TAB_BEFORE_PIPE = re.compile(r"[^|]*\t[^|]+\|")
MAY_BE_CUT_OFF = "the file may be cut off; if it is whole, end it with a line break"
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))

Row = tuple[int, list[Any]]  # its line number, and its cells


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[Row]
    heading: Row | None = None  # the row that the columns' names are from; it may turn out to be an ordinary row
    has_pipes: bool = False  # between its cells


def read_whole_text(tree: Tree, file: str) -> str:
    """Returns the text of a table's file. Raises if it is too large or is damaged."""
    where = tree.location(file)
    if tree.size(file) > LARGEST_TABLE:
        raise UserError(f"{where} has over {LARGEST_TABLE // 10**9} GB; leave out the columns that aren't read")
    text = decode_text(tree.read(file), where)
    for start in range(0, len(text) - LONGEST_ROW, LONGEST_ROW // 8):
        if all(text.find(line_end, start, start + LONGEST_ROW) < 0 for line_end in "\n\r"):
            line = text.count("\n", 0, start) + 1
            raise UserError(f"{where}, line {line}: it has over {LONGEST_ROW // 10**6} MB, which is no row of a table")
    hole = text.find(HOLE)
    if hole >= 0:
        line = text.count("\n", 0, hole) + 1
        raise UserError(f"{where}, line {line}: it has zero bytes in place of text, so the file is damaged")
    return text


def read_table(text: str, where: str) -> Table:
    """Parses JSON Lines or CSV with any usual separator. `where` is the file's path, whose suffix says which."""
    if where.lower().endswith(".jsonl"):
        return _read_json_lines(text, where)
    return _read_csv(text, where)


def read_verbatim(text: str, where: str) -> Table:
    """Parses a table of recordings or videos, which comes in more forms than `read_table` knows.

    Between pipes or tabs, a quotation mark is part of the transcript. A plain list may have only a space between a
    file and its label.
    """
    lines = _first_lines(text)
    if lines and lines[0].text.lstrip().startswith("{"):
        return _read_json_lines(text, where)

    sniffed = [line.text for line in lines[:SNIFFED_ROWS]]
    separator = _verbatim_separator(sniffed, where)
    if separator is None:
        return _read_csv(text, where)
    # Title lines are those with fewer than two cells. None are dropped if every line has a comma, as the file may then
    # be a CSV that has `separator` inside some values.
    if not all("," in line for line in sniffed):
        below_title = list(dropwhile(lambda line: _count_filled(line.text.split(separator)) < 2, lines))
        lines = below_title or lines
        sniffed = [line.text for line in lines[:SNIFFED_ROWS]]
    if separator not in sniffed[0] or sniffed[0].startswith('"'):  # only CSV quotes a file's name or a heading
        return _read_csv(text, where)

    width = 2 if separator == " " else quoting.width_of(sniffed, separator)
    rows = _verbatim_rows(text, where, separator, width, first_line=lines[0].number)
    remedy = f"take the {separator!r} out of the cell, or put that cell in quotes"
    rows = _with_equal_width(rows, width, text, where, remedy)
    heading = next(rows, None)
    columns = heading[1] if heading else []
    return Table(columns, rows, heading, has_pipes=separator == "|")


def without_heading(table: Table) -> Table:
    """Returns the table with its heading as an ordinary row. Its columns are then called 1, 2 and so on."""
    rows = chain([table.heading], table.rows) if table.heading else table.rows
    columns = [str(number) for number in range(1, len(table.columns) + 1)]
    return Table(columns, rows, has_pipes=table.has_pipes)


def ends_with_line_break(text: str) -> bool:
    return text.endswith(("\n", "\r"))


def _lines(text: str) -> Iterator[str]:
    """Yields each line with its line break. A `StringIO` would copy the text, at four bytes for each character."""
    return (match[0] for match in LINE.finditer(text))


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell)


def _with_equal_width(rows: Iterable[Row], width: int, text: str, where: str, remedy: str) -> Iterator[Row]:
    """Yields the rows with `width` cells each. `remedy` is the advice for a row that has more.

    Raises if only the last row is short and it lacks its line break, as the file has then been cut off.
    """
    row_count = 0
    short_rows = 0
    line = 0
    cells: list[Any] = []
    for line, cells in rows:
        if any(cells[width:]):
            raise UserError(f"{where}, line {line}: it has more cells than the heading; {remedy}")
        row_count += 1
        if len(cells) < width:
            short_rows += 1
        yield line, cells[:width] + [""] * (width - len(cells))
    only_last_is_short = short_rows == 1 and len(cells) < width
    if row_count > 1 and only_last_is_short and not ends_with_line_break(text):
        raise UserError(f"{where}, line {line}: it has too few cells, so {MAY_BE_CUT_OFF}")


class Line(NamedTuple):
    number: int
    text: str  # without its line break


def _first_lines(text: str) -> list[Line]:
    """Returns the first lines that aren't blank, after any comments and Excel's `sep=` line."""
    lines = (Line(number, line.rstrip("\r\n")) for number, line in enumerate(_lines(text), 1) if line.strip())
    after_comments = dropwhile(lambda line: line.text.startswith(("# ", "sep=")), lines)
    return list(islice(after_comments, 4 * SNIFFED_ROWS))  # more than are sniffed, as title lines may yet be dropped


def _verbatim_separator(lines: list[str], where: str) -> str | None:
    """Returns the pipe, tab or space that most of these lines have, or None."""
    has_tab_first = bool(lines) and TAB_BEFORE_PIPE.match(lines[-1])
    candidates = ["\t", "|"] if has_tab_first else ["|", "\t"]
    if where.lower().endswith(".txt") or all(FILE_AND_NUMBER.fullmatch(line) for line in lines):
        candidates.append(" ")
    for separator in candidates:
        if sum(separator in line for line in lines) > len(lines) / 2:
            return separator
    return None


def _verbatim_rows(text: str, where: str, separator: str, width: int, first_line: int) -> Iterator[Row]:
    raw_rows: Iterator[Row]
    if separator == " ":
        raw_rows = ((number, line.strip().split(" ", 1)) for number, line in enumerate(_lines(text), 1))
    else:
        raw_rows = quoting.split_rows(_with_line_feeds(text), separator, width, quotes_are_usual=False)
    for line, raw_cells in raw_rows:
        cells = [quoting.unquoted_if_needed(cell.strip(), separator) for cell in raw_cells]
        if line < first_line or not any(cells):
            continue
        if len(cells) == 1 and cells[0].endswith('"'):
            raise UserError(f"{where}, line {line}: a cell goes on from the line before; put it on one line")
        yield line, cells


def _read_json_lines(text: str, where: str) -> Table:
    """Returns the table whose columns are the keys of the first objects."""
    keys: dict[str, Any] = {}
    for _, record in islice(_json_objects(text, where), SNIFFED_ROWS):
        keys.update(record)
    columns = list(keys)
    rows = ((line, [record.get(key) for key in columns]) for line, record in _json_objects(text, where))
    return Table(columns, rows)


def _json_objects(text: str, where: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_lines(text), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{where}, line {number}: this is not one JSON object")
        yield number, record


class Fit(NamedTuple):
    """How well a separator fits the start of a table. A larger fit is better."""

    has_columns: bool
    regularity: float  # the share of the rows that have the usual width
    width: int  # the usual number of cells


def _read_csv(text: str, where: str) -> Table:
    fits = {separator: _fit_of(separator, text, where) for separator in SEPARATORS}
    separator = max(fits, key=lambda candidate: fits[candidate])
    sniffed = _sniffed_cells(separator, text, where)
    has_columns = sum(_count_filled(cells) > 1 for cells in sniffed) > len(sniffed) / 2

    def is_a_title(row: Row) -> bool:
        _, cells = row
        has_only_its_first_cell = bool(cells[0]) and _count_filled(cells) == 1
        return cells[0].startswith("# ") or (has_columns and has_only_its_first_cell)

    if separator == "\t" and not text.startswith('"'):  # such a table may quote nothing
        rows = _tab_separated_rows(text, fits[separator].width)
    else:
        rows = _csv_rows(text, separator, where, strict=True)
    rows = dropwhile(is_a_title, rows)
    heading = next(rows, None)
    if heading is None:
        return Table([], iter(()))
    _, columns = heading
    body = (row for row in rows if row[1] != columns)  # tables that were joined repeat their heading
    remedy = f"put a {separator!r} in quotes"
    return Table(columns, _with_equal_width(body, len(columns), text, where, remedy), heading)


def _fit_of(separator: str, text: str, where: str) -> Fit:
    widths = Counter(len(cells) for cells in _sniffed_cells(separator, text, where))
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    return Fit(usual_width > 1, widths[usual_width] / max(widths.total(), 1), usual_width)


def _sniffed_cells(separator: str, text: str, where: str) -> list[list[str]]:
    """Returns the cells of the first rows, supposing that this is the separator."""
    rows = _csv_rows(text[:SNIFFED_CHARACTERS], separator, where, strict=False)
    return [cells for _, cells in islice(rows, SNIFFED_ROWS)]


def _csv_rows(text: str, separator: str, where: str, strict: bool) -> Iterator[Row]:
    """Yields the rows, but not the empty ones or Excel's `sep=` line."""
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and not re.fullmatch("sep=.?", cells[0]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f"{where}, line {line}: a quotation mark is out of place, or is never closed") from None


def _tab_separated_rows(text: str, width: int) -> Iterator[Row]:
    for line, raw_cells in quoting.split_rows(_with_line_feeds(text), "\t", width, quotes_are_usual=True):
        cells = [quoting.unquoted(cell.strip()) for cell in raw_cells]
        if any(cells) and cells[0] != "sep=":
            yield line, cells
