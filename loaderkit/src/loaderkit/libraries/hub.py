"""Hub 2.8.5, the last release before it became Deep Lake: chunks, streamed through a shuffle buffer."""

import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from loaderkit.dataset.manifest import Dataset, labels_of
from loaderkit.dataset.sharding import samples_in
from loaderkit.dataset.source import Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.randomness import derive_seed, seeded, with_private_generators
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.threads import fetched_on_one_thread
from loaderkit.media.image.decoding import decode

ABOUT = {
    "packages": ["hub"],
    "api": "hub.Dataset.pytorch; with 0 workers, its create_dataloader",
    "variables": {"BUGGER_OFF": "true"},  # no usage reports
    "notes": ["shuffles chunks, then through a buffer of decoded samples"],
    "tuned": "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched",
    "seeded": True,
}

TENSORS = ["ids", "images", "labels"]
NO_TILES = -1


def _import_hub() -> ModuleType:
    # At import it asks PyPI for a newer version, unless it has a fresh answer.
    answer = Path.home() / ".activeloop" / "pypi_version.json"
    answer.parent.mkdir(exist_ok=True)
    draft = answer.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(["0.0.0", time.time()]))
    draft.replace(answer)  # in one step, as other ranks are reading it
    import hub

    return hub


hub = _import_hub()


def _image_settings(encoding: str) -> Options:
    """Returns the settings of the images' tensor.

    An image tensor has one format, and would convert a sample of another. So a mix is stored as plain bytes.
    """
    if encoding == "mixed":
        return {"dtype": "uint8"}
    return {"htype": "image", "sample_compression": None if encoding == "ppm" else encoding}


def _image_sample(data: bytes, encoding: str) -> Any:
    if encoding == "mixed":
        return np.frombuffer(data, np.uint8)
    if encoding == "ppm":
        return decode(data)
    return hub.core.sample.Sample(buffer=data, compression=encoding)


def write(dataset: Dataset, store: Path, options: Options) -> None:
    # Its write cache would otherwise hold the whole dataset.
    with hub.empty(str(store), memory_cache_size=128) as table:
        table.create_tensor("ids", dtype="int64")
        # It would cut an image of over 16 MB into tiles, and encode those again.
        table.create_tensor("images", tiling_threshold=NO_TILES, **_image_settings(dataset.encoding))
        table.create_tensor("labels", htype="class_label")
        if dataset.detection:
            table.create_tensor("boxes", htype="bbox", coords={"type": "pixel", "mode": "LTRB"})
        for entry, data in dataset.samples(dataset.mixed(options)):
            row = {
                "ids": entry.id,
                "images": _image_sample(data, dataset.encoding),
                "labels": np.array(labels_of(entry.target), np.uint32),
            }
            if dataset.detection:
                row["boxes"] = np.array(entry.target["boxes"], np.float32).reshape(-1, 4)
            table.append(row)


def _load_from_s3(request: Request) -> Any:
    """Opens the store in S3.

    Hub finds the credentials itself, and again once they expire. Its clients take `hub.config` as they are made.
    """
    access = request.s3
    settings = {"endpoint_url": access.endpoint, "aws_region": access.region}
    with patch.dict(hub.config, s3=hub.config["s3"].merge(access.boto3_options()["config"])):
        return hub.load(request.store, read_only=True, creds=settings, verbose=False)


def read(request: Request) -> Feed:
    request.join_ranks()
    table = _open_rows(request)
    loader = _make_loader(request, table)

    def epoch(number: int) -> Iterator[Batch]:
        request.set_epoch(number)
        # Without workers it shuffles its schedule in place, so an epoch's order would depend on the earlier ones.
        batches = fetched_on_one_thread(loader) if request.workers else _make_loader(request, table)
        return with_private_generators(batches, derive_seed(request.seed, request.rank, number))

    notes = []
    if request.ranks > 1:
        notes.append("each rank keeps the same part of the dataset in every epoch")
    if not request.workers:
        notes.append("with 0 workers its shuffle buffer is put in by hand, as pytorch() leaves it out")
    read_ahead = request.shuffle_buffer + request.read_ahead
    if request.remote:  # each worker downloads a whole chunk
        read_ahead += max(request.workers, 1) * samples_in(request.dataset, hub.constants.DEFAULT_MAX_CHUNK_SIZE)
    batches = len(table) / request.ranks / request.batch_size
    return Feed(request.finish(epoch), read_ahead, notes, steps=math.ceil(batches), full_steps=math.floor(batches))


def _open_rows(request: Request) -> Any:
    """Returns a view of the rows that pass the filter, whose number divides by the ranks."""
    table = _load_from_s3(request) if request.remote else hub.load(request.store, read_only=True, verbose=False)
    if request.filter:
        with request.filtering("query"):
            query = " or ".join(f"{label} in labels" for label in sorted(request.filter.labels))
            table = table.filter(query, progressbar=False)
    if request.filter or request.ranks > 1:
        # Hub would drop the same last rows in every epoch to make the ranks even, so the rows are padded.
        rows = list(table.index.values[0].indices(request.dataset.count))
        padding = -len(rows) % request.ranks
        table = table[:]
        table.index.values[0].value = rows + rows[-1:] * padding  # a list, as it can't shuffle a tuple
    return table


def _make_loader(request: Request, table: Any) -> Any:
    transform = request.transform
    detection = request.dataset.detection
    encoding = request.dataset.encoding

    def prepare(row: dict[str, Any]) -> dict[str, np.ndarray]:
        target = {"labels": row["labels"], "boxes": row["boxes"]} if detection else {"label": row["labels"][0]}
        image = row["images"].tobytes() if encoding == "mixed" else row["images"]
        example = transform(row["ids"][0], image, target)
        return {name: np.asarray(value) for name, value in example.items()}  # Hub's shuffle buffer can size only arrays

    value_type = np.dtype(np.uint8 if transform.deferred else np.float32)
    sample_bytes = math.prod(transform.shape) * value_type.itemsize
    settings = {
        "tensors": [*TENSORS, "boxes"] if detection else TENSORS,
        "transform": prepare,
        "tobytes": ["images"] if request.tuned and encoding in ("jpeg", "png") else False,
        "batch_size": request.batch_size,
        "num_workers": request.workers,
        "buffer_size": request.shuffle_buffer * sample_bytes / hub.constants.MB,
        "collate_fn": request.collate,
        "pin_memory": request.device.type == "cuda",
        "use_local_cache": False,  # with it, workers lose samples
        "drop_last": False,
    }
    with seeded(derive_seed(request.seed, request.rank)):  # it shuffles its chunks with the global generator
        if request.workers:
            return table.pytorch(shuffle=True, **settings)
        from hub.integrations.pytorch.pytorch import create_dataloader

        return create_dataloader(table, return_index=True, pad_tensors=False, **settings)
