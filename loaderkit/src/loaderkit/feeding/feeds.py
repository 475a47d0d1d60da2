"""The usual ways from a library's dataset to its epochs."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from loaderkit.dataset.sharding import SPLIT_NOTE
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Epoch, Feed, Request
from loaderkit.media.image.transform import Example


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


class Reading(NamedTuple):
    next_epoch: Callable[[], Iterable[Batch]]
    state_dict: Callable[[], Any]


class InSequence:
    """The epochs of a library that reads on into the next. It starts anew after a jump, or one that was cut short.

    `start` gets the epoch to start with. To resume, it gets the one that it had then, and its state.
    """

    def __init__(self, start: Callable[[int, Any], Reading]) -> None:
        self._start, self._reading = start, start(0, None)
        self._first = self._expected = 0
        self._loaded: dict[str, Any] | None = None

    def __call__(self, number: int) -> Iterator[Batch]:
        if self._loaded or number != self._expected:
            loaded, self._loaded = self._loaded or {"first": number, "state": None}, None
            self._first, self._reading = loaded["first"], self._start(loaded["first"], loaded["state"])
        self._expected = -1
        yield from self._reading.next_epoch()
        self._expected = number + 1

    def resumable(self, feed: Feed) -> Feed:
        def state_dict() -> dict[str, Any]:
            return {"first": self._first, "state": self._reading.state_dict()}

        return replace(feed, state_dict=state_dict, load_state_dict=partial(setattr, self, "_loaded"))
