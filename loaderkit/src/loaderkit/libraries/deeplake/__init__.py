"""Deep Lake 4: a columnar store, read at random through a DataLoader."""

import os
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.deeplake.s3 import open_in_s3
from loaderkit.media.image.decoding import decode

ABOUT = {
    "packages": ["deeplake"],
    "api": "deeplake.DatasetView.pytorch in a torch DataLoader",
    "tuned_api": "deeplake.ColumnView.get_bytes in a torch DataLoader",
    "tuned": (
        "reads a batch's bytes at once; runs torchvision's steps in faster forms; "
        "keeps images as uint8 until they are batched; keeps its workers between epochs"
    ),
    "seeded": True,
}

ROWS_PER_APPEND = 256
BYTES_PER_COMMIT = 128_000_000  # it holds rows in memory until they are committed


def _import_deeplake(temporary_folder: Path) -> ModuleType:
    """Imports it without its crash reporter, Sentry, which has no switch and would report every session.

    Sentry starts only if it can make its folder under TMPDIR. So Deep Lake is given a TMPDIR with a file in that place.
    """
    (temporary_folder / "indra").mkdir()
    (temporary_folder / "indra" / ".sentry-native").touch()
    with patch.dict(os.environ, TMPDIR=str(temporary_folder)):
        import deeplake

    return deeplake


_temporary_folder = tempfile.TemporaryDirectory(prefix="deeplake-")  # Deep Lake keeps its path until the process ends
deeplake = _import_deeplake(Path(_temporary_folder.name))
types = deeplake.types


def _image_type(encoding: str) -> Any:
    if encoding == "ppm":
        return types.Array("uint8", 3)
    if encoding == "mixed":  # an image column has one format, and reads a sample of another as None
        return types.Bytes()
    return types.Image(sample_compression=encoding)


def write(dataset: Dataset, store: Path, options: Options) -> None:
    table = deeplake.create(str(store))
    table.add_column("id", types.Int64())
    table.add_column("image", _image_type(dataset.encoding))
    if dataset.detection:
        table.add_column("labels", types.Array("int64", dimensions=1))
        table.add_column("boxes", types.Array("float64", dimensions=2))
    else:
        table.add_column("label", types.Int64())

    samples = dataset.samples()
    uncommitted = 0
    while rows := list(islice(samples, ROWS_PER_APPEND)):
        table.append(_as_columns(dataset, rows))
        uncommitted += sum(len(data) for _, data in rows)
        if uncommitted > BYTES_PER_COMMIT:
            table.commit()
            uncommitted = 0
    table.commit()


def _as_columns(dataset: Dataset, rows: list[tuple[Entry, bytes]]) -> dict[str, list[Any]]:
    is_raw = dataset.encoding == "ppm"
    columns: dict[str, list[Any]] = {
        "id": [entry.id for entry, _ in rows],
        "image": [decode(data) if is_raw else data for _, data in rows],
    }
    targets = [entry.target for entry, _ in rows]
    if dataset.detection:
        columns["labels"] = [np.array(target["labels"], np.int64) for target in targets]
        columns["boxes"] = [np.array(target["boxes"], np.float64).reshape(-1, 4) for target in targets]
    else:
        columns["label"] = [target["label"] for target in targets]
    return columns


def read(request: Request) -> Feed:
    if request.remote:
        examples = open_in_s3(request.s3, partial(_open, request), partial(_open, request, timed=False))
    else:
        examples = _open(request)
    if request.tuned:
        in_memory = "its workers keep what they fetch in memory, so later epochs may not cross the link"
        notes = [in_memory] if request.remote else []
    elif request.dataset.encoding == "mixed":
        notes = ["Pillow decodes, as its own decoder takes no mix of JPEGs and PNGs"]
    else:
        notes = ["decodes with its own decoder, on threads of its own"]
    return replace(request.shuffled_feed(examples), notes=notes)


def _open(request: Request, creds: dict[str, str] | None = None, timed: bool = True) -> Any:
    """Returns a map-style dataset of the examples that pass the filter."""
    table = deeplake.open_read_only(request.store, creds=creds)
    detection = request.dataset.detection
    transform = request.transform
    if request.filter:
        with request.filtering("query") if timed else nullcontext():
            test = "CONTAINS(labels, {})" if detection else "label = {}"
            condition = " OR ".join(test.format(label) for label in sorted(request.filter.labels))
            table = table.query(f"SELECT * WHERE {condition}")
            len(table)  # makes the query run
    fields = ("labels", "boxes") if detection else ("label",)

    def prepare(row: Any) -> Example:
        return transform(row["id"], row["image"], {field: row[field] for field in fields})

    class BatchedReads:
        def __len__(self) -> int:
            return len(table)

        def __getitems__(self, indices: list[int]) -> list[Example]:
            images = table["image"][indices] if request.dataset.encoding == "ppm" else table["image"].get_bytes(indices)
            target_columns = [table[field][indices] for field in fields]
            examples = []
            for sample_id, image, *values in zip(table["id"][indices], images, *target_columns, strict=True):
                examples.append(transform(sample_id, image, dict(zip(fields, values, strict=True))))
            return examples

    return BatchedReads() if request.tuned else table.pytorch(transform=prepare)
