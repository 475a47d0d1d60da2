"""Cells between tabs or pipes, where a quotation mark may enclose a cell or may be part of its text.

pandas and spreadsheets put a cell in quotes if it has a tab or a line break. Common Voice and LJSpeech quote nothing,
so a mark may open in one row and close many rows later.
"""

import re
from collections.abc import Iterator

QUOTED = r'"[^"]*(?:""[^"]*)*"'
FILE_NAME = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,3}\s*$")
ID = re.compile(r"[\w-]*\d[\w-]*")


def width_of(lines: list[str], mark: str) -> int:
    """The cells in a row, judged from the first lines in which no quotes may enclose a mark."""
    escaped = re.escape(mark)
    may_enclose_one = re.compile(rf'(^|{escaped})"[^"]*{escaped}')
    clear = [line for line in lines if not may_enclose_one.search(line.replace('""', ""))]
    if clear and clear[0] is lines[0]:
        return max(line.count(mark) for line in clear[:2]) + 1
    counts = [line.count(mark) for line in lines]
    return max(sorted(set(counts)), key=counts.count) + 1


def rows(text: str, mark: str, width: int, quotes_are_usual: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row's line, and its cells with any quotes still around them. Lines end in a line feed alone.

    `quotes_are_usual` decides where both readings give whole rows, and no name or id of a file tells them apart.
    """
    escaped = re.escape(mark)
    cell = re.compile(rf"{QUOTED}(?={escaped}|\n|\Z)|[^{escaped}\n]*")
    start = 0
    number = 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        cells = text[start:end].split(mark)
        if any(each.startswith('"') for each in cells):
            quoted, quoted_end = _quoted_row(text, start, mark, cell)
            if _is_quoted(text[start:quoted_end], quoted, mark, width, quotes_are_usual):
                cells, end = quoted, quoted_end
        yield number, cells
        number += text.count("\n", start, end) + 1
        start = end + 1


def _quoted_row(text: str, start: int, mark: str, cell: re.Pattern[str]) -> tuple[list[str], int]:
    """The cells of the row that starts here if quotes enclose cells, and where that row ends."""
    cells = []
    while True:
        found = cell.match(text, start)
        assert found  # a cell may be empty
        cells.append(found[0])
        if not text.startswith(mark, found.end()):
            return cells, found.end()
        start = found.end() + 1


def _is_quoted(row: str, cells: list[str], mark: str, width: int, quotes_are_usual: bool) -> bool:
    """Whether the text of `row` is these cells, and not one row on each line with its quotes as plain text."""
    lines = [line.split(mark) for line in row.split("\n") if line.strip()]
    if len(lines) == 1 and "\n" not in row:
        return len(lines[0]) > width
    if len(cells) > width or any(len(line) < 2 for line in lines):
        return len(cells) <= width
    name_a_file = [any(map(FILE_NAME.search, line)) for line in lines]
    if any(name_a_file):
        return not all(name_a_file)
    if any(len(line) != width for line in lines):
        return True
    return quotes_are_usual and not all(ID.fullmatch(line[0]) for line in lines)


def unquoted(cell: str) -> str:
    """A cell's text, if any quotes around all of it enclose it."""
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED, cell) else cell


def as_said(cell: str, mark: str) -> str:
    """A cell's text, if quotes enclose it only where they have to. Other quotes are part of what was said."""
    inside = cell[1:-1]
    needs_quotes = '""' in inside or "\n" in inside or (mark != " " and mark in inside)
    return unquoted(cell) if needs_quotes else cell
