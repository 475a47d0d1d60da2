"""Padded batches of waveforms: as they come, or of like durations."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.dataset.manifest import Options
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Ragged, Regrouping, Sequences

POOL = 32  # batches whose recordings are sorted together
JITTER = 0.02  # of a duration when sorting, so that the same recordings don't meet in every epoch


class Recording(NamedTuple):
    id: int
    waveform: np.ndarray
    label: int | str


def recordings_of(batch: Ragged) -> list[Recording]:
    return list(map(Recording, batch.ids, batch.parts(), batch.labels))


def padded(recordings: list[Recording]) -> Sequences:
    ids, waveforms, labels = zip(*recordings, strict=True)
    lengths = list(map(len, waveforms))
    rows = np.empty((len(lengths), max(lengths)), np.float32)
    for row, waveform in zip(rows, waveforms, strict=True):
        row[: len(waveform)], row[len(waveform) :] = waveform, 0
    return Sequences(torch.tensor(ids), torch.from_numpy(rows), as_labels(labels), torch.tensor(lengths))


def as_labels(labels: Any) -> Any:
    return list(labels) if isinstance(labels[0], str) else torch.tensor(labels)


def by_duration(lengths: list[int], count: int, generator: np.random.Generator) -> list[np.ndarray]:
    """The places of `count` batches, in random order. The largest, with its padding, is as small as it can be."""
    order = np.argsort(-np.multiply(lengths, generator.uniform(1 - JITTER, 1 + JITTER, len(lengths))))
    longest = np.maximum.accumulate(np.take(lengths, order)[::-1])[::-1].tolist()  # from each place on

    def ends(room: int) -> list[int]:
        found = [0]
        while found[-1] < len(order) and len(found) <= count:  # each later batch must get at least one
            found.append(min(found[-1] + max(room // longest[found[-1]], 1), len(order) - count + len(found)))
        return found[1:]

    low, high = 0, longest[0] * len(order)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if ends(middle)[-1] == len(order) else (middle + 1, high)
    batches = np.split(order, ends(high)[:-1])
    return [generator.permutation(batches[place]) for place in generator.permutation(count)]


class Padding(Regrouping):
    def regrouped(self, feed: Feed, request: Request) -> Feed:
        if feed.by_duration:
            return feed
        if not (request.tuned and request.augment):
            epoch: Any = feed.epoch
            return replace(feed, epoch=lambda number: (padded(recordings_of(batch)) for batch in epoch(number)))
        pools = Pools(feed, request)
        held = min(pools.size * request.batch_size, math.ceil(request.dataset.count / request.ranks))
        pooled = replace(feed, epoch=pools.epoch, read_ahead=feed.read_ahead + held, by_duration=True)
        if feed.state_dict:
            pooled.state_dict, pooled.load_state_dict = pools.state_dict, pools.load_state_dict
        return pooled


class Pools:
    """A pool gives as many batches as went into it, so ranks stay in step. The next one fills while it empties.

    Its state is the library's from before the pool that is emptying, which is read again on resuming.
    """

    def __init__(self, library: Feed, request: Request) -> None:
        self.library, self.request, self.size = library, request, request.options.get("pool", POOL)
        self.state: Options = {}
        self.loaded: Options | None = None

    def state_dict(self) -> Options:
        return dict(self.state)

    def load_state_dict(self, state: Options) -> None:
        assert self.library.load_state_dict
        self.loaded = state
        if state["library"] is not None:
            self.library.load_state_dict(deepcopy(state["library"]))

    def epoch(self, number: int) -> Iterator[Sequences]:
        start, self.loaded = self.loaded or {"library": None, "pool": 0, "done": 0}, None
        library, pool_number, skipped = start["library"], start["pool"], start["done"]
        batches: Iterator[Any] = iter(self.library.epoch(number))
        pool = list(islice(batches, self.size))
        while pool:
            may_go_on = self.library.state_dict and len(pool) == self.size
            after = deepcopy(self.library.state_dict()) if may_go_on and self.library.state_dict else None
            recordings, following = [each for batch in pool for each in recordings_of(batch)], list[Ragged]()
            generator = np.random.default_rng([self.request.seed, number, self.request.rank, pool_number])
            chosen = by_duration([len(each.waveform) for each in recordings], len(pool), generator)
            for done, places in enumerate(chosen, start=1):
                following += islice(batches, 1)
                if done > skipped:
                    self.state = {"library": library, "pool": pool_number, "done": done}
                    yield padded([recordings[place] for place in places])
            pool, library, pool_number, skipped = following, after, pool_number + 1, 0
