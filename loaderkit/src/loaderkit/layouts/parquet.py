"""Hugging Face's image datasets: Parquet files with each image's bytes in a column."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from loaderkit.dataset.index import Index, Unclear, some_of
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.parts import labels, packs
from loaderkit.layouts.parts.looking import Likely, Reading, files_near

ABOUT = {
    "title": "Parquet files",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": packs.OWN_KEYS,
    "required": ["path"],
    "packages": ["pyarrow", "braceexpand"],
    "packed": True,
}

SUFFIXES = (".parquet",)
ROWS, BLOCK_BYTES = 32, 1 << 19  # that are read at a time
MOST_COUNTED = 32  # files, whose rows stand for all


def recognise(tree: Tree) -> list[Reading]:
    if not (names := files_near(tree, SUFFIXES)):
        return []
    with suppress(UserError), opened(tree, names[0]) as table:
        if not _image_columns(table):
            return []
    return [Reading({"kind": "parquet"}, f"the rows of {some_of(names, 1)}", Likely.PROBABLY)]


@contextmanager
def opened(tree: Tree, name: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with tree.open(name) as file:  # page by page, as one group of rows may be the whole file
            yield parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        hint = "; it is a Git LFS pointer: run `git lfs pull`" * tree.head(name, 20).startswith(b"version http")
        raise UserError(f"{tree.location(name)} is cut off, or is no Parquet file ({error}){hint}") from None


def _features(table: Any) -> dict[str, Any]:
    """What Hugging Face says of each column."""
    return json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})


def _image_columns(table: Any) -> list[str]:
    from pyarrow import types

    def has_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(field.name == "bytes" for field in kind)
        return types.is_binary(kind) or types.is_large_binary(kind)

    kinds = {name: each.get("_type") for name, each in _features(table).items() if isinstance(each, dict)}
    likely = [each.name for each in table.schema_arrow if has_bytes(each.type)]
    return [name for name in likely if kinds.get(name) == "Image"] or [
        name for name in likely if kinds.get(name) not in ("Audio", "Video")
    ]


def _label_column(table: Any, others: list[str], source: Source, where: str) -> tuple[str | None, list[str]]:
    """And its classes, if the file names them."""
    if source.own.get("labels") == "none":
        return None, []
    features = _features(table)
    classes = {name: features[name]["names"] for name in others if "names" in (features.get(name) or ())}
    if "label_column" in source.own or not classes or "label" in map(labels.plainly, others):
        column = labels.label_column(others, source, where)
    elif len(classes) > 1:
        raise labels.which_column(classes, where)
    else:
        [column] = classes
    if column and table.metadata.num_rows and "label_column" not in source.own:
        some = next(table.iter_batches(1000, columns=[column])).column(0).to_pylist()
        if all(value in (None, -1) for value in some):  # as in a test split
            return None, []
    return column, [str(name) for name in classes.get(column or "", [])]


def index(tree: Tree, source: Source) -> Index:
    found_packs = packs.find(tree, source, SUFFIXES)
    where = tree.location(first := found_packs.names[0])
    with opened(tree, first) as table:
        columns, wanted = table.schema_arrow.names, source.own.get("image_column")
        images = _image_columns(table)
        if not (images := [labels.named_column(images, wanted, where)] if wanted and images else images):
            raise UserError(f"{where} has no column with the bytes of images; it has {some_of(columns, 12)}")
        if len(images) > 1:
            raise Unclear(f"{where} has several images in a row", [({"image_column": name}, "") for name in images])
        others = [name for name in columns if name not in _image_columns(table)]
        column, names = _label_column(table, others, source, where)

    def rows_of(name: str) -> packs.Rows:
        at, wanted, number = tree.location(name), [images[0], *filter(None, [column])], 0
        with opened(tree, name) as table:
            if missing := set(wanted) - set(table.schema_arrow.names):
                raise UserError(f"{at} has no column {min(missing)!r}, as {first} has")
            if names and _features(table).get(column or "", {}).get("names", names) != names:
                raise UserError(f"{at} has other classes than {first}")
            size, count = tree.size(name), table.metadata.num_rows
            for batch in table.iter_batches(ROWS, columns=wanted, use_threads=False):
                for row in batch.to_pylist():
                    data, number = row[images[0]], number + 1
                    label = labels.as_label(row.get(column), f"{at}, row {number - 1}")
                    data = data.get("bytes") if isinstance(data, dict) else data
                    yield packs.Row(str(number - 1), images[0], data, label, size * number // count)

    def rows_in(name: str) -> int:
        with opened(tree, name) as table:
            return table.metadata.num_rows

    found, all_names = packs.index(tree, source, found_packs, rows_of, column, names), found_packs.names
    some = random.Random(0).sample(all_names, min(len(all_names), MOST_COUNTED))
    found.count = round(sum(tree.each(rows_in, some)) * found.packed_bytes / sum(map(tree.size, some)))
    found.counted = "about" * (len(some) < len(all_names))
    found.notes.append(f"{len(all_names):,} file(s), with the images in `{images[0]}`")
    found.notes[-1] += f" and the labels in `{column}`" * bool(column)
    found.warnings += [
        f"its column `{name}` is not read, so all rows are one split" for name in others if name == "split"
    ]
    if not column and others and "labels" not in source.own:
        found.notes.append(f"{some_of(f'`{name}`' for name in others)} is not read; `label_column` can name the labels")
    return found
