"""Finding a dataset's tables, and choosing the one to read."""

import re

from loaderkit.dataset.index import NoSuchSplit, Unclear
from loaderkit.dataset.source import Options, Source
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import parent_of, require_file, stem_of, without_suffix
from loaderkit.layouts.common.sample_files import wanted_in
from loaderkit.layouts.common.unicode import decode_leniently
from loaderkit.layouts.tabular.opening import PEEKED_BYTES, OpenTable, open_table, peek_table

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
LIST_SUFFIXES = (".psv", ".txt", ".json")  # these are tables only of recordings and videos
USUAL_NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "train.csv", "_classes.csv")
# Kaggle's sample submissions have no real labels, and the numbers in HMDB51's lists are splits.
NOT_OF_LABELS = re.compile(r"submission|_test_split\d\.txt$", re.IGNORECASE)
MOST_OPENED = 12  # files, to see whether they are such tables


def find_tables(tree: Tree, keys: Options) -> dict[str, str]:
    """Returns the tables that name the tree's samples, by their split."""
    if "file" in keys:
        return {"": require_file(tree, keys["file"])}
    candidates = files_near(tree, TABLE_SUFFIXES, USUAL_NAMES)
    if tree.wanted:
        candidates += files_near(tree, LIST_SUFFIXES)
    candidates = [file for file in candidates if not NOT_OF_LABELS.search(file)][:MOST_OPENED]

    tables = [file for file in candidates if _names_samples(tree, file, keys)]
    if tables and not any(map(_is_for_training, tables)):
        # A training table whose first files are missing was not recognised above. It is added if it has the same
        # heading as another table, so that the user gets an error about the missing files.
        headings = {_first_line(tree, file) for file in tables}
        tables += [file for file in candidates if _is_for_training(file) and _first_line(tree, file) in headings]

    if len(tables) == 1:
        return {split_of_table(tables[0]): tables[0]}
    return splits.keyed_by_split(tables, [split_of_table(file) or stem_of(file) for file in tables])


def choose_table(tree: Tree, source: Source) -> tuple[dict[str, str], OpenTable]:
    """Returns all the tables by their split, and the opened table that has the split to read."""
    tables = find_tables(tree, source.own)
    if not tables:
        noun = wanted_in(tree).noun
        raise UserError(f"{tree.root} has no CSV or JSON Lines file that names its {noun}s; `file` can name one")
    try:
        split = splits.choose(tables, source.split if len(tables) > 1 else "", tree.root)
    except NoSuchSplit as no_such_split:  # the rows of the training table may still have that split
        try:
            split = splits.choose(tables, "", tree.root)
        except Unclear:
            raise no_such_split from None
    is_one_split = bool(split) and split == source.split
    return tables, open_table(tree, tables[split], source.own, is_one_split)


def tables_in_several_folders(tree: Tree, keys: Options) -> list[str]:
    """Returns the tables of the training data if several folders each have one, such as one for each speaker."""
    all_tables = list(find_tables(tree, keys).values())
    tables = [file for file in all_tables if _is_for_training(file)]
    if not tables:
        tables = [file for file in all_tables if not split_of_table(file)]
    folders = {parent_of(file) for file in tables}
    split_names = {split_of_table(file) for file in tables}
    return tables if len(folders) > 1 and len(split_names) == 1 else []


def split_of_table(file: str) -> str:
    """Returns the split that a table's name or folder says, or an empty text."""
    return splits.split_in(without_suffix(file))


def _is_for_training(file: str) -> bool:
    return splits.role_of(split_of_table(file)) == "train"


def _first_line(tree: Tree, file: str) -> bytes:
    return tree.head(file, PEEKED_BYTES).partition(b"\n")[0]


def _names_samples(tree: Tree, file: str, keys: Options) -> bool:
    """Returns whether a file is a table of samples.

    It is one even if the samples are missing or the table has a fault, as the user must then get an error.
    """
    text = decode_leniently(tree.head(file, PEEKED_BYTES)).lower()
    if file.lower().endswith(TABLE_SUFFIXES) and any(suffix in text for suffix in wanted_in(tree).suffixes):
        return True
    try:
        peek_table(tree, file, keys)
    except Unclear:
        return True
    except UserError:
        return False
    return True


def is_table_of_samples(tree: Tree, file: str) -> bool:
    """Returns whether a file opens as a table whose rows lead to the tree's samples."""
    try:
        peek_table(tree, file, {})
    except UserError:
        return False
    return True
