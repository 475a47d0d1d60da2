"""Padded batches of waveforms. The tuned training recipe first groups recordings of similar duration."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.sequences import Ragged, Regrouping, Sequences, joined, ragged
from loaderkit.feeding.slots import Plan, Slots

POOL = 32  # batches whose recordings are sorted together
JITTER = 0.02  # relative noise on durations when sorting, so that batches differ between epochs
SAMPLE_BYTES = 4  # float32
TASK_BYTES = 8_000_000  # of waveforms. Handing a task to a worker and back costs as much as decoding 0.1 MB of them.
FEWEST_TASKS = 8  # per worker and epoch; with fewer, a slower worker would be left to finish the epoch alone
SLOT_ROOM = 2  # a slot holds so many times the bytes of a mean task. A larger task goes through torch's shared memory.


@dataclass
class Recordings:
    """Some waveforms, and what goes with each."""

    ids: list[int]
    waveforms: list[np.ndarray]
    labels: list[Any]  # classes or transcripts

    @classmethod
    def of(cls, batch: Ragged) -> "Recordings":
        return cls(batch.ids, batch.parts(), batch.labels)

    @classmethod
    def of_examples(cls, examples: list[Example]) -> "Recordings":
        return cls(
            ids=[example["id"] for example in examples],
            waveforms=[example["values"] for example in examples],
            labels=[example["label"] for example in examples],
        )

    @classmethod
    def of_all(cls, batches: list["Recordings"]) -> "Recordings":
        recordings = cls([], [], [])
        for batch in batches:
            recordings.ids += batch.ids
            recordings.waveforms += batch.waveforms
            recordings.labels += batch.labels
        return recordings

    def in_batches(self, size: int) -> Iterator["Recordings"]:
        for start in range(0, len(self.ids), size):
            batch = slice(start, start + size)
            yield Recordings(self.ids[batch], self.waveforms[batch], self.labels[batch])

    def at(self, places: list[int]) -> "Recordings":
        return Recordings(
            ids=[self.ids[place] for place in places],
            waveforms=[self.waveforms[place] for place in places],
            labels=[self.labels[place] for place in places],
        )

    def padded(self) -> Sequences:
        """Returns a batch in which each waveform is filled up with zeros to the length of the longest."""
        lengths = list(map(len, self.waveforms))
        longest = max(lengths)
        zeros = np.zeros(longest - min(lengths), np.float32)
        parts: list[np.ndarray] = []
        for waveform, length in zip(self.waveforms, lengths, strict=True):
            parts += (waveform, zeros[: longest - length])
        rows = np.concatenate(parts, dtype=np.float32).reshape(len(lengths), longest)
        return Sequences(_as_tensor(self.ids), torch.from_numpy(rows), as_labels(self.labels), _as_tensor(lengths))


def as_labels(labels: Any) -> Any:
    """Returns transcripts as a list, and classes as a tensor."""
    return list(labels) if isinstance(labels[0], str) else _as_tensor(labels)


def _as_tensor(numbers: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(numbers, np.int64))  # torch.tensor takes three times as long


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


def task_size(batches: int, workers: int, most: int) -> int:
    """Returns how many of an epoch's batches go into one task: the size near `most` that shares them most evenly."""
    most = max(min(most, batches // (workers * FEWEST_TASKS)), 1)

    def batches_of_first_worker(size: int) -> int:
        """DataLoader deals the tasks out in turn, so no other worker has more."""
        rounds, rest = divmod(batches, size * workers)
        return rounds * size + min(rest, size)

    return min(range(most, most // 2, -1), key=batches_of_first_worker)


def _is_pooled(request: Request) -> bool:
    return request.tuned and request.augment


def _mean_batch_bytes(request: Request) -> float:
    return request.batch_size * request.dataset.units_per_sample * SAMPLE_BYTES


def _joined_in_a_slot(slots: Slots | None, examples: list[Example]) -> Ragged:
    filled = slots.concatenate([example["values"] for example in examples], np.float32) if slots else None
    return joined(examples) if filled is None else ragged(examples, filled)


class Padding(Regrouping):
    def batches_in_a_task(self, request: Request) -> int:
        if not (_is_pooled(request) and request.workers):
            return 1
        batches = math.ceil(request.dataset.count / (request.batch_size * request.ranks))
        return task_size(batches, request.workers, most=int(TASK_BYTES / _mean_batch_bytes(request)))

    def collate_in_workers(self, request: Request) -> Callable[[list[Example]], Ragged]:
        """Uses slots for pools. Padding copies each waveform, so no batch that a script keeps lies in a slot."""
        if not (_is_pooled(request) and request.workers):
            return joined
        in_pools = math.ceil(2 * request.options.get("pool", POOL) / request.workers)  # one empties as the next fills
        on_their_way = request.prefetch + 2  # one more is being filled, and one is being cut into batches
        task_bytes = self.batches_in_a_task(request) * _mean_batch_bytes(request)
        plan = Plan(request.workers, per_worker=in_pools + on_their_way, slot_bytes=int(SLOT_ROOM * task_bytes))
        return partial(_joined_in_a_slot, Slots.create(plan))

    def has_full_batches(self, request: Request, library_has_them: bool) -> bool:
        return library_has_them and not _is_pooled(request)

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        if feed.by_duration:
            return feed

        def as_they_come(number: int) -> Iterator[Sequences]:
            return (Recordings.of(batch).padded() for batch in feed.epoch(number))

        if not _is_pooled(request):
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
        batches = self._library_batches(number)
        pool = list(islice(batches, self.size))
        while pool:
            state_after = None
            if self.library.state_dict and len(pool) == self.size:  # a smaller pool is the epoch's last
                state_after = deepcopy(self.library.state_dict())
            next_pool: list[Recordings] = []
            for done, recordings in enumerate(self._regroup(pool, number, pool_number), start=1):
                next_pool += islice(batches, 1)
                if done > already_delivered:
                    self.state = {"library": state_before, "pool": pool_number, "done": done}
                    yield recordings.padded()
            pool = next_pool
            state_before = state_after
            pool_number += 1
            already_delivered = 0

    def _library_batches(self, epoch: int) -> Iterator[Recordings]:
        """Yields the library's batches. A library that has no state may deliver several of them as one."""
        for delivered in self.library.epoch(epoch):
            if self.library.state_dict:
                yield Recordings.of(delivered)
            else:
                yield from Recordings.of(delivered).in_batches(self.request.batch_size)

    def _regroup(self, pool: list[Recordings], epoch: int, pool_number: int) -> Iterator[Recordings]:
        recordings = Recordings.of_all(pool)
        lengths = list(map(len, recordings.waveforms))
        generator = np.random.default_rng([self.request.seed, epoch, self.request.rank, pool_number])
        for places in by_duration(lengths, len(pool), generator):
            yield recordings.at(places.tolist())
