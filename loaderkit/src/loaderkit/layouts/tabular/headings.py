"""Telling how many rows a table's heading takes.

A table may have no heading. Or its heading may take several rows, with groups above the columns' names, or with units
and remarks below them. Throughout, `head` is the first rows below what has been taken as the heading so far.
"""

import re
from collections.abc import Collection

from loaderkit.errors import UserError
from loaderkit.files.trees import suffix_of
from loaderkit.layouts.common.columns import is_named_for_labels, normalised
from loaderkit.layouts.common.file_finder import FileFinder, Rule
from loaderkit.layouts.tabular.file_column import FILE_COLUMN_NAMES, find_file_column
from loaderkit.layouts.tabular.parsing import Row, Table

SENTENCE_WORDS = 5  # a cell with so many words is a sentence, and not a name


def heading_continues(table: Table, head: list[Row], finder: FileFinder, wanted: str | None, where: str) -> bool:
    """Returns whether the first row is more of the heading. `wanted` is the user's `image_column`."""
    if not _first_row_stands_out(table, head, finder.suffixes):
        return False
    _, first_cells = head[0]
    for column_names in (table.columns, first_cells):  # the user may have named the column as either row does
        try:
            file_column, rule = find_file_column(column_names, head[1:], finder, wanted, where)
            return _first_row_is_heading(table, head, file_column, finder, rule)
        except UserError:
            continue
    return False


def _first_row_stands_out(table: Table, head: list[Row], suffixes: Collection[str]) -> bool:
    """Returns whether the first row is unlike those below it. This is quick, as it looks for no file."""
    if not table.heading or len(head) < 2:
        return False
    _, first_cells = head[0]
    if any(suffix_of(cell) in suffixes for cell in table.columns + first_cells):
        return False
    if any(cell.isdecimal() for cell in first_cells):
        return False
    for place, cell in enumerate(first_cells):
        if cell and any(cells[place] == cell for _, cells in head[1:]):
            return False
    return True


def _first_row_is_heading(table: Table, head: list[Row], file_column: int, finder: FileFinder, rule: Rule) -> bool:
    """Returns whether the first row of `head` is part of the heading, judging mainly by its cell in `file_column`."""
    _, first_cells = head[0]
    cell = first_cells[file_column]
    if finder.find(cell, rule) or finder.find(table.columns[file_column], rule):
        return False
    if not cell:  # the column's name may span both rows, or this may be an ordinary row that lacks its file
        return _are_groups(table.columns, first_cells)
    if normalised(cell) in FILE_COLUMN_NAMES or _label_places(first_cells):
        return True
    later_rows = head[2:] or head[1:]  # the second row may be more of the heading too
    later_names = [cells[file_column] for _, cells in later_rows if cells[file_column]]
    others_have_suffixes = all(suffix_of(name) in finder.suffixes for name in later_names)
    return others_have_suffixes and not any(character.isdecimal() for character in cell)


def with_first_row_in_heading(table: Table, head: list[Row]) -> Table:
    """Returns the table with one name for each column, taken from its heading and its first row."""
    upper = table.columns
    _, lower = head[0]
    upper_labels = _label_places(upper)
    lower_labels = _label_places(lower)
    pairs = list(zip(upper, lower, strict=True))
    if _are_groups(upper, lower) or (lower_labels and not upper_labels):
        columns = [name or group for group, name in pairs]
    elif not lower_labels or upper_labels == lower_labels:
        columns = [name or remark for name, remark in pairs]
    else:  # the rows disagree on where the labels are, so the user will be asked
        columns = [" ".join(pair).strip() for pair in pairs]
    rows = (row for row in table.rows if row[1] != lower)
    return table._replace(columns=columns, rows=rows)


def _are_groups(upper: list[str], lower: list[str]) -> bool:
    """Returns whether the upper row names groups of columns.

    A group's name is either repeated over all its columns, or stands over the first and leaves the others empty.
    """
    above_names = [group for group, name in zip(upper, lower, strict=True) if name]
    return "" in above_names or len(set(above_names)) < len(above_names)


def _label_places(names: list[str]) -> set[int]:
    return {place for place, name in enumerate(names) if is_named_for_labels(name)}


def heading_is_a_row(table: Table, head: list[Row], file_column: int, finder: FileFinder, rule: Rule) -> bool:
    """Returns whether the table has no heading, so that its first line is an ordinary row."""
    cell = table.columns[file_column]
    if cell and (suffix_of(cell) in finder.suffixes or finder.tree.is_file(finder.file_for(cell, rule))):
        return True

    # The first line may still name a file that is missing, and without its suffix.
    filled = [name for name in table.columns if name]
    later_names = [str(cells[file_column]) for _, cells in head]
    is_numbered_by_pandas = cell == "0" or filled == [str(place) for place in range(len(filled))]
    has_usual_names = any(normalised(name) in FILE_COLUMN_NAMES or is_named_for_labels(name) for name in filled)
    if is_numbered_by_pandas or has_usual_names or any(suffix_of(name) in finder.suffixes for name in later_names):
        return False
    has_a_digit = "0" in _shape_of(cell)
    if finder.noun == "recording" and any(len(name.split()) >= SENTENCE_WORDS for name in filled):  # a transcript
        return has_a_digit or table.has_pipes
    return has_a_digit and _shape_of(cell) in map(_shape_of, later_names)


def _shape_of(name: str) -> str:
    """Returns a name with each run of digits replaced by 0, so that img_7 and img_12 are equal."""
    return re.sub(r"\d+", "0", name)
