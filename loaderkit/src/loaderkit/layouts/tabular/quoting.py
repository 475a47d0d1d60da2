"""Cells between tabs or pipes, where a quotation mark may enclose a cell or may be part of its text.

pandas and spreadsheets put a cell in quotes if it has a tab or a line break. Common Voice and LJSpeech quote nothing,
so a quotation mark may open in one row and close many rows later.
"""

import re
from collections.abc import Iterator

QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'
FILE_NAME = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,3}\s*$")
SAMPLE_ID = re.compile(r"[\w-]*\d[\w-]*")


def width_of(lines: list[str], separator: str) -> int:
    """Returns the number of cells in a row, judged from the first lines in which no quotes may enclose a separator."""
    escaped = re.escape(separator)
    quoted_separator = re.compile(rf'(^|{escaped})"[^"]*{escaped}')
    clear_lines = [line for line in lines if not quoted_separator.search(line.replace('""', ""))]
    if clear_lines and clear_lines[0] == lines[0]:
        return max(line.count(separator) for line in clear_lines[:2]) + 1
    counts = [line.count(separator) for line in lines]
    commonest = max(sorted(set(counts)), key=counts.count)
    return commonest + 1


def split_rows(text: str, separator: str, width: int, quotes_are_usual: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number, and its cells with any quotes still around them.

    The text's lines must end in a line feed alone. A quotation mark may enclose a cell or be ordinary text. If both
    ways give complete rows, and no file name or id settles it, quotes enclose cells only if `quotes_are_usual`.
    """
    escaped = re.escape(separator)
    cell_pattern = re.compile(rf"{QUOTED_CELL}(?={escaped}|\n|\Z)|[^{escaped}\n]*")
    start = 0
    line_number = 1
    while start < len(text):
        end = text.find("\n", start)
        if end < 0:
            end = len(text)
        cells = text[start:end].split(separator)
        if any(cell.startswith('"') for cell in cells):
            quoted_cells, quoted_end = _read_with_quotes(text, start, separator, cell_pattern)
            if _quotes_enclose_cells(text[start:quoted_end], quoted_cells, separator, width, quotes_are_usual):
                cells = quoted_cells
                end = quoted_end
        yield line_number, cells
        line_number += text.count("\n", start, end) + 1
        start = end + 1


def _read_with_quotes(text: str, start: int, separator: str, cell_pattern: re.Pattern[str]) -> tuple[list[str], int]:
    """Returns the cells of the row that starts here, and where that row ends, supposing that quotes enclose cells."""
    cells = []
    while True:
        match = cell_pattern.match(text, start)
        assert match  # the pattern also matches an empty cell
        cells.append(match[0])
        if not text.startswith(separator, match.end()):
            return cells, match.end()
        start = match.end() + 1


def _quotes_enclose_cells(row: str, cells: list[str], separator: str, width: int, quotes_are_usual: bool) -> bool:
    """Returns whether the quotation marks in `row` enclose cells, so that it is one row of these `cells`.

    Otherwise the marks are ordinary text, and each line of `row` is a row of its own.
    """
    lines = [line.split(separator) for line in row.split("\n") if line.strip()]
    if len(lines) == 1 and "\n" not in row:
        return len(lines[0]) > width
    if len(cells) > width:
        return False
    if any(len(line) < 2 for line in lines):
        return True
    # If every line names a file or starts with an id, then every line is a row.
    names_a_file = [any(map(FILE_NAME.search, line)) for line in lines]
    if any(names_a_file):
        return not all(names_a_file)
    if any(len(line) != width for line in lines):
        return True
    return quotes_are_usual and not all(SAMPLE_ID.fullmatch(line[0]) for line in lines)


def unquoted(cell: str) -> str:
    """Returns a cell's text without the quotes that enclose all of it, if it has such."""
    if not re.fullmatch(QUOTED_CELL, cell):
        return cell
    return cell[1:-1].replace('""', '"').strip()


def unquoted_if_needed(cell: str, separator: str) -> str:
    """Removes a cell's enclosing quotes only if its text needed quoting. Other quotes belong to the transcript."""
    inside = cell[1:-1]
    needs_quotes = '""' in inside or "\n" in inside or (separator != " " and separator in inside)
    return unquoted(cell) if needs_quotes else cell
