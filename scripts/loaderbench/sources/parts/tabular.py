"""A table's cells, however a spreadsheet or a script has saved it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from loaderbench.portable.dataset import UserError

SEPARATORS = ",;\t|"
JUDGED_ON = 50  # rows
csv.field_size_limit(2**30)  # a mask or a caption may be long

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


def read_table(text: str, where: str) -> Table:
    return _json_lines(text, where) if where.lower().endswith(".jsonl") else _separated(text, where)


def read_verbatim(text: str, where: str) -> Table:
    """In transcripts between pipes or tabs, a quotation mark is what was said. A list may have only a space."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    lines = list(dropwhile(lambda line: line[1].startswith(("# ", "sep=")), lines))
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
    width = 2 if mark == " " else max(line.count(mark) for line in first[:1] + first[1:][:1]) + 1

    def row(number: int, line: str) -> Row:
        cells = [_unquoted(cell.strip()) for cell in line.strip(" ").split(mark, 1 if mark == " " else -1)]
        if mark not in line and line.endswith('"'):
            raise UserError(f"{where}, line {number}: a cell goes on from the line before; put it on one line")
        if any(cells[width:]):
            raise UserError(f"{where}, line {number}: it has more cells than the first; take the {mark!r} out of it")
        return number, cells[:width] + [""] * (width - len(cells))

    heading = row(*lines[0])
    return Table(heading[1], (row(*each) for each in lines[1:]), heading, mark == "|")


def _unquoted(cell: str) -> str:
    """As pandas and spreadsheets write one that has quotation marks in it."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"[^"]*(""[^"]*)+"', cell) else cell


def _json_lines(text: str, where: str) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                if line.strip():
                    yield number, {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise UserError(f"{where}, line {number}: this is not one JSON object") from None

    columns = list({key: None for _, record in islice(records(), JUDGED_ON) for key in record})
    return Table(columns, ((number, [record.get(key) for key in columns]) for number, record in records()))


def _separated(text: str, where: str) -> Table:
    def rows(separator: str, text: str = text, strict: bool = True) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]) and not re.fullmatch("sep=.?", cells[0]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            raise UserError(f"{where}, line {line}: a quotation mark is out of place, or is never closed") from None

    def usual_width(separator: str) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for _, cells in islice(rows(separator, text[:100_000], False), JUDGED_ON))
        width, count = max(widths.items(), key=lambda each: each[::-1], default=(0, 0))
        return width > 1, count, width

    separator = max(SEPARATORS, key=usual_width)
    first = [cells for _, cells in islice(rows(separator, text[:100_000], False), JUDGED_ON)]
    has_columns = 2 * sum(sum(map(bool, cells)) > 1 for cells in first) > len(first)

    def is_a_title(row: Row) -> bool:
        return row[1][0].startswith("# ") or (has_columns and sum(map(bool, row[1])) == 1 and bool(row[1][0]))

    body = dropwhile(is_a_title, rows(separator))
    if not (heading := next(body, None)):
        return Table([], iter(()))
    width = len(heading[1])

    def even(row: Row) -> Row:
        if any(row[1][width:]):
            raise UserError(
                f"{where}, line {row[0]}: it has more cells than the heading; put a {separator!r} in quotes"
            )
        return row[0], row[1][:width] + [""] * (width - len(row[1]))

    return Table(heading[1], map(even, (row for row in body if row[1] != heading[1])), heading)


def without_heading(table: Table) -> Table:
    """Its columns are then called 1, 2 and so on."""
    rows = chain(filter(None, [table.heading]), table.rows)
    return Table([str(place + 1) for place in range(len(table.columns))], rows, pipes=table.pipes)
