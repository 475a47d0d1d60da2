"""The index of a table of labels. Every split gets the training split's classes, with the same numbers."""

from collections import Counter
from typing import NamedTuple

from loaderkit.dataset.index import UNLABELLED, Index
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.layouts.common import class_names, missing_labels, splits
from loaderkit.layouts.common.paths import parts_of
from loaderkit.layouts.tabular.indexing import ChosenSplit, Values, build_index, choose_split
from loaderkit.layouts.tabular.labels import read_labels
from loaderkit.layouts.tabular.opening import OpenTable, open_table

JOINED_SHARE = 0.1  # of the classes; fewer may be names such as "orange juice", and only get a warning


class Numbering(NamedTuple):
    classes: list[str]
    number_of: dict[str, int]  # for each label as the table spells it
    warnings: list[str]


def index_of_labels(source: Source, tables: dict[str, str], table: OpenTable) -> Index:
    """Returns the index of the split to read. `tables` are all the dataset's tables, by their split."""
    table_labels = read_labels(table, source)
    column = table_labels.column
    split = choose_split(source, tables, table, table_labels.by_split)
    labels = split.values
    training_table, training_labels = _training_labels(source, tables, table, split, has_labels=bool(column))

    # A word such as NA means in every split what it means in the training split.
    verdicts = _judge_na_words(training_labels, training_table, source, column, earlier={})
    if labels is not training_labels:
        verdicts = _judge_na_words(training_labels | labels, table, source, column, earlier=verdicts)
    missing_words = {word for word, is_missing in verdicts.items() if is_missing}
    if missing_words:
        labels = _blanked(labels, missing_words)
        training_labels = _blanked(training_labels, missing_words)

    numbering = _number_classes(labels, training_labels, column)
    # The rows of a class share one target, as a table may have very many rows.
    target_of = {label: {"label": number} for label, number in numbering.number_of.items()}
    targets = [(name, target_of[label]) for name, label in labels.items() if label in target_of]
    if not targets:
        raise UserError(f"{table.location} names no {table.finder.noun}")

    column_note = f" and their labels in {column}" if column else ""
    index = build_index(source, table, split, numbering.classes, targets, column_note)
    index.per_class = Counter(target["label"] for _, target in targets)
    index.tally = table_labels.tally + Counter({"left out: no label": len(labels) - len(targets)})
    _account_for_joined_labels(index, column)
    index.notes = table_labels.notes + index.notes
    index.warnings = [
        *numbering.warnings,
        *missing_labels.left_out_warnings(index.tally),
        *missing_labels.verdict_warnings(verdicts, source),
        *class_names.warnings_about(index.classes, len(targets), column, table.finder.noun),
        *index.warnings,
    ]
    return index


def _account_for_joined_labels(index: Index, column: str) -> None:
    """Makes a leftover of cells with several labels, or a warning if they are few."""
    many = class_names.joined_labels(index.classes, column, JOINED_SHARE)
    some = class_names.joined_labels(index.classes, column)
    if many and index.account:
        index.account.joined_labels = many
    elif some:
        index.warnings.append(some)


def _training_labels(
    source: Source, tables: dict[str, str], table: OpenTable, split: ChosenSplit, has_labels: bool
) -> tuple[OpenTable, Values]:
    """Returns the training split's table and labels. Without a training split, it returns those of `split`."""
    training = splits.with_role(split.all_names, "train") or split.name
    if training in split.values_by_split:
        return table, split.values_by_split[training]
    if not has_labels:
        return table, {}
    try:
        training_table = open_table(table.tree, tables[training], source.own)
        by_split = read_labels(training_table, source).by_split
    except UserError:  # that fault is reported when the training split is read
        return table, {}
    return training_table, by_split[splits.with_role(by_split, "train") or min(by_split)]


def _judge_na_words(
    labels: Values, table: OpenTable, source: Source, column: str, earlier: dict[str, bool]
) -> dict[str, bool]:
    """Returns, for each label such as NA, whether it means "no label". Words in `earlier` keep their answer."""
    where = f"{column} of {table.location}"
    values = set(labels.values())
    # A word that heads a column is a class, as in a table with one column for each class.
    undecided = (values & missing_labels.NA_WORDS) - {*earlier, *table.columns}
    verdicts = dict(earlier)
    for word in sorted(undecided):
        name = next(name for name, label in labels.items() if label == word)
        file = table.finder.file_for(name, table.rule)
        has_a_folder = word in parts_of(name)[:-1] or word in parts_of(file)[:-1]
        verdicts[word] = missing_labels.means_missing(word, values, has_a_folder, source, where)
    return verdicts


def _blanked(labels: Values, words: set[str]) -> Values:
    """Returns the labels with an empty text in place of these words."""
    return {name: "" if label in words else label for name, label in labels.items()}


def _number_classes(labels: Values, training_labels: Values, column: str) -> Numbering:
    """Numbers the training split's classes in order, and then the classes that only this split has."""
    counts = Counter(filter(None, labels.values()))
    if not counts:
        warnings = [f"{column} is empty, so the images have no labels"] if column else []
        return Numbering([UNLABELLED], {"": 0}, warnings)

    training_counts = Counter(filter(None, training_labels.values()))
    spelling = _spellings(counts, training_counts)
    trained_classes = {spelling[label] for label in training_counts}
    untrained_classes = class_names.in_order({spelling[label] for label in counts} - trained_classes)
    classes = class_names.in_order(trained_classes) + untrained_classes

    warnings = []
    respelt = [f"{label!r} as {usual!r}" for label, usual in spelling.items() if label != usual]
    if respelt:
        warnings.append(f"labels that differ only in their letter case are one class: {some_of(respelt)}")
    if trained_classes and untrained_classes:
        warnings.append(f"the training split lacks these classes: {some_of(untrained_classes)}")
    numbered = class_names.numbered_classes(classes)
    if numbered and numbered != classes:
        warnings.append(f"the numbers in {column} are taken as names, so label 0 is class {classes[0]}")

    number_of_class = {name: number for number, name in enumerate(classes)}
    return Numbering(classes, {label: number_of_class[spelling[label]] for label in counts}, warnings)


def _spellings(counts: Counter[str], training_counts: Counter[str]) -> dict[str, str]:
    """Maps each label of this split and of the training split to its class's name.

    Labels that differ only in letter case are one class, which is spelt as in the training split if it occurs there.
    """
    in_training = class_names.usual_spellings(training_counts or counts)
    # These counts exceed any in this split, so the training split's spellings become the commonest.
    outvoting = Counter(dict.fromkeys(in_training.values(), counts.total() + 1))
    return class_names.usual_spellings(counts + outvoting) | in_training
