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
from loaderkit.dataset.manifest import Dataset, Options
from loaderkit.feeding.feeds import streamed_feed
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.s3_download import Download
from loaderkit.media.image.transform import Example

ABOUT = {
    "packages": ["webdataset"],
    "api": "webdataset.WebDataset in a torch DataLoader",
    "reads": ["shards"],
    "notes": ["shuffles shards, then through a buffer"],
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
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


def read(request: Request) -> Feed:
    if request.remote:  # it has no handler of its own for s3://, but takes one
        gopen_schemes["s3"] = lambda url, *_, **__: Download(url)
    if request.as_is:
        return _read_as_is(request)
    keep, counts = request.filter, sharding.shard_counts(request)
    urls = [f"{request.store}/{number:06d}.tar" for number in range(len(counts))]

    def stream(urls: list[str], **settings: Any) -> Any:
        samples = wds.WebDataset(urls, empty_check=False, nodesplitter=None, **settings)
        samples = samples.map_dict(json=json.loads)
        return samples.select(lambda sample: keep(sample["json"])) if keep else samples

    def read_shard(number: int) -> Any:
        return stream([urls[number]], shardshuffle=False, workersplitter=None)

    def examples(seed: int) -> Iterable[Example]:
        if request.ranks == 1:
            source = stream(
                [urls[number] for number in sharding.shard_order(len(urls), seed, request.workers)], shardshuffle=False
            )
        else:
            source = partial(sharding.read_stretches, counts, seed, request.rank, request.ranks, read_shard)
        return wds.DataPipeline(
            source,
            wds.shuffle(request.shuffle_buffer, seed=seed),
            wds.map(lambda sample: request.transform(sample["__key__"], sample["jpg"], sample["json"])),
        )

    return streamed_feed(request, examples, sharding.steps_per_epoch(request, counts), _fetched(request, counts))


def _read_as_is(request: Request) -> Feed:
    packs = as_is.Packs(request)

    gopen_schemes["path"] = lambda url, *_, **__: Path(url[5:]).open("rb")  # noqa: SIM115  (its own ends a name at a hash)

    def read_shard(url: str, _: str) -> Any:
        url = url if request.remote else f"path:{url}"
        samples = wds.WebDataset([url], empty_check=False, nodesplitter=None, shardshuffle=False, workersplitter=None)
        return ((sample["__key__"], sample) for sample in samples)

    def examples(seed: int) -> Iterable[Example]:
        return wds.DataPipeline(
            partial(packs.samples, seed, read_shard),
            wds.shuffle(request.shuffle_buffer, seed=seed),
            wds.map(lambda sample: request.transform(*sample)),
        )

    return replace(streamed_feed(request, examples, packs.steps, _fetched(request, packs.counts)), notes=[as_is.NOTE])


def _fetched(request: Request, counts: list[int]) -> int:
    return min(max(counts), sharding.samples_in(request.dataset, BUFFERED_BYTES)) if request.remote else 0
