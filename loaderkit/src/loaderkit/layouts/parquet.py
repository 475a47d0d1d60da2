"""The layout `parquet`: Hugging Face's image datasets, which have each image's bytes in a column.

Each file is a *pack* of many samples, and `packed/` builds the index from the rows that this module reads.
"""

import json
import random
from functools import partial
from typing import Any, NamedTuple

from loaderkit.dataset.index import Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import columns, schemas
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.packed.indexing import index_of_packs
from loaderkit.layouts.packed.parquet_files import BATCH_ROWS, open_parquet
from loaderkit.layouts.packed.rows import Row, Rows
from loaderkit.layouts.packed.selection import account_of_packs, find_packs

ABOUT = {
    "title": "Parquet files",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": schemas.PACK_KEYS,
    "required": ["path"],
    "packages": ["pyarrow", "braceexpand"],
    "packed": True,
}
SUFFIXES = (".parquet",)

MOST_COUNTED = 32  # files whose rows are counted; the count of the others is estimated
CHECKED_LABELS = 1000  # if none of the first so many rows has a label, the split has no labels


class Schema(NamedTuple):
    """The columns of the first file, which every file must have too."""

    file: str
    image_column: str
    label_column: str | None
    classes: list[str]  # if the file states them
    other_columns: list[str]  # all that hold no images


def recognise(tree: Tree) -> list[Reading]:
    names = files_near(tree, SUFFIXES)
    if not names:
        return []
    try:
        with open_parquet(tree, names[0]) as table:
            if _other_medium(table):  # `index` says that it isn't read
                return [Reading({"kind": "parquet"}, f"the rows of {some_of(names, 1)}", Likely.IF_NOTHING_ELSE)]
            if not _image_columns(table):
                return []
    except UserError:
        pass  # `index` says what is wrong with the file
    return [Reading({"kind": "parquet"}, f"the rows of {some_of(names, 1)}", Likely.PROBABLY)]


def index(tree: Tree, source: Source) -> Index:
    packs = find_packs(tree, source, SUFFIXES)
    schema = _read_schema(tree, packs.names[0], source)
    result = index_of_packs(tree, source, packs, partial(_read_rows, tree, schema), schema.label_column, schema.classes)
    result.account = account_of_packs(tree, source, packs, SUFFIXES)

    counted_files = random.Random(0).sample(packs.names, min(len(packs.names), MOST_COUNTED))
    counted_rows = sum(tree.each(partial(_count_rows, tree), counted_files))
    result.count = round(counted_rows * result.packed_bytes / sum(map(tree.size, counted_files)))
    result.counted = "about" if len(counted_files) < len(packs.names) else ""

    note = f"{len(packs.names):,} file(s), with the images in `{schema.image_column}`"
    if schema.label_column:
        note += f" and the labels in `{schema.label_column}`"
    result.notes.append(note)
    if not schema.label_column and schema.other_columns and "labels" not in source.own:
        result.notes.append(columns.unread_columns_note(schema.other_columns))
    if "split" in schema.other_columns:
        result.warnings.append("its column `split` is not read, so all rows are one split")
    return result


def _read_schema(tree: Tree, name: str, source: Source) -> Schema:
    where = tree.location(name)
    with open_parquet(tree, name) as table:
        all_columns = table.schema_arrow.names
        image_columns = _image_columns(table)
        medium = _other_medium(table)
        if medium:
            raise UserError(
                f"{where} has {medium} inside, which isn't read from Parquet; save it as files, with a table"
            )
        if not image_columns:
            raise UserError(f"{where} has no column with the bytes of images; it has {some_of(all_columns, 12)}")
        wanted = source.own.get("image_column")
        if not wanted and len(image_columns) > 1:
            choices = [({"image_column": column}, "") for column in image_columns]
            raise Unclear(f"{where} has several images in a row", choices)
        image_column = columns.named_column(image_columns, wanted, where) if wanted else image_columns[0]

        other_columns = [column for column in all_columns if column not in image_columns]
        label_column = _choose_label_column(table, other_columns, source, where)
        classes = _stated_classes(table, other_columns).get(label_column, []) if label_column else []
    return Schema(name, image_column, label_column, [str(name) for name in classes], other_columns)


def _features(table: Any) -> dict[str, Any]:
    """Returns what Hugging Face's metadata says of each column."""
    metadata = table.schema_arrow.metadata or {}
    return json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})


def _image_columns(table: Any) -> list[str]:
    """Returns the columns that are marked as images, or else those with bytes that aren't marked as another medium."""
    marks = {name: feature.get("_type") for name, feature in _features(table).items() if isinstance(feature, dict)}
    with_bytes = [column.name for column in table.schema_arrow if _holds_bytes(column.type)]
    marked_as_images = [name for name in with_bytes if marks.get(name) == "Image"]
    return marked_as_images or [name for name in with_bytes if marks.get(name) not in ("Audio", "Video")]


def _other_medium(table: Any) -> str | None:
    """Returns audio or video if the file has such a column and none of images."""
    if _image_columns(table):
        return None
    for feature in _features(table).values():
        if isinstance(feature, dict) and feature.get("_type") in ("Audio", "Video"):
            return feature["_type"].lower()
    return None


def _holds_bytes(arrow_type: Any) -> bool:
    from pyarrow import types

    if types.is_struct(arrow_type):
        return any(field.name == "bytes" for field in arrow_type)
    return types.is_binary(arrow_type) or types.is_large_binary(arrow_type)


def _stated_classes(table: Any, candidates: list[str]) -> dict[str, list[Any]]:
    """Returns the classes of each of these columns that is a `ClassLabel`."""
    features = _features(table)
    return {name: features[name]["names"] for name in candidates if "names" in (features.get(name) or ())}


def _choose_label_column(table: Any, candidates: list[str], source: Source, where: str) -> str | None:
    if source.own.get("labels") == "none":
        return None
    if "label_column" in source.own:
        return columns.label_column(candidates, source, where)

    with_classes = list(_stated_classes(table, candidates))
    if not with_classes or "label" in map(columns.normalised, candidates):
        column = columns.label_column(candidates, source, where)
    elif len(with_classes) > 1:
        raise columns.label_column_question(with_classes, where)
    else:
        column = with_classes[0]

    if column and table.metadata.num_rows:
        first_labels = next(table.iter_batches(CHECKED_LABELS, columns=[column])).column(0).to_pylist()
        if all(label in (None, -1) for label in first_labels):  # as in a test split
            return None
    return column


def _count_rows(tree: Tree, name: str) -> int:
    with open_parquet(tree, name) as table:
        return table.metadata.num_rows


def _read_rows(tree: Tree, schema: Schema, name: str) -> Rows:
    where = tree.location(name)
    wanted = [schema.image_column]
    if schema.label_column:
        wanted.append(schema.label_column)
    with open_parquet(tree, name) as table:
        missing = set(wanted) - set(table.schema_arrow.names)
        if missing:
            raise UserError(f"{where} has no column {min(missing)!r}, as {schema.file} has")
        if schema.label_column and schema.classes:
            classes = _features(table).get(schema.label_column, {}).get("names", schema.classes)
            if classes != schema.classes:
                raise UserError(f"{where} has other classes than {schema.file}")

        size = tree.size(name)
        count = table.metadata.num_rows
        number = 0
        for batch in table.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False):
            for cells in batch.to_pylist():
                image = cells[schema.image_column]
                yield Row(
                    key=str(number),
                    part=schema.image_column,
                    data=image.get("bytes") if isinstance(image, dict) else image,
                    label=columns.cell_label(cells.get(schema.label_column), f"{where}, row {number}") or None,
                    end=size * (number + 1) // count,
                )
                number += 1
