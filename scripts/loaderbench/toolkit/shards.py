"""Sharded formats: how big a shard is, and how ranks share shards without loss."""

from collections.abc import Iterator
from pathlib import Path

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import Dataset, Entry, Options
from loaderkit.dataset.sharding import INDEX, SPLIT_NOTE, Stretch, count_matches, read_stretches, stretches

__all__ = [
    "INDEX",
    "SPLIT_NOTE",
    "Stretch",
    "count_matches",
    "read_stretches",
    "shard_size",
    "split_into_shards",
    "stretches",
]


def shard_size(dataset: Dataset, options: Options) -> int:
    """The samples in each shard of `split_into_shards`."""
    return sharding.shard_size(dataset, {"shuffle_store": False} | options)


def split_into_shards(dataset: Dataset, store: Path, options: Options) -> Iterator[Iterator[tuple[Entry, bytes]]]:
    """Yield each shard's samples, in the dataset's order unless `shuffle_store` is set. Then write their index."""
    return sharding.split_into_shards(dataset, store, {"shuffle_store": False} | options)
