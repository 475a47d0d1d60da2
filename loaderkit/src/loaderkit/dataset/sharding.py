"""Sharded formats: how big a shard is, and how ranks share shards without loss.

Dealing whole shards out to ranks gives them unequal step counts, which hangs DistributedDataParallel.
Here each rank takes an equal stretch of the shuffled shards' samples. Only a shard at the edge of a
stretch is read by two ranks.
"""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from loaderkit.dataset.manifest import Dataset, Entries, Entry, Options, labels_of
from loaderkit.parallel import in_processes

if TYPE_CHECKING:  # writing needs no torch
    from loaderkit.feeding.request import Request

INDEX = "shards.json"
SHARD_BYTES = 64_000_000
SPLIT_NOTE = "ranks take equal stretches of the shards, as the library's own split leaves them uneven"

Sample = TypeVar("Sample")
Samples = Iterator[tuple[Entry, bytes]]


class Stretch(NamedTuple):
    """Samples start to stop of one shard, counting only those that pass the filter."""

    shard: int
    start: int
    stop: int


def shard_size(dataset: Dataset, options: Options, aim_bytes: int = SHARD_BYTES, dealt_whole: bool = True) -> int:
    """Samples per shard: as near to the bytes that the library aims at as leaves enough shards.

    If they are `dealt_whole` to workers, there are about 32, and about 256 once they outgrow the shuffle buffer,
    so that many workers get even shares. A library that divides a shard among its workers needs only a few to shuffle.
    """
    if options.get("shard_size"):
        return options["shard_size"]
    size = min(math.ceil(dataset.count / 32), 500)  # a sorted shard mixes only if it fits the shuffle buffer
    if options.get("shuffle_store", True):
        size = max(size, math.ceil(dataset.count / (256 if dealt_whole else 8)))
    return min(size, samples_in(dataset, aim_bytes))


def samples_in(dataset: Dataset, size_bytes: int) -> int:
    """Of average size."""
    return math.ceil(size_bytes * dataset.count / dataset.total_bytes)


def split_into_shards(
    dataset: Dataset, store: Path, options: Options, aim_bytes: int = SHARD_BYTES
) -> Iterator[Samples]:
    """Yield each shard's samples, then write the index of which labels each holds."""
    shards = list(dataset.mixed(options).in_parts(shard_size(dataset, options, aim_bytes)))
    for shard in shards:
        yield dataset.samples(shard)
    _write_index(store, map(_labels_in, shards))


def write_shards(
    dataset: Dataset, store: Path, options: Options, write: Callable[[int, Samples], None], aim_bytes: int = SHARD_BYTES
) -> None:
    """The same, for a function that writes one shard. A large dataset's are written on every core."""

    def write_one(numbered: tuple[int, Entries]) -> str:
        number, shard = numbered[0], list(numbered[1])
        write(number, dataset.samples(shard))
        return _labels_in(shard)

    with in_processes(write_one, dataset.writers) as run:
        _write_index(store, run(enumerate(dataset.mixed(options).in_parts(shard_size(dataset, options, aim_bytes)))))


def _labels_in(shard: Iterable[Entry]) -> str:
    return json.dumps([sorted(set(labels_of(entry.target))) for entry in shard])


def _write_index(store: Path, shards: Iterable[str]) -> None:
    (store / INDEX).write_text(f"[{', '.join(shards)}]")


def shard_counts(request: "Request") -> list[int]:
    """How many samples of each shard pass the filter, which is applied as they stream by."""
    index = request.read_file(INDEX)
    if not request.filter:
        return count_matches(index, None)
    with request.filtering("stream predicate"):
        return count_matches(index, request.filter.labels)


def shard_order(count: int, seed: int, workers: int) -> list[int]:
    """For one rank whose workers take turns. The short last shard goes to the first, so epochs have equal steps."""
    order = random.Random(seed).sample(range(count), count)
    last = order.index(count - 1)
    first_workers = last - last % max(workers, 1)
    order[last], order[first_workers] = order[first_workers], order[last]
    return order


def steps_per_epoch(request: "Request", counts: list[int]) -> int | None:
    """Each worker ends on a short batch. With a filter, how many they get depends on the order."""
    if request.filter or request.ranks > 1:
        return None if request.filter else steps_in_stretches(request, counts)
    workers = max(request.workers, 1)
    order = shard_order(len(counts), 0, workers)
    shares = [sum(counts[shard] for shard in order[worker::workers]) for worker in range(workers)]
    return sum(math.ceil(share / request.batch_size) for share in shares)


def steps_in_stretches(request: "Request", counts: list[int]) -> int:
    workers = max(request.workers, 1)
    lists = [stretches(counts, 0, request.rank, request.ranks, worker, workers) for worker in range(workers)]
    return sum(math.ceil(sum(each.stop - each.start for each in own) / request.batch_size) for own in lists)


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


def own_stretches(counts: list[int], seed: int, rank: int, ranks: int) -> list[Stretch]:
    """This DataLoader worker's."""
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    worker, workers = (info.id, info.num_workers) if info else (0, 1)
    return stretches(counts, seed, rank, ranks, worker, workers)


def read_stretches(
    counts: list[int], seed: int, rank: int, ranks: int, read_shard: Callable[[int], Iterable[Sample]]
) -> Iterator[Sample]:
    """This DataLoader worker's samples. `read_shard` gives a shard's filtered samples, in a fixed order."""
    for stretch in own_stretches(counts, seed, rank, ranks):
        yield from islice(read_shard(stretch.shard), stretch.start, stretch.stop)
