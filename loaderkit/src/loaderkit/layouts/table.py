"""The layout `table`: images with a CSV or JSON Lines file of labels, as Kaggle and Hugging Face have them."""

from loaderkit.dataset.index import Index
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import schemas, splits
from loaderkit.layouts.common.paths import basename_of, parent_of, stem_of
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.tabular.classes import index_of_labels
from loaderkit.layouts.tabular.discovery import TABLE_SUFFIXES, choose_table, find_tables
from loaderkit.layouts.tabular.opening import OpenTable, peek_table

ABOUT = {
    "title": "a table of labels",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": {"file": schemas.TEXT, "images": schemas.TEXT, **schemas.COLUMN_KEYS},
    "required": ["path"],
}
SUFFIXES = TABLE_SUFFIXES


def recognise(tree: Tree) -> list[Reading]:
    tables = find_tables(tree, {})
    if not tables:
        return []
    file = tables[splits.with_role(tables, "train") or min(tables)]
    return [Reading({"kind": "table"}, f"the labels in {file}", _likelihood(tree, file))]


def index(tree: Tree, source: Source) -> Index:
    tables, table = choose_table(tree, source)
    return index_of_labels(source, tables, table)


def _likelihood(tree: Tree, file: str) -> Likely:
    """Returns how likely it is that this table has the labels. It is unlikely if it adds nothing to the folders."""
    try:
        table = peek_table(tree, file, {})
        if len(table.columns) < 2 or _repeats_the_folders(table):
            return Likely.POSSIBLY
    except UserError:
        return Likely.POSSIBLY
    return Likely.SURELY if stem_of(file).lower() == "metadata" else Likely.PROBABLY  # Hugging Face's convention


def _repeats_the_folders(table: OpenTable) -> bool:
    """Returns whether each file in the first rows lies in a folder whose name is among those rows' cells."""
    texts: set[str] = set()
    folder_names = set()
    for _, cells in table.head:
        texts.update(cell.casefold() for cell in cells if cell and isinstance(cell, str))
        file = table.finder.file_for(str(cells[table.file_column]), table.rule)
        folder_names.add(basename_of(parent_of(file).removesuffix("/")).casefold())
    return folder_names <= texts
