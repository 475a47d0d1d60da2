"""Squirrel: MessagePack shards, streamed through a shuffle buffer."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from squirrel.driver import MessagepackDriver
from squirrel.iterstream import IterableSource
from squirrel.iterstream.torch_composables import SplitByWorker

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["squirrel-core"],
    "s3_packages": ["s3fs"],
    "api": "squirrel.driver.MessagepackDriver.get_iter in a torch DataLoader",
    "notes": ["shuffles shards, then through a buffer", "its shards are gzipped, so it also decompresses"],
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs; from S3, fetches several shards at once"
    ),
    "seeded": True,
}

PREFETCH_SHARDS = 10  # get_iter's default
PREFETCH_BYTES = 256_000_000  # per worker, as they wait in memory


def write(dataset: Dataset, store: Path, options: Options) -> None:
    sink = MessagepackDriver(str(store)).store

    def write_shard(number: int, samples: sharding.Samples) -> None:
        shard = [{"id": entry.id, "jpeg": jpeg, "target": entry.target} for entry, jpeg in samples]
        sink.set(shard, key=f"{number:06d}")

    sharding.write_shards(dataset, store, options, write_shard)


def has_full_batches(options: Options, streams: bool) -> bool:
    """Returns False, as each worker ends its shards on a short batch."""
    return False


def read(request: Request) -> Feed:
    # Keys come from the index: listing S3 here would leave forked workers with a dead connection.
    counts = request.shard_counts()
    keys = [f"{number:06d}" for number in range(len(counts))]
    options = request.s3.s3fs_options() if request.remote else {}
    driver = MessagepackDriver(request.store, storage_options=options)
    at_once = _shards_at_once(request, counts) if request.remote and request.tuned else 0

    def wanted(sample: Any) -> bool:
        return not request.filter or request.filter(sample["target"])

    def read_shard(key: str) -> Iterable[Any]:
        return filter(wanted, driver.get(key))

    def read_stretch(stretch: sharding.Stretch) -> Iterable[Any]:
        return islice(read_shard(keys[stretch.shard]), stretch.start, stretch.stop)

    def stream(parts: Any, read_part: Callable[[Any], Iterable[Any]]) -> Any:
        if at_once:  # they are yielded in the order in which they were asked for
            return parts.async_map(lambda part: list(read_part(part)), at_once, max_workers=at_once).flatten()
        return parts.map(read_part).flatten()

    def examples(seed: int) -> Iterable[Example]:
        # Every worker must split up the same order, or shards are repeated and dropped.
        order = [keys[number] for number in sharding.shard_order(len(keys), seed, request.workers)]
        if request.ranks > 1:
            stretches = sharding.own_stretches(counts, seed, request.rank, request.ranks)
            source = stream(IterableSource(stretches), read_stretch)
        elif at_once:
            source = stream(IterableSource(order).compose(SplitByWorker), read_shard)
        else:
            source = driver.get_iter(keys_iterable=order, key_hooks=[SplitByWorker]).filter(wanted)
        samples = source.shuffle(request.shuffle_buffer, seed=seed)
        return samples.map(lambda sample: request.transform(sample["id"], sample["jpeg"], sample["target"]))

    fetched = max(at_once, 1) * max(counts) if request.remote else 0  # s3fs reads 50 MB at a time
    return request.streamed_feed(examples, sharding.steps_per_epoch(request, counts), fetched)


def _shards_at_once(request: Request, counts: list[int]) -> int:
    """Returns how many shards a worker downloads side by side.

    get_iter's own prefetching only makes each shard's generator, and nothing is read until that shard's turn.
    """
    fitting = sharding.samples_in(request.dataset, PREFETCH_BYTES) // max(*counts, 1)
    return min(max(fitting, 2), PREFETCH_SHARDS)
