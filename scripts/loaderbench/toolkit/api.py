"""What an adapter is given, and what it gives back."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from loaderbench.manifest import Dataset, Target, labels_of
from loaderbench.records import Json
from loaderbench.toolkit import shards
from loaderbench.toolkit.transforms import Example, Transform

SHUFFLE_BUFFER = 1000  # samples, for every library that shuffles through a buffer


class Batch(NamedTuple):
    ids: torch.Tensor
    images: torch.Tensor  # float32, N×3×H×W, normalised
    labels: Any  # int64: one tensor of N, or for detection a list of N tensors
    boxes: Any = None  # for detection, a list of N float32 tensors of x0, y0, x1, y1 in output pixels

    def to(self, device: torch.device) -> "Batch":
        def move(value: Any) -> Any:
            if isinstance(value, list):
                return [move(item) for item in value]
            return None if value is None else value.to(device, non_blocking=True)

        return Batch(self.ids, move(self.images), move(self.labels), move(self.boxes))


Epoch = Callable[[int], Iterable[Batch]]  # the batches of epoch 0, 1, ...


@dataclass
class Feed:
    epoch: Epoch
    read_ahead: int  # how many samples one rank may have read ahead of the consumer
    notes: list[str] = field(default_factory=list)  # where this run's work differs from other loaders'


@dataclass(frozen=True)
class ClassFilter:
    labels: frozenset[int]

    def __call__(self, target: Target) -> bool:
        return not self.labels.isdisjoint(labels_of(target))


@dataclass
class Request:
    """One rank's part of a cell."""

    dataset: Dataset
    store: str  # a folder, or s3://bucket/prefix with the credentials in the AWS_* variables
    batch_size: int
    workers: int
    rank: int
    ranks: int
    device: torch.device
    seed: int  # the same on all ranks
    augment: bool  # false only while the audit compares pixels
    filter: ClassFilter | None
    options: Json
    scratch: Path  # empty at the start, deleted at the end
    filter_method: str = ""
    filter_setup_s: float | None = None
    tuned: bool = False  # the recipe

    @property
    def remote(self) -> bool:
        return self.store.startswith("s3://")

    @property
    def shuffle_buffer(self) -> int:
        return self.options.get("shuffle_buffer", SHUFFLE_BUFFER)

    @property
    def prefetch(self) -> int:
        """Batches per worker."""
        return self.options.get("prefetch", 2)

    @property
    def persistent(self) -> bool:
        """Whether DataLoader's workers live on between epochs."""
        return self.tuned and self.workers > 0

    @property
    def shared_scratch(self) -> Path:
        """Like `scratch`, but the same on all ranks. It doesn't exist yet."""
        return self.scratch.parent / f"shared-{self.augment}"

    @property
    def read_ahead(self) -> int:
        return self.workers * self.prefetch * self.batch_size

    @cached_property
    def transform(self) -> Transform:
        """For one sample. The tuned one leaves it in uint8, and `finish` does the rest."""
        if not self.tuned:
            return Transform(self.dataset, self.augment)
        from loaderbench.toolkit.tuned import TunedTransform

        return TunedTransform(self.dataset, self.augment)

    def finish(self, epoch: Epoch) -> Epoch:
        """Normalises batches of the tuned transform's images. The default one's are ready as they are."""
        if not self.tuned:
            return epoch
        from loaderbench.toolkit.tuned import Normaliser

        normalise = Normaliser(self.dataset, self.batch_size, self.device)
        return lambda number: (batch._replace(images=normalise(batch.images)) for batch in epoch(number))

    def batch_filler(self) -> Callable[[Iterable[Example]], Batch]:
        """The tuned `collate` for threads. It takes the examples one at a time, as they are made."""
        from loaderbench.toolkit.tuned import BatchFiller

        fill = BatchFiller(self.dataset, self.batch_size, self.device)
        return lambda examples: batch_of(*fill(examples))

    def shard_counts(self) -> list[int]:
        """How many samples of each shard pass the filter, which is applied as they stream by."""
        index = self.read_file(shards.INDEX)
        if not self.filter:
            return shards.count_matches(index, None)
        with self.filtering("stream predicate"):
            return shards.count_matches(index, self.filter.labels)

    def read_file(self, name: str) -> bytes:
        """A small file of the store, such as an index."""
        if self.remote:
            from loaderbench.storage.client import read_object

            return read_object(f"{self.store}/{name}")
        return Path(self.store, name).read_bytes()

    @contextmanager
    def filtering(self, method: str) -> Iterator[None]:
        """Name the way in which the filter is applied, and time its set-up."""
        started = time.perf_counter()
        yield
        self.filter_method, self.filter_setup_s = method, time.perf_counter() - started

    def loader_settings(self) -> Json:
        """DataLoader's arguments, the same for every library that is built on it."""
        return {
            "batch_size": self.batch_size,
            "num_workers": self.workers,
            "collate_fn": collate,
            "pin_memory": self.device.type == "cuda",
            "prefetch_factor": self.prefetch if self.workers else None,
        }

    def shuffled_feed(self, dataset: Any, **settings: Any) -> Feed:
        """A map-style dataset of examples in a DataLoader, shuffled and split over ranks by its sampler."""
        sampler = torch.utils.data.DistributedSampler(dataset, self.ranks, self.rank, seed=self.seed)
        settings = {"persistent_workers": self.persistent} | settings
        loader = DataLoader(dataset, sampler=sampler, **self.loader_settings(), **settings)

        def epoch(number: int) -> Iterable[Batch]:
            sampler.set_epoch(number)
            return loader

        return Feed(self.finish(epoch), self.read_ahead)

    def sharded_feed(self, epoch: Epoch) -> Feed:
        """For shards that each worker streams through its own buffer, reading faster while that fills."""
        buffered = max(self.workers, 1) * self.shuffle_buffer
        return Feed(self.finish(epoch), self.read_ahead + buffered, [shards.SPLIT_NOTE] if self.ranks > 1 else [])

    def streamed_feed(self, examples: Callable[[int], Iterable[Example]]) -> Feed:
        """A sharded feed through a DataLoader. In each epoch, each worker calls `examples` with that epoch's seed."""
        seed = torch.zeros((), dtype=torch.int64).share_memory_()  # where persistent workers see it change

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self) -> Iterator[Example]:
                return iter(examples(int(seed)))

        loader = DataLoader(Stream(), persistent_workers=self.persistent, **self.loader_settings())

        def epoch(number: int) -> Iterable[Batch]:
            seed.fill_(self.seed + number)
            return loader

        return self.sharded_feed(epoch)


def collate(examples: list[Example]) -> Batch:
    # In a worker, default_collate stacks straight into shared memory.
    return batch_of(torch.utils.data.default_collate([example["image"] for example in examples]), examples)


def batch_of(images: torch.Tensor, examples: list[Example]) -> Batch:
    """From stacked images, and the examples that they came from."""
    ids = torch.tensor([int(example["id"]) for example in examples])
    if "label" in examples[0]:
        return Batch(ids, images, torch.tensor([int(example["label"]) for example in examples]))
    return detection_batch(ids, images, [(example["labels"], example["boxes"]) for example in examples])


def detection_batch(ids: torch.Tensor, images: torch.Tensor, targets: list[tuple[Any, Any]]) -> Batch:
    """From each image's (labels, boxes), as lists or arrays."""
    labels = [torch.from_numpy(np.array(labels, np.int64).reshape(-1)) for labels, _ in targets]
    boxes = [torch.from_numpy(np.array(boxes, np.float32).reshape(-1, 4)) for _, boxes in targets]
    return Batch(ids, images, labels, boxes)
