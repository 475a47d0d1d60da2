"""Reading each file's label from an open table."""

from collections import Counter
from typing import Any, NamedTuple

from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.layouts.common.columns import (
    cell_label,
    cell_text,
    is_named_for_labels,
    label_column,
    label_column_question,
    normalised,
)
from loaderkit.layouts.tabular.indexing import Values
from loaderkit.layouts.tabular.opening import OpenTable
from loaderkit.layouts.tabular.parsing import MAY_BE_CUT_OFF

CAPTION_NAMES = ("text", "caption", "captions", "prompt", "description")
BOX_NAMES = {"xmin", "x1", "bbox", "bboxes", "boxes", "objects"}
FEWEST_TO_DOUBT = 20  # rows needed to suspect a cut-off last label; among fewer, it may well be a rare class


class TableLabels(NamedTuple):
    by_split: dict[str, Values]  # a row with no label has an empty text
    column: str  # what messages call the columns of labels; empty if there is none
    tally: Counter[str]  # of the rows that are left out
    notes: list[str]


def read_labels(table: OpenTable, source: Source) -> TableLabels:
    """Goes through the table's rows, and returns each file's label by the split that its row names."""
    where = table.location
    label_places, notes = _label_columns(table, source)
    by_split: dict[str, Values] = {}
    shared_labels: dict[str, str] = {}  # so that a million rows don't each keep their own copy of the text
    tally = Counter[str]()
    label = ""
    at = where
    for line, cells in table.rows:
        at = f"{where}, line {line}"
        label = _label_of_row(table, cells, label_places, at)
        name = cell_text(cells[table.file_column], at)
        if not name:
            tally[f"left out: rows with no {table.finder.noun}"] += 1
            continue
        labels = by_split.setdefault(table.split_of(cells, at), {})
        if name not in labels:
            labels[name] = shared_labels.setdefault(label, label)
        elif labels[name].casefold() == label.casefold():
            tally["left out: repeated rows"] += 1
        else:
            raise UserError(f"{at}: {name} is {label!r} here, and {labels[name]!r} above; it can have one label")

    label_ends_the_file = label_places == [len(table.columns) - 1] and not table.ends_with_line_break
    if label and label_ends_the_file:
        _require_whole_label(label, by_split, at)
    column = some_of((f"`{table.columns[place]}`" for place in label_places), 3)
    return TableLabels(by_split or {"": {}}, column, tally, notes)


def _label_of_row(table: OpenTable, cells: list[Any], label_places: list[int], at: str) -> str:
    if not label_places:
        return ""
    if len(label_places) == 1:
        return cell_label(cells[label_places[0]], at)
    ticked = [table.columns[place] for place in label_places if str(cells[place]) in ("1", "1.0")]
    if len(ticked) > 1:
        raise UserError(f"{at}: it has several labels ({some_of(ticked)}), and an image can have one")
    return ticked[0] if ticked else ""


def _label_columns(table: OpenTable, source: Source) -> tuple[list[int], list[str]]:
    """Returns the places of the columns of labels (one, none, or one for each class), and notes for the user."""
    if source.own.get("labels") == "none":
        return [], []
    where = table.location
    taken = (table.file_column, table.split_column)
    places = {name: place for place, name in enumerate(table.columns) if place not in taken}
    if "label_column" not in source.own and any(normalised(name) in BOX_NAMES for name in places):
        raise UserError(f"{where} has boxes, which are read only from COCO's or YOLO's format; or set `labels: none`")

    repeated = _numbers_of_named_classes(table, places) if "label_column" not in source.own else None
    column = label_column([name for name in places if name != repeated], source, where)
    if column is not None:
        if table.columns.count(column) > 1:
            raise UserError(f"{where} has several columns called {column!r}; rename all but one")
        notes = [f"`{repeated}` numbers the same classes; `label_column` can take it instead"] if repeated else []
        return [places[column]], notes

    candidates = [name for name in places if name and normalised(name) not in CAPTION_NAMES]
    if not candidates:
        captions = some_of(f"`{name}`" for name in places if name)
        notes = [f"{captions} is not read, as it holds no classes"] if captions else []
        return [], notes
    candidate_places = [places[name] for name in candidates]
    if len(candidates) > 1 and not _are_one_hot(table, candidate_places):
        raise label_column_question(candidates, where)
    return candidate_places, []


def _numbers_of_named_classes(table: OpenTable, places: dict[str, int]) -> str | None:
    """Returns the column of class numbers, if one other column of labels gives each of those numbers its own name."""
    columns = [name for name in places if is_named_for_labels(name)]
    if len(columns) != 2 or "label" in map(normalised, columns):
        return None
    values = {name: [str(cells[places[name]]) for _, cells in table.head] for name in columns}
    numeric = [name for name in columns if all(map(str.isdecimal, values[name]))]
    pair_count = len(set(zip(*values.values(), strict=True)))
    agree = pair_count > 1 and all(len(set(column)) == pair_count for column in values.values())
    return numeric[0] if agree and len(numeric) == 1 else None


def _are_one_hot(table: OpenTable, places: list[int]) -> bool:
    """Returns whether each of the first rows has a 1 in one of these columns, and a 0 in the others."""
    for _, cells in table.head:
        values = [str(cells[place]).removesuffix(".0") for place in places]
        if values.count("1") != 1 or values.count("0") != len(values) - 1:
            return False
    return True


def _require_whole_label(last_label: str, by_split: dict[str, Values], at: str) -> None:
    """Raises if the label at the very end of a file looks cut off, as the fragment would otherwise become a class."""
    counts = Counter[str]()
    for labels in by_split.values():
        counts.update(labels.values())
    if counts[last_label] != 1 or counts.total() < FEWEST_TO_DOUBT or last_label.isdecimal():
        return
    longer = [label for label, count in counts.items() if count > 1 and label.startswith(last_label)]
    if longer:
        raise UserError(f"{at}: the label {last_label!r} looks like the start of {min(longer)!r}, so {MAY_BE_CUT_OFF}")
