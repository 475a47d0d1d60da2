"""Squirrel: MessagePack shards, streamed through a shuffle buffer."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from squirrel.driver import MessagepackDriver
from squirrel.iterstream import IterableSource
from squirrel.iterstream.torch_composables import SplitByWorker

from loaderbench.portable import shards
from loaderbench.portable.dataset import Dataset, Options
from loaderbench.portable.feeds import streamed_feed
from loaderbench.portable.request import Feed, Request
from loaderbench.portable.transform import Example

ABOUT = {
    "packages": ["squirrel-core"],
    "s3_packages": ["s3fs"],
    "api": "squirrel.driver.MessagepackDriver.get_iter in a torch DataLoader",
    "notes": ["shuffles shards, then through a buffer", "its shards are gzipped, so it also decompresses"],
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
}


def write(dataset: Dataset, store: Path, options: Options) -> None:
    sink = MessagepackDriver(str(store)).store
    for number, samples in enumerate(shards.split_into_shards(dataset, store, options)):
        shard = [{"id": entry.id, "jpeg": jpeg, "target": entry.target} for entry, jpeg in samples]
        sink.set(shard, key=f"{number:06d}")


def read(request: Request) -> Feed:
    # Keys come from the index: listing S3 here would leave forked workers with a dead connection.
    keep, counts = request.filter, shards.shard_counts(request)
    keys = [f"{number:06d}" for number in range(len(counts))]
    options = {"endpoint_url": os.environ.get("AWS_ENDPOINT_URL")} if request.remote else {}
    driver = MessagepackDriver(request.store, storage_options=options)

    def stream(keys: list[str], **settings: Any) -> Any:
        samples = driver.get_iter(keys_iterable=keys, max_workers=1, **settings)
        return samples.filter(lambda sample: keep(sample["target"])) if keep else samples

    def read_shard(number: int) -> Any:
        return stream([keys[number]])

    def examples(seed: int) -> Iterable[Example]:
        if request.ranks == 1:
            # Every worker must split up the same order, or shards are repeated and dropped.
            order = shards.shard_order(len(keys), seed, request.workers)
            source = stream([keys[number] for number in order], key_hooks=[SplitByWorker])
        else:
            stretches = partial(shards.read_stretches, counts, seed, request.rank, request.ranks, read_shard)
            source = IterableSource(stretches)
        samples = source.shuffle(request.shuffle_buffer, seed=seed)
        return samples.map(lambda sample: request.transform(sample["id"], sample["jpeg"], sample["target"]))

    return streamed_feed(request, examples, shards.steps_per_epoch(request, counts))
