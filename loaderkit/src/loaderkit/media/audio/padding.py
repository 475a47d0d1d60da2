"""Padded batches of waveforms. The tuned training recipe first groups recordings of similar duration."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.dataset.source import Options
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Ragged, Regrouping, Sequences

POOL = 32  # batches whose recordings are sorted together
JITTER = 0.02  # relative noise on durations when sorting, so that batches differ between epochs


class Recording(NamedTuple):
    id: int
    waveform: np.ndarray
    label: int | str


def recordings_of(batch: Ragged) -> list[Recording]:
    return list(map(Recording, batch.ids, batch.parts(), batch.labels))


def padded(recordings: list[Recording]) -> Sequences:
    """Returns a batch in which each waveform is filled up with zeros to the length of the longest."""
    ids, waveforms, labels = zip(*recordings, strict=True)
    lengths = [len(waveform) for waveform in waveforms]
    rows = np.empty((len(lengths), max(lengths)), np.float32)
    for row, waveform in zip(rows, waveforms, strict=True):
        row[: len(waveform)] = waveform
        row[len(waveform) :] = 0
    return Sequences(torch.tensor(ids), torch.from_numpy(rows), as_labels(labels), torch.tensor(lengths))


def as_labels(labels: Any) -> Any:
    """Returns transcripts as a list, and classes as a tensor."""
    return list(labels) if isinstance(labels[0], str) else torch.tensor(labels)


def by_duration(lengths: list[int], count: int, generator: np.random.Generator) -> list[np.ndarray]:
    """Groups recordings into `count` batches, and returns each batch's places in `lengths`, in random order.

    The largest batch, with its padding, is as small as it can be.
    """
    jittered = np.multiply(lengths, generator.uniform(1 - JITTER, 1 + JITTER, len(lengths)))
    order = np.argsort(-jittered)
    # For each position in `order`, the longest length at or after it.
    longest_from = np.maximum.accumulate(np.take(lengths, order)[::-1])[::-1].tolist()

    def batch_ends(room: int) -> list[int]:
        """Returns where each batch ends, if it may hold so many values with its padding."""
        ends: list[int] = []
        start = 0
        while start < len(order) and len(ends) < count:
            fitting = max(room // longest_from[start], 1)
            later_batches = count - len(ends) - 1  # each of which must get at least one recording
            start = min(start + fitting, len(order) - later_batches)
            ends.append(start)
        return ends

    def holds_all(room: int) -> bool:
        return batch_ends(room)[-1] == len(order)

    least_room = bisect_left(range(longest_from[0] * len(order)), True, key=holds_all)
    batches = np.split(order, batch_ends(least_room)[:-1])
    return [generator.permutation(batches[place]) for place in generator.permutation(count)]


class Padding(Regrouping):
    def has_full_batches(self, request: Request, library_has_them: bool) -> bool:
        return library_has_them and not (request.tuned and request.augment)

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        if feed.by_duration:
            return feed

        def as_they_come(number: int) -> Iterator[Sequences]:
            return (padded(recordings_of(batch)) for batch in feed.epoch(number))

        if not (request.tuned and request.augment):
            return replace(feed, epoch=as_they_come)
        pools = Pools(feed, request)
        held = min(pools.size * request.batch_size, math.ceil(request.dataset.count / request.ranks))
        pooled = replace(feed, epoch=pools.epoch, read_ahead=feed.read_ahead + held, by_duration=True, full_steps=None)
        if feed.state_dict:
            pooled.state_dict = pools.state_dict
            pooled.load_state_dict = pools.load_state_dict
        return pooled


class Pools:
    """Regroups a library's batches by duration, a pool of them at a time. The next pool fills while one empties.

    A *pool* is POOL consecutive batches. It gives as many batches as went into it, so ranks stay in step. A saved state
    has the library's state from before the current pool, so that pool is read again on resuming.
    """

    def __init__(self, library: Feed, request: Request) -> None:
        self.library = library
        self.request = request
        self.size = request.options.get("pool", POOL)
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
        start = self.loaded or {"library": None, "pool": 0, "done": 0}
        self.loaded = None
        state_before = start["library"]
        pool_number = start["pool"]
        already_delivered = start["done"]
        batches: Iterator[Ragged] = iter(self.library.epoch(number))
        pool = list(islice(batches, self.size))
        while pool:
            state_after = None
            if self.library.state_dict and len(pool) == self.size:  # a smaller pool is the epoch's last
                state_after = deepcopy(self.library.state_dict())
            next_pool: list[Ragged] = []
            for done, recordings in enumerate(self._regroup(pool, number, pool_number), start=1):
                next_pool += islice(batches, 1)
                if done > already_delivered:
                    self.state = {"library": state_before, "pool": pool_number, "done": done}
                    yield padded(recordings)
            pool = next_pool
            state_before = state_after
            pool_number += 1
            already_delivered = 0

    def _regroup(self, pool: list[Ragged], epoch: int, pool_number: int) -> Iterator[list[Recording]]:
        recordings: list[Recording] = []
        for batch in pool:
            recordings += recordings_of(batch)
        lengths = [len(recording.waveform) for recording in recordings]
        generator = np.random.default_rng([self.request.seed, epoch, self.request.rank, pool_number])
        for places in by_duration(lengths, len(pool), generator):
            yield [recordings[place] for place in places]
