"""A mistake: WebDataset draws shards with replacement, as recipes for several GPUs often have it."""

import json
from collections.abc import Iterable

import webdataset as wds

from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.transforms import Example
from loaderkit.libraries.webdataset import write  # noqa: F401

ABOUT = {"packages": ["webdataset"]}


def read(request: Request) -> Feed:
    urls = [f"{request.store}/{number:06d}.tar" for number in range(len(request.shard_counts()))]

    def examples(seed: int) -> Iterable[Example]:
        samples = wds.WebDataset(urls, resampled=True, shardshuffle=False, seed=seed).shuffle(request.shuffle_buffer)
        samples = samples.map(lambda row: request.transform(row["__key__"], row["jpg"], json.loads(row["json"])))
        return samples.with_epoch(request.dataset.count // max(request.workers, 1))

    return request.streamed_feed(examples)
