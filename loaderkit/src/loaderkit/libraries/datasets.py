"""Hugging Face Datasets: Arrow shards, memory-mapped from a disk and streamed from S3."""

import glob
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
from datasets.arrow_writer import ArrowWriter
from datasets.distributed import split_dataset_by_node

from loaderkit.dataset import as_is, sharding
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.transform import Transform

ABOUT = {
    "packages": ["datasets"],
    "s3_packages": ["s3fs"],
    "api": "datasets.Dataset, or from S3, from Parquet or to resume IterableDataset, in a torch DataLoader",
    "reads": ["parquet"],
    "variables": {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1"},
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs"
    ),
    "resume": "IterableDataset.state_dict, through torchdata's StatefulDataLoader",
    "resume_options": {"stateful": True},  # its memory-mapped Dataset has no state
    "seeded": True,
    "seed_limits": [
        {"breaks": ["resumed"], "reason": "Datasets drops the samples in its shuffle buffer when it resumes"}
    ],
    "race_order": 95,
    "media": {"text": {"tuned_options": {"prefetch": 8}}, "audio": {}},
}

# `load_dataset` would report each call to a counter. A variable comes too late if a script has imported the library.
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False

SHARD_BYTES = 500_000_000  # Datasets' default max_shard_size
ROWS = 100  # rows in an Arrow record batch; Datasets' own number for images
SHARDS_AT_ONCE = 10  # that shuffle() reads in each worker, on threads
BLOCK_BYTES = 50 << 20  # that s3fs reads at a time

FEATURES = datasets.Features(
    id=datasets.Value("int64"), image=datasets.Image(decode=False), target=datasets.Value("string")
)


def write(dataset: Dataset, store: Path, options: Options) -> None:
    def write_shard(number: int, samples: sharding.Samples) -> None:
        with (store / f"{number:06d}.arrow").open("wb") as file:
            sink = ArrowWriter(features=FEATURES, stream=file, writer_batch_size=ROWS)
            for entry, image in samples:
                row = {"id": entry.id, "image": image, "target": json.dumps(entry.target)}
                sink.write(FEATURES.encode_example(row))
            sink.finalize(close_stream=False)

    sharding.write_shards(dataset, store, options, write_shard, SHARD_BYTES)


def has_full_batches(options: Options, streams: bool) -> bool:
    """Returns whether it reads through a memory map. Otherwise each worker ends its shards on a short batch."""
    return not (streams or options.get("stateful"))


def read(request: Request) -> Feed:
    if request.as_is:
        return _read_as_is(request)
    if request.options.get("stateful"):
        return _read_with_state(request)
    if request.remote:
        return _read_streamed(request)
    return _read_mapped(request)


def _example(transform: Transform, row: Any) -> Example:
    return transform(row["id"], row["image"]["bytes"], json.loads(row["target"]))


def _filtered(request: Request, table: Any, **settings: Any) -> Any:
    keep = request.filter
    if keep is None:
        return table
    return table.filter(lambda target: keep(json.loads(target)), input_columns="target", **settings)


def _read_mapped(request: Request) -> Feed:
    """Reads local shards at random, through a memory map."""
    paths = sorted(Path(request.store).glob("*.arrow"))
    table = datasets.concatenate_datasets([datasets.Dataset.from_file(str(path)) for path in paths])
    if request.filter:
        with request.filtering("index list"):
            table = _filtered(request, table, keep_in_memory=True)  # or it would leave a cache file in the store
    transform = request.transform  # Datasets hashes all that the next function refers to

    def transform_columns(columns: Any) -> Options:
        examples = [_example(transform, row) for row in _rows(columns)]
        return {name: [example[name] for example in examples] for name in examples[0]}

    return request.shuffled_feed(table.with_transform(transform_columns))


def _read_streamed(request: Request) -> Feed:
    """Streams the shards from S3, as `load_from_disk` would copy everything first."""
    counts = request.shard_counts()
    all_shards = cache(partial(_open_shards, request))  # each worker opens S3 itself, as a connection doesn't fork

    def read_stretches(stretches: list[sharding.Stretch]) -> Any:
        for number, start, stop in stretches:
            shard = _filtered(request, all_shards().shard(len(counts), number))
            yield from islice(_unsplit_rows(shard), start, stop)

    def examples(seed: int) -> Iterable[Example]:
        if request.ranks == 1:
            rows = _filtered(request, all_shards()).shuffle(seed, buffer_size=request.shuffle_buffer)
        else:
            stretches = sharding.own_stretches(counts, seed, request.rank, request.ranks)
            if not stretches:
                return ()
            stream = datasets.IterableDataset.from_generator(read_stretches, gen_kwargs={"stretches": stretches})
            rows = _unsplit_rows(stream.shuffle(seed, buffer_size=request.shuffle_buffer))
        return (_example(request.transform, row) for row in rows)

    return request.streamed_feed(examples, fetched=_fetched(request, counts))


def _read_with_state(request: Request) -> Feed:
    """Streams the shards as its guide to resuming does."""
    from torchdata.stateful_dataloader import StatefulDataLoader

    stream = _filtered(request, _open_shards(request)).shuffle(request.seed, buffer_size=request.shuffle_buffer)
    notes = ["streams, as only then does it have a state"]
    if request.ranks > 1:  # whole shards would leave the ranks uneven
        stream = split_dataset_by_node(stream, request.rank, request.ranks, strategy="examples")
        notes.append("each rank reads every shard")

    def collate(rows: list[Any]) -> Any:
        return request.collate([_example(request.transform, row) for row in rows])

    loader = request.data_loader(stream, StatefulDataLoader, collate_fn=collate)

    def epoch(number: int) -> Iterable[Batch]:
        request.set_epoch(number)
        stream.set_epoch(number)
        return loader

    feed = request.sharded_feed(epoch, fetched=_fetched(request, request.shard_counts()))
    return replace(feed, notes=notes, state_dict=loader.state_dict, load_state_dict=loader.load_state_dict)


def _load_streaming(request: Request, file_format: str, pattern: str, **settings: Any) -> Any:
    options = request.s3.s3fs_options() if request.remote else None
    return datasets.load_dataset(
        file_format, data_files=pattern, split="train", streaming=True, storage_options=options, **settings
    )


def _open_shards(request: Request) -> Any:
    return _load_streaming(request, "arrow", f"{glob.escape(request.store)}/*.arrow", features=FEATURES)


def _in_one_block(request: Request) -> int:
    """Returns how many samples s3fs reads at a time, which is none from a disk."""
    return sharding.samples_in(request.dataset, BLOCK_BYTES) if request.remote else 0


def _fetched(request: Request, counts: list[int]) -> int:
    """Returns how many samples a worker may have read that are not yet in its shuffle buffer.

    Each open shard holds one s3fs block and two Arrow batches. The shards' queues add three shuffle buffers.
    """
    per_shard = min(max(counts), _in_one_block(request) + 2 * ROWS)
    open_shards = min(SHARDS_AT_ONCE, math.ceil(len(counts) / max(request.workers, 1)) + 1)
    return min(open_shards * max(counts), open_shards * per_shard + 3 * request.shuffle_buffer)


def _read_as_is(request: Request) -> Feed:
    """Streams the user's Parquet files, as `load_dataset` would otherwise convert them to Arrow."""
    packs = as_is.Packs(request)

    @cache
    def open_column(url: str, column: str) -> Any:
        table = _load_streaming(request, "parquet", glob.escape(url), batch_size=ROWS)
        return table.select_columns(column).decode(False)

    def read_file(url: str, column: str) -> Any:
        for number, row in enumerate(_unsplit_rows(open_column(url, column))):
            cell = row[column]
            yield str(number), {column: cell["bytes"] if isinstance(cell, dict) else cell}

    def rows(seed: int) -> Iterator[Options]:
        for sample_id, image, target in packs.samples(seed, read_file):
            yield {"id": sample_id, "image": image, "label": target["label"]}

    def examples(seed: int) -> Iterable[Example]:
        stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"seed": seed})
        mixed = _unsplit_rows(stream.shuffle(seed, buffer_size=request.shuffle_buffer))
        return (request.transform(row["id"], row["image"], {"label": row["label"]}) for row in mixed)

    fetched = min(max(packs.counts), _in_one_block(request) + 3 * ROWS)
    return replace(request.streamed_feed(examples, packs.steps, fetched), notes=[as_is.NOTE])


def _unsplit_rows(stream: Any) -> Iterator[Options]:
    """Yields all of the stream's rows. Iterating over it in a worker would give only that worker's share."""
    for columns in stream.iter(ROWS):
        yield from _rows(columns)


def _rows(columns: Options) -> list[Options]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
