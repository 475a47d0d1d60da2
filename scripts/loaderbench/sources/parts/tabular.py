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


def decoded(data: bytes, where: str, errors: str = "strict") -> str:
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{where}, line {line}: this is not UTF-8; save it as UTF-8 (in Excel: CSV UTF-8)") from None


def read_table(text: str, where: str) -> Table:
    return _json_lines(text, where) if where.lower().endswith(".jsonl") else _separated(text, where)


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
    return Table([str(place + 1) for place in range(len(table.columns))], rows)
