"""Opening one table: parsing it, settling its heading, and finding its columns of files and of splits.

Throughout, `keys` are the dataset's keys that only its layout has, such as `images` and `image_column`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

from loaderkit.dataset.source import Options
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.columns import cell_text, is_named_for_labels, normalised
from loaderkit.layouts.common.file_finder import FileFinder, Rule
from loaderkit.layouts.common.paths import parent_of, stem_of
from loaderkit.layouts.common.unicode import decode_leniently
from loaderkit.layouts.tabular import headings, parsing, segments, split_folders
from loaderkit.layouts.tabular.file_column import find_file_column
from loaderkit.layouts.tabular.parsing import Row

SPLIT_COLUMN_NAMES = ("split", "set", "subset", "dataset", "partition", "usage", "stage", "phase")
FASTAI_SPLIT_COLUMN = "isvalid"  # it holds true or false
MOST_HEADING_ROWS = 3  # pandas writes so many for columns that are in groups
PEEKED_BYTES = 64_000
PEEKED_ROWS = 20
HEAD_ROWS = 200  # of a table that is read whole


@dataclass
class OpenTable:
    """A table whose rows name files. Its `rows` can be gone through only once."""

    file: str
    columns: list[str]
    head: list[Row]  # the first rows, by which the columns are judged
    rows: Iterator[Row]  # all rows, including those of the head
    file_column: int
    finder: FileFinder
    rule: Rule  # leads from the names in the head to their files
    has_pipes: bool  # between its cells
    ends_with_line_break: bool  # if not, the file may be cut off
    heading_rows: int
    # This is filled only if the files' folders say each row's split, which is then added as the row's last cell.
    rows_per_split: Counter[str] = field(default_factory=Counter)

    @property
    def tree(self) -> Tree:
        return self.finder.tree

    @property
    def location(self) -> str:
        return self.tree.location(self.file)

    @cached_property
    def split_column(self) -> int | None:
        """The place of the column that says each row's split, if there is one."""
        for place, name in enumerate(map(normalised, self.columns)):
            if name in ("split", FASTAI_SPLIT_COLUMN):
                return place
            if name in SPLIT_COLUMN_NAMES and any(splits.role_of(str(cells[place])) for _, cells in self.head):
                return place
        return None

    @property
    def states_its_split(self) -> bool:
        """Whether the file's name or a column says which split the rows are of."""
        return len(splits.roles_in(stem_of(self.file))) == 1 or self.split_column is not None

    def split_of(self, cells: list[Any], where: str) -> str:
        """Returns a row's split, which is an empty text if the table has no column of splits."""
        if self.split_column is None:
            return ""
        text = cell_text(cells[self.split_column], where)
        if normalised(self.columns[self.split_column]) == FASTAI_SPLIT_COLUMN:
            return "val" if text.lower() in ("true", "1") else "train"
        if self.rows_per_split:  # the cell is a folder's name, which keeps its letter case
            return text
        return text.lower() or split_folders.NO_SPLIT


def peek_table(tree: Tree, file: str, keys: Options) -> OpenTable:
    """Opens only the start of a table. Raises if it doesn't name files that are in the tree."""
    data = tree.head(file, PEEKED_BYTES)
    text = decode_leniently(data)
    if len(data) >= PEEKED_BYTES:
        text, _, _ = text.rpartition("\n")  # the last line is incomplete
    return _parse(f"{text}\n", file, _finder_for(tree, file, keys), keys, PEEKED_ROWS)


def open_table(tree: Tree, file: str, keys: Options, is_one_split: bool = False) -> OpenTable:
    """Opens a whole table. If its files lie in the folders of several splits, a column of splits may be added.

    `is_one_split` says that the user chose this table as a split, so its rows are not divided by their folders.
    """
    text = parsing.read_whole_text(tree, file)
    finder = _finder_for(tree, file, keys)
    table = _parse_whole(text, file, finder, keys)
    if is_one_split or table.states_its_split or "images" in keys or not split_folders.split_folder_names(finder):
        return table
    row_splits = _splits_by_folder(table)
    # Finding the splits used up the rows. They are parsed again, as keeping a wide table's cells would fill the memory.
    table = _parse_whole(text, file, finder, keys)
    return _with_split_column(table, row_splits) if row_splits else table


def _finder_for(tree: Tree, file: str, keys: Options) -> FileFinder:
    """Returns a finder that looks in every split's folder, as the table's split isn't known yet."""
    return FileFinder(tree, parent_of(file), split="", images=keys.get("images", ""), borrowed_roles=("val", "test"))


def _parse(text: str, file: str, finder: FileFinder, keys: Options, head_rows: int) -> OpenTable:
    where = finder.tree.location(file)
    wanted_column = keys.get("image_column")
    table = parsing.read_verbatim(text, where) if finder.tree.wanted else parsing.read_table(text, where)

    table, head = _with_head(table, head_rows)
    heading_rows = 1
    while heading_rows < MOST_HEADING_ROWS and headings.heading_continues(table, head, finder, wanted_column, where):
        table, head = _with_head(headings.with_first_row_in_heading(table, head), head_rows)
        heading_rows += 1

    file_column, rule = find_file_column(table.columns, head, finder, wanted_column, where)
    if table.heading and headings.heading_is_a_row(table, head, file_column, finder, rule):
        head = [table.heading, *head]
        table = parsing.without_heading(table)
    return OpenTable(
        file=file,
        columns=table.columns,
        head=head,
        rows=table.rows,
        file_column=file_column,
        finder=finder,
        rule=rule,
        has_pipes=table.has_pipes,
        ends_with_line_break=parsing.ends_with_line_break(text),
        heading_rows=heading_rows,
    )


def _with_head(table: parsing.Table, count: int) -> tuple[parsing.Table, list[Row]]:
    """Returns the table with all its rows still to come, and a copy of the first rows."""
    head = list(islice(table.rows, count))
    return table._replace(rows=chain(head, table.rows)), head


def _parse_whole(text: str, file: str, finder: FileFinder, keys: Options) -> OpenTable:
    table = _parse(text, file, finder, keys, HEAD_ROWS)
    if finder.tree.wanted:  # a table of recordings or videos may name parts of files
        if keys.get("labels") != "none":
            table.rows = segments.refusing_offsets(table.columns, table.rows, table.location)
        table.rows = segments.naming_clips(table.columns, table.rows, table.head, table.file_column, finder, table.rule)
    return table


def _splits_by_folder(table: OpenTable) -> list[str] | None:
    """Returns each row's split if the files are in several splits' folders, or else None. It uses up `table.rows`."""
    label_places = [place for place, name in enumerate(table.columns) if is_named_for_labels(name)]
    names = []
    classes: set[str] = set()
    for _, cells in table.rows:
        names.append(str(cells[table.file_column] or ""))
        classes.update(str(cells[place]).casefold() for place in label_places)
    return split_folders.split_of_each_row(names, classes, table.finder, table.rule)


def _with_split_column(table: OpenTable, row_splits: list[str]) -> OpenTable:
    rows = ((line, [*cells, split]) for (line, cells), split in zip(table.rows, row_splits, strict=True))
    head = list(islice(rows, HEAD_ROWS))
    return replace(
        table, columns=[*table.columns, "split"], head=head, rows=chain(head, rows), rows_per_split=Counter(row_splits)
    )
