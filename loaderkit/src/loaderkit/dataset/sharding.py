"""Sharded formats: how big a shard is, and how ranks share shards without loss.

Giving each rank whole shards leaves the ranks with unequal step counts, which hangs DistributedDataParallel. So the
shards are shuffled and laid end to end, and that sequence of samples is cut into equal parts, one for each rank and
within it one for each worker. The piece of a part that lies in one shard is a *stretch*. Only a shard that a cut goes
through is read twice.
"""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from loaderkit.dataset.manifest import Dataset, Entries, Entry, labels_of
from loaderkit.dataset.source import Options
from loaderkit.parallel import in_processes

if TYPE_CHECKING:  # writing needs no torch
    from loaderkit.feeding.request import Request

INDEX = "shards.json"  # for each shard, the labels of each of its samples
SHARD_BYTES = 64_000_000
# About how many shards there are; see `shard_size`.
FEW_SHARDS = 8
SOME_SHARDS = 32
MANY_SHARDS = 256
LARGEST_SORTED_SHARD = 500  # samples; a sorted shard mixes only if it fits the shuffle buffer
SPLIT_NOTE = "ranks take equal stretches of the shards, as the library's own split leaves them uneven"

Sample = TypeVar("Sample")
Samples = Iterator[tuple[Entry, bytes]]


class Stretch(NamedTuple):
    """The samples of one shard from `start` up to `stop`. Only the samples that pass the filter are counted."""

    shard: int
    start: int
    stop: int


def shard_size(dataset: Dataset, options: Options, aim_bytes: int = SHARD_BYTES, dealt_whole: bool = True) -> int:
    """Returns the number of samples in a shard.

    A shard has at most `aim_bytes`, and is smaller where the dataset would otherwise have too few shards. A small
    dataset gets SOME_SHARDS. In a larger one, shards stop growing at LARGEST_SORTED_SHARD samples. If the store is
    shuffled they may grow further, as long as enough remain: MANY_SHARDS if the library gives each worker whole shards
    (`dealt_whole`), so that the workers get even shares, and FEW_SHARDS if it divides each shard among its workers.
    """
    if options.get("shard_size"):
        return options["shard_size"]
    size = min(math.ceil(dataset.count / SOME_SHARDS), LARGEST_SORTED_SHARD)
    if options.get("shuffle_store", True):
        most_shards = MANY_SHARDS if dealt_whole else FEW_SHARDS
        size = max(size, math.ceil(dataset.count / most_shards))
    return min(size, samples_in(dataset, aim_bytes))


def samples_in(dataset: Dataset, size_bytes: int) -> int:
    """Returns how many samples of average size fill that many bytes."""
    return math.ceil(size_bytes * dataset.count / dataset.total_bytes)


def write_shards(
    dataset: Dataset, store: Path, options: Options, write: Callable[[int, Samples], None], aim_bytes: int = SHARD_BYTES
) -> None:
    """Calls `write` with each shard's number and samples, and writes the index. A large dataset uses every core."""

    def write_one(numbered: tuple[int, Entries]) -> str:
        number, shard = numbered
        entries = list(shard)
        write(number, dataset.samples(entries))
        return _labels_in(entries)

    shards = dataset.mixed(options).in_parts(shard_size(dataset, options, aim_bytes))
    with in_processes(write_one, dataset.writers) as run:
        index = ", ".join(run(enumerate(shards)))
    (store / INDEX).write_text(f"[{index}]")


def _labels_in(shard: Iterable[Entry]) -> str:
    """Returns a shard's part of the index, as JSON."""
    return json.dumps([sorted(set(labels_of(entry.target))) for entry in shard])


def shard_counts(request: "Request") -> list[int]:
    """Returns how many samples of each shard pass the filter, which is applied as they stream by."""
    index = request.read_file(INDEX)
    if not request.filter:
        return count_matches(index, None)
    with request.filtering("stream predicate"):
        return count_matches(index, request.filter.labels)


def shard_order(count: int, seed: int, workers: int) -> list[int]:
    """Returns the shards in random order, for a single rank that deals them out to its workers in turn.

    The short last shard always goes to the first worker, so that all epochs have as many steps.
    """
    order = random.Random(seed).sample(range(count), count)
    short_place = order.index(count - 1)
    # The first worker gets the places 0, workers, 2 * workers and so on. Move the short shard back to the nearest.
    new_place = short_place - short_place % max(workers, 1)
    order[short_place], order[new_place] = order[new_place], order[short_place]
    return order


def steps_per_epoch(request: "Request", counts: list[int]) -> int | None:
    """Returns this rank's batches in an epoch. Each worker ends on a short batch.

    With a filter it returns None, as the workers' shares then depend on the order.
    """
    if request.filter:
        return None
    if request.ranks > 1:
        return steps_in_stretches(request, counts)
    workers = max(request.workers, 1)
    order = shard_order(len(counts), 0, workers)
    steps = 0
    for worker in range(workers):
        samples = sum(counts[shard] for shard in order[worker::workers])
        steps += math.ceil(samples / request.batch_size)
    return steps


def steps_in_stretches(request: "Request", counts: list[int]) -> int:
    """Returns this rank's batches in an epoch, if each of its workers reads its `stretches`."""
    workers = max(request.workers, 1)
    steps = 0
    for worker in range(workers):
        share = stretches(counts, seed=0, rank=request.rank, ranks=request.ranks, worker=worker, workers=workers)
        samples = sum(stretch.stop - stretch.start for stretch in share)
        steps += math.ceil(samples / request.batch_size)
    return steps


def count_matches(index: bytes, wanted: frozenset[int] | None) -> list[int]:
    """Returns how many samples of each shard have one of the wanted labels. With None, all samples count."""
    shards = json.loads(index)
    if wanted is None:
        return [len(shard) for shard in shards]
    return [sum(not wanted.isdisjoint(labels) for labels in shard) for shard in shards]


def stretches(counts: list[int], seed: int, rank: int, ranks: int, worker: int, workers: int) -> list[Stretch]:
    """Returns one worker's stretches. Like DistributedSampler, it pads by starting over from the first sample."""
    order = [shard for shard, count in enumerate(counts) if count]
    random.Random(seed).shuffle(order)
    per_rank = math.ceil(sum(counts) / ranks)
    start = rank * per_rank + per_rank * worker // workers
    stop = rank * per_rank + per_rank * (worker + 1) // workers
    chosen = []
    position = 0  # of the shard's first sample, among those of all shards in this order
    for shard in order * ranks:  # repeated, as the padding may go past the last shard
        low = max(start - position, 0)
        high = min(stop - position, counts[shard])
        if low < high:
            chosen.append(Stretch(shard, low, high))
        position += counts[shard]
    return chosen


def own_stretches(counts: list[int], seed: int, rank: int, ranks: int) -> list[Stretch]:
    """Returns the stretches of the DataLoader worker that calls it."""
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    if info is None:
        return stretches(counts, seed, rank, ranks, worker=0, workers=1)
    return stretches(counts, seed, rank, ranks, worker=info.id, workers=info.num_workers)


def read_stretches(
    counts: list[int], seed: int, rank: int, ranks: int, read_shard: Callable[[int], Iterable[Sample]]
) -> Iterator[Sample]:
    """Yields this DataLoader worker's samples. `read_shard` gives a shard's filtered samples, in a fixed order."""
    for stretch in own_stretches(counts, seed, rank, ranks):
        yield from islice(read_shard(stretch.shard), stretch.start, stretch.stop)
