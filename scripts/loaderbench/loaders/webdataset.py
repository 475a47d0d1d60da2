"""WebDataset: tar shards, streamed through a shuffle buffer."""

import json
import os
import random
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import webdataset as wds
from webdataset.gopen import gopen_schemes

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.toolkit import shards
from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.transforms import Example

ABOUT = {
    "packages": ["webdataset"],
    "notes": ["shuffles shards, then through a buffer"],
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
}


def write(dataset: Dataset, store: Path, options: Json) -> None:
    for number, samples in enumerate(shards.split_into_shards(dataset, store, options)):
        with (store / f"{number:06d}.tar").open("wb") as file, wds.TarWriter(file) as sink:
            for entry, jpeg in samples:
                sink.write({"__key__": str(entry.id), "jpg": jpeg, "json": entry.target})


def read(request: Request) -> Feed:
    if request.remote:
        _register_s3()
    keep, counts = request.filter, request.shard_counts()
    urls = [f"{request.store}/{number:06d}.tar" for number in range(len(counts))]

    def stream(urls: list[str], **settings: Any) -> Any:
        samples = wds.WebDataset(urls, empty_check=False, nodesplitter=None, **settings)
        samples = samples.map_dict(json=json.loads)
        return samples.select(lambda sample: keep(sample["json"])) if keep else samples

    def read_shard(number: int) -> Any:
        return stream([urls[number]], shardshuffle=False, workersplitter=None)

    def examples(seed: int) -> Iterable[Example]:
        if request.ranks == 1:
            source = stream(random.Random(seed).sample(urls, len(urls)), shardshuffle=False)
        else:
            source = partial(shards.read_stretches, counts, seed, request.rank, request.ranks, read_shard)
        return wds.DataPipeline(
            source,
            wds.shuffle(request.shuffle_buffer),
            wds.map(lambda sample: request.transform(sample["__key__"], sample["jpg"], sample["json"])),
        )

    return request.streamed_feed(examples)


def _register_s3() -> None:
    """WebDataset has no handler of its own for s3://, but takes one."""
    from loaderbench.storage.client import connect

    client_of_process = cache(lambda pid: connect(os.environ, patient=True))

    def open_object(url: str, *_: Any, **__: Any) -> Any:
        parts = urlsplit(url)
        return client_of_process(os.getpid()).get_object(Bucket=parts.netloc, Key=parts.path[1:])["Body"]

    gopen_schemes["s3"] = open_object
