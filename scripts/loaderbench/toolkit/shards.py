"""Sharded formats: how big a shard is, and how ranks share shards without loss.

Dealing whole shards out to ranks gives them unequal step counts, which hangs DistributedDataParallel.
Here each rank takes an equal stretch of the shuffled shards' samples. Only a shard at the edge of a
stretch is read by two ranks.
"""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from loaderbench.manifest import Dataset, Entry, labels_of
from loaderbench.records import Json

INDEX = "shards.json"
SPLIT_NOTE = "ranks take equal stretches of the shards, as the library's own split leaves them uneven"

Sample = TypeVar("Sample")


class Stretch(NamedTuple):
    """Samples start to stop of one shard, counting only those that pass the filter."""

    shard: int
    start: int
    stop: int


def shard_size(dataset: Dataset, options: Json) -> int:
    """At least 32 shards, so that every worker has some, and few enough samples to fit the shuffle buffer."""
    return options.get("shard_size") or min(math.ceil(dataset.count / 32), 500)


def split_into_shards(dataset: Dataset, store: Path, options: Json) -> Iterator[Iterator[tuple[Entry, bytes]]]:
    """Yield each shard's samples, then write the index of which labels each holds."""
    index: list[list[list[int]]] = []

    def noted(samples: Iterable[tuple[Entry, bytes]]) -> Iterator[tuple[Entry, bytes]]:
        for entry, jpeg in samples:
            index[-1].append(sorted(set(labels_of(entry.target))))
            yield entry, jpeg

    samples = dataset.samples()
    for first in samples:
        index.append([])
        yield noted(chain([first], islice(samples, shard_size(dataset, options) - 1)))
    (store / INDEX).write_text(json.dumps(index))


def count_matches(index: bytes, wanted: frozenset[int] | None) -> list[int]:
    """How many samples of each shard pass the filter."""
    return [sum(wanted is None or not wanted.isdisjoint(labels) for labels in shard) for shard in json.loads(index)]


def stretches(counts: list[int], seed: int, rank: int, ranks: int, worker: int, workers: int) -> list[Stretch]:
    """One worker's reading list. Like DistributedSampler, it pads by starting over from the first sample."""
    order = [shard for shard, count in enumerate(counts) if count]
    random.Random(seed).shuffle(order)
    per_rank = math.ceil(sum(counts) / ranks)
    start = rank * per_rank + per_rank * worker // workers
    stop = rank * per_rank + per_rank * (worker + 1) // workers
    chosen, position = [], 0
    for shard in order * ranks:
        low, high = max(start - position, 0), min(stop - position, counts[shard])
        if low < high:
            chosen.append(Stretch(shard, low, high))
        position += counts[shard]
    return chosen


def read_stretches(
    counts: list[int], seed: int, rank: int, ranks: int, read_shard: Callable[[int], Iterable[Sample]]
) -> Iterator[Sample]:
    """This DataLoader worker's samples. `read_shard` gives a shard's filtered samples, in a fixed order."""
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    worker, workers = (info.id, info.num_workers) if info else (0, 1)
    for stretch in stretches(counts, seed, rank, ranks, worker, workers):
        yield from islice(read_shard(stretch.shard), stretch.start, stretch.stop)
