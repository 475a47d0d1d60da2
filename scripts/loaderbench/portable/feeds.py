"""The usual ways from a library's dataset to its epochs."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from loaderbench.portable.batches import Batch
from loaderbench.portable.request import Epoch, Feed, Request
from loaderbench.portable.sharding import SPLIT_NOTE
from loaderbench.portable.transform import Example


def shuffled_feed(request: Request, dataset: Any, **settings: Any) -> Feed:
    """A map-style dataset of examples in a DataLoader, shuffled and split over ranks by its sampler."""
    sampler = DistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
    settings = {"persistent_workers": request.persistent} | settings
    loader = DataLoader(dataset, sampler=sampler, **request.loader_settings(), **settings)

    def epoch(number: int) -> Iterable[Batch]:
        sampler.set_epoch(number)
        return loader

    return Feed(request.finish(epoch), request.read_ahead, steps=len(loader))


def sharded_feed(request: Request, epoch: Epoch, steps: int | None = None, fetched: int = 0) -> Feed:
    """For shards that each worker streams through its own buffer, reading faster while that fills.

    `fetched` is how many samples a worker may have downloaded that are not yet in that buffer.
    """
    buffered = max(request.workers, 1) * (request.shuffle_buffer + fetched)
    return Feed(request.finish(epoch), request.read_ahead + buffered, [SPLIT_NOTE] * (request.ranks > 1), steps)


def streamed_feed(
    request: Request, examples: Callable[[int], Iterable[Example]], steps: int | None = None, fetched: int = 0
) -> Feed:
    """A sharded feed through a DataLoader. In each epoch, each worker calls `examples` with that epoch's seed."""
    seed = torch.zeros((), dtype=torch.int64).share_memory_()  # where persistent workers see it change

    class Stream(IterableDataset):
        def __iter__(self) -> Iterator[Example]:
            return iter(examples(int(seed)))

    loader = DataLoader(Stream(), persistent_workers=request.persistent, **request.loader_settings())

    def epoch(number: int) -> Iterable[Batch]:
        seed.fill_(request.seed + number)
        return loader

    return sharded_feed(request, epoch, steps, fetched)


def with_local_copy(request: Request, feed: Feed, fetched: int) -> Feed:
    """For a library that downloads from S3 to the disk, up to `fetched` samples ahead on each rank."""
    if not request.remote:
        return feed
    fetched = min(fetched, math.ceil(request.dataset.count / request.ranks))
    note = "keeps what it fetches on the local disk, so later epochs read that copy and not the link"
    return replace(feed, read_ahead=feed.read_ahead + fetched, notes=[note, *feed.notes])


def in_sequence(start: Callable[[int], Callable[[], Iterable[Batch]]]) -> Epoch:
    """For a library that reads on into the next epoch. It starts anew after a jump, or an epoch that was cut short."""
    next_epoch, expected = start(0), 0

    def epoch(number: int) -> Iterator[Batch]:
        nonlocal next_epoch, expected
        if number != expected:
            next_epoch = start(number)
        expected = -1
        yield from next_epoch()
        expected = number + 1

    return epoch
