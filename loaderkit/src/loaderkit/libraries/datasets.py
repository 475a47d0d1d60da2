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
from loaderkit.dataset.manifest import Dataset, Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.feeds import sharded_feed, shuffled_feed, streamed_feed
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.transform import Example

ABOUT = {
    "packages": ["datasets"],
    "s3_packages": ["s3fs"],
    "api": "datasets.Dataset, or from S3, from Parquet or to resume IterableDataset, in a torch DataLoader",
    "reads": ["parquet"],
    "variables": {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1"},
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
    "resume": "IterableDataset.state_dict, through torchdata's StatefulDataLoader",
    "resume_options": {"stateful": True},  # its memory-mapped Dataset has no state
    "media": {"text": {"tuned_options": {"prefetch": 8}}, "audio": {}},
}

# `load_dataset` would report each call to a counter. A variable comes too late if a script has imported the library.
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False

SHARD_BYTES = 500_000_000  # its max_shard_size
ROWS = 100  # in a batch of Arrow, its number for images
SHARDS_AT_ONCE = 10  # that shuffle() reads in each worker, on threads
BLOCK_BYTES = 50 << 20  # that s3fs reads at a time

FEATURES = datasets.Features(id=datasets.Value("int64"), image=datasets.Image(decode=False))
FEATURES["target"] = datasets.Value("string")


def write(dataset: Dataset, store: Path, options: Options) -> None:
    def write_shard(number: int, samples: sharding.Samples) -> None:
        with (store / f"{number:06d}.arrow").open("wb") as file:
            sink = ArrowWriter(features=FEATURES, stream=file, writer_batch_size=ROWS)
            for entry, image in samples:
                sink.write(
                    FEATURES.encode_example({"id": entry.id, "image": image, "target": json.dumps(entry.target)})
                )
            sink.finalize(close_stream=False)

    sharding.write_shards(dataset, store, options, write_shard, SHARD_BYTES)


def read(request: Request) -> Feed:
    if request.as_is:
        return _read_as_is(request)
    transform, keep = request.transform, request.filter

    def prepare(row: Any) -> Example:
        return transform(row["id"], row["image"]["bytes"], json.loads(row["target"]))

    def filtered(table: Any, **settings: Any) -> Any:
        if keep is None:
            return table
        return table.filter(lambda target: keep(json.loads(target)), input_columns="target", **settings)

    if request.options.get("stateful"):
        return _stateful(request, prepare, filtered)
    if request.remote:
        return _streamed(request, prepare, filtered)
    paths = sorted(Path(request.store).glob("*.arrow"))
    table = datasets.concatenate_datasets([datasets.Dataset.from_file(str(path)) for path in paths])
    if keep:
        with request.filtering("index list"):
            table = filtered(table, keep_in_memory=True)  # or it would leave a cache file in the store

    def prepare_columns(columns: Any) -> Options:
        examples = [prepare(row) for row in _rows(columns)]
        return {name: [example[name] for example in examples] for name in examples[0]}

    return shuffled_feed(request, table.with_transform(prepare_columns))


def _streamed(request: Request, prepare: Any, filtered: Any) -> Feed:
    """`load_from_disk` would copy everything first. Workers open S3 themselves, as a connection doesn't fork."""
    counts, all_shards = sharding.shard_counts(request), cache(partial(_open_shards, request))

    def read_stretches(stretches: list[sharding.Stretch]) -> Any:
        for number, start, stop in stretches:
            yield from islice(_unsplit_rows(filtered(all_shards().shard(len(counts), number))), start, stop)

    def examples(seed: int) -> Iterable[Example]:
        stream = filtered(all_shards())
        if request.ranks == 1:
            return map(prepare, stream.shuffle(seed, buffer_size=request.shuffle_buffer))
        if not (own := sharding.own_stretches(counts, seed, request.rank, request.ranks)):
            return ()
        stream = datasets.IterableDataset.from_generator(read_stretches, gen_kwargs={"stretches": own})
        return map(prepare, _unsplit_rows(stream.shuffle(seed, buffer_size=request.shuffle_buffer)))

    return streamed_feed(request, examples, fetched=_fetched(request, counts))


def _stateful(request: Request, prepare: Any, filtered: Any) -> Feed:
    """As its guide to resuming has it."""
    from torchdata.stateful_dataloader import StatefulDataLoader

    stream = filtered(_open_shards(request)).shuffle(request.seed, buffer_size=request.shuffle_buffer)
    if request.ranks > 1:  # whole shards would leave the ranks uneven
        stream = split_dataset_by_node(stream, request.rank, request.ranks, strategy="examples")
    settings = request.loader_settings() | {"collate_fn": lambda rows: request.collate([*map(prepare, rows)])}
    loader = StatefulDataLoader(stream, persistent_workers=request.persistent, **settings)

    def epoch(number: int) -> Iterable[Batch]:
        stream.set_epoch(number)
        return loader

    feed = sharded_feed(request, epoch, fetched=_fetched(request, sharding.shard_counts(request)))
    notes = ["streams, as only then does it have a state", *["each rank reads every shard"] * (request.ranks > 1)]
    return replace(feed, notes=notes, state_dict=loader.state_dict, load_state_dict=loader.load_state_dict)


def _open_shards(request: Request) -> Any:
    options = request.s3.s3fs_options() if request.remote else None
    settings = {"split": "train", "streaming": True, "features": FEATURES, "storage_options": options}
    return datasets.load_dataset("arrow", data_files=f"{glob.escape(request.store)}/*.arrow", **settings)


def _fetched(request: Request, counts: list[int]) -> int:
    """Each open shard has one block of s3fs, and two batches of Arrow. Their queues add up to thrice the buffer."""
    each = min(max(counts), sharding.samples_in(request.dataset, BLOCK_BYTES) * request.remote + 2 * ROWS)
    opened = min(SHARDS_AT_ONCE, math.ceil(len(counts) / max(request.workers, 1)) + 1)
    return min(opened * max(counts), opened * each + 3 * request.shuffle_buffer)


def _read_as_is(request: Request) -> Feed:
    """Streamed, as `load_dataset` would otherwise convert the Parquet files to Arrow."""
    packs = as_is.Packs(request)
    options = request.s3.s3fs_options() if request.remote else None

    @cache
    def opened(url: str, column: str) -> Any:
        settings = {"split": "train", "streaming": True, "storage_options": options, "batch_size": ROWS}
        return (
            datasets.load_dataset("parquet", data_files=glob.escape(url), **settings)
            .select_columns(column)
            .decode(False)
        )

    def read_file(url: str, column: str) -> Any:
        for number, row in enumerate(_unsplit_rows(opened(url, column))):
            yield str(number), {column: row[column]["bytes"] if isinstance(row[column], dict) else row[column]}

    def rows(seed: int) -> Iterator[Options]:
        for sample_id, image, target in packs.samples(seed, read_file):
            yield {"id": sample_id, "image": image, "label": target["label"]}

    def examples(seed: int) -> Iterable[Example]:
        stream = datasets.IterableDataset.from_generator(rows, gen_kwargs={"seed": seed})
        mixed = _unsplit_rows(stream.shuffle(seed, buffer_size=request.shuffle_buffer))
        return (request.transform(row["id"], row["image"], {"label": row["label"]}) for row in mixed)

    fetched = min(max(packs.counts), sharding.samples_in(request.dataset, BLOCK_BYTES) * request.remote + 3 * ROWS)
    return replace(streamed_feed(request, examples, packs.steps, fetched), notes=[as_is.NOTE])


def _unsplit_rows(stream: Any) -> Iterator[Options]:
    """Iterating over it in a worker would give only that worker's share."""
    for columns in stream.iter(ROWS):
        yield from _rows(columns)


def _rows(columns: Options) -> list[Options]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
