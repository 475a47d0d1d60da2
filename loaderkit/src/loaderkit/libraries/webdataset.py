"""WebDataset: tar shards, streamed through a shuffle buffer."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import webdataset as wds
from webdataset.gopen import gopen_schemes

from loaderkit.dataset import as_is, sharding
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.s3_download import Download

ABOUT = {
    "packages": ["webdataset"],
    "api": "webdataset.WebDataset in a torch DataLoader",
    "reads": ["shards"],
    "notes": ["shuffles shards, then through a buffer"],
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs"
    ),
    "seeded": True,
    "race_order": 80,
    "media": {"audio": {}, "video": {}},
}

SHARD_BYTES = 1_000_000_000  # as in its guide to sharding
BUFFERED_BYTES = 80_000_000  # the most that waits in the buffers of one connection, emulated or not


def write(dataset: Dataset, store: Path, options: Options) -> None:
    def write_shard(number: int, samples: sharding.Samples) -> None:
        with (store / f"{number:06d}.tar").open("wb") as file, wds.TarWriter(file) as sink:
            for entry, jpeg in samples:
                sink.write({"__key__": str(entry.id), "jpg": jpeg, "json": entry.target})

    sharding.write_shards(dataset, store, options, write_shard, SHARD_BYTES)


def has_full_batches(options: Options, streams: bool) -> bool:
    """Returns False, as each worker ends its shards on a short batch."""
    return False


def read(request: Request) -> Feed:
    if request.remote:  # it has no handler of its own for s3://, but takes one
        gopen_schemes["s3"] = lambda url, *_, **__: Download(url)
    if request.as_is:
        return _read_as_is(request)
    keep = request.filter
    counts = request.shard_counts()
    urls = [f"{request.store}/{number:06d}.tar" for number in range(len(counts))]

    def stream(urls: list[str], **settings: Any) -> Any:
        samples = _open_shards(urls, **settings).map_dict(json=json.loads)
        return samples.select(lambda sample: keep(sample["json"])) if keep else samples

    def read_shard(number: int) -> Any:
        return stream([urls[number]], workersplitter=None)

    def examples(seed: int) -> Iterable[Example]:
        if request.ranks == 1:
            order = sharding.shard_order(len(urls), seed, request.workers)
            source = stream([urls[number] for number in order])
        else:
            source = partial(sharding.read_stretches, counts, seed, request.rank, request.ranks, read_shard)
        return wds.DataPipeline(
            source,
            wds.shuffle(request.shuffle_buffer, seed=seed),
            wds.map(lambda sample: request.transform(sample["__key__"], sample["jpg"], sample["json"])),
        )

    steps = sharding.steps_per_epoch(request, counts)
    return request.streamed_feed(examples, steps, fetched=_fetched(request, counts))


def _read_as_is(request: Request) -> Feed:
    """Reads the user's own shards."""
    packs = as_is.Packs(request)
    gopen_schemes["path"] = _open_path

    def read_shard(url: str, column: str) -> Any:
        samples = _open_shards([url if request.remote else f"path:{url}"], workersplitter=None)
        return ((sample["__key__"], sample) for sample in samples)

    def examples(seed: int) -> Iterable[Example]:
        return wds.DataPipeline(
            partial(packs.samples, seed, read_shard),
            wds.shuffle(request.shuffle_buffer, seed=seed),
            wds.map(lambda sample: request.transform(*sample)),
        )

    feed = request.streamed_feed(examples, packs.steps, fetched=_fetched(request, packs.counts))
    return replace(feed, notes=[as_is.NOTE])


def _open_shards(urls: list[str], **settings: Any) -> Any:
    """Returns their samples in order. Given no seed, WebDataset would draw one from the script's generator."""
    return wds.WebDataset(urls, empty_check=False, nodesplitter=None, shardshuffle=False, seed=0, **settings)


def _open_path(url: str, *_: Any, **__: Any) -> Any:
    """Opens a local file. WebDataset's own way would end the file's name at a hash sign."""
    return Path(url.removeprefix("path:")).open("rb")


def _fetched(request: Request, counts: list[int]) -> int:
    """Returns how many samples a worker may have downloaded but not read."""
    if not request.remote:
        return 0
    return min(max(counts), sharding.samples_in(request.dataset, BUFFERED_BYTES))
