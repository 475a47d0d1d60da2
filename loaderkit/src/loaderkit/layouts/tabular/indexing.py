"""The last steps from a table to an index, whether the table has labels or transcripts."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from loaderkit.dataset.index import Account, Index, Sample
from loaderkit.dataset.manifest import Target
from loaderkit.dataset.source import Source
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.file_finder import ANY_DEPTH, FileFinder
from loaderkit.layouts.common.paths import parent_of
from loaderkit.layouts.tabular import segments, split_folders
from loaderkit.layouts.tabular.discovery import split_of_table
from loaderkit.layouts.tabular.opening import OpenTable

Values = dict[str, str]  # the label or the transcript for each file name in a table


class ChosenSplit(NamedTuple):
    name: str
    all_names: list[str]  # of the dataset's splits
    values_by_split: dict[str, Values]  # of the splits that the opened table has
    tables: dict[str, str]  # all the dataset's tables, by their split

    @property
    def values(self) -> Values:
        return self.values_by_split[self.name]


def choose_split(
    source: Source, tables: dict[str, str], table: OpenTable, values_by_split: dict[str, Values]
) -> ChosenSplit:
    """Chooses the split to read. The splits are either the `tables`, or those that the opened table's rows name."""
    rows_name_no_split = not any(values_by_split)
    if rows_name_no_split or (len(values_by_split) == 1 and len(tables) > 1):
        name = splits.choose(tables, source.split, table.tree.root)
        values = next(iter(values_by_split.values()), {})
        return ChosenSplit(name, splits.named_splits(tables), {name: values}, tables)

    name = splits.choose(values_by_split, source.split, table.location)
    roles_in_rows = {"", *map(splits.role_of, values_by_split)}
    with_own_table = [split for split in tables if splits.role_of(split) not in roles_in_rows]
    return ChosenSplit(name, sorted(splits.named_splits(values_by_split) + with_own_table), values_by_split, tables)


def build_index(
    source: Source,
    table: OpenTable,
    chosen_split: ChosenSplit,
    classes: list[str],
    targets: list[tuple[str, Target]],
    other_column_note: str,
) -> Index:
    """Finds the files, and returns their index. `targets` has each name in the table with its target.

    `other_column_note` completes the note that says which column names the files.
    """
    split = chosen_split.name or split_of_table(table.file)
    borrowed_roles = ["train"]
    if table.split_column is not None:  # dev.csv may divide the files of dev_audio/ into training and validation
        borrowed_roles.append(splits.role_of(split_of_table(table.file)))
    finder = FileFinder(
        table.tree, parent_of(table.file), split, source.own.get("images", ""), borrowed_roles=tuple(borrowed_roles)
    )
    finder.split_is_a_folder = bool(table.rows_per_split)
    names = [name for name, _ in targets]
    rule = finder.require_rule(names, table.location)
    chosen = source.subset(targets)

    warnings = split_folders.check_rows_of_no_split(table.rows_per_split, split, bool(source.split), table.file)
    training_has_its_own_table = splits.with_role(chosen_split.tables, "train") not in (None, chosen_split.name)
    if not table.states_its_split and not training_has_its_own_table:
        warnings += splits.held_out_warnings(names, split)
    if table.tree.wanted:
        warnings += segments.unread_start_warnings(table.columns, rule)

    preposition = "somewhere below" if rule.kept_parts == ANY_DEPTH else "in"
    notes = [
        f"{table.file} names the {finder.noun}s in `{table.columns[table.file_column]}`{other_column_note}",
        f"they lie {preposition} {rule.folder or 'the same folder'}",
    ]
    if rule.suffix:
        notes[-1] += f", as {rule.suffix} files"
    if table.heading_rows > 1:
        notes.append(f"its heading takes {table.heading_rows} rows")

    def samples() -> Iterator[Sample]:
        for name, target in chosen:
            yield Sample(finder.file_for(name, rule), {**target})  # a copy, as rows may share one target

    account = Account(
        reads=finder.is_named_by(chosen_split.values, rule),
        suffixes=finder.suffixes,
        lists=[table.file],
        other_lists=list(chosen_split.tables.values()),
        other_folders=(rule.folder,) if len(chosen_split.all_names) > 1 else (),
    )
    return Index(
        classes=classes,
        images=samples,
        files=lambda: chain([table.file], (sample.name for sample in samples())),
        count=len(targets),
        split=chosen_split.name,
        splits=chosen_split.all_names,
        account=account,
        notes=notes,
        warnings=warnings,
    )
