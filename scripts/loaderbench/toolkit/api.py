"""What an adapter is given, and what it gives back."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from loaderkit.dataset import sharding
from loaderkit.feeding import feeds
from loaderkit.feeding import request as portable
from loaderkit.feeding.batches import Batch, batch_of, collate, detection_batch
from loaderkit.feeding.request import SHUFFLE_BUFFER, ClassFilter, Epoch, Feed
from loaderkit.media.image.presets.paper import Paper
from loaderkit.media.image.transform import Example, Transform, prepare

__all__ = [
    "SHUFFLE_BUFFER",
    "Batch",
    "ClassFilter",
    "Epoch",
    "Feed",
    "Request",
    "batch_of",
    "collate",
    "detection_batch",
]


@dataclass
class Request(portable.Request):
    """One rank's part of a cell. loaderkit/feeding/request.py has its other fields and methods."""

    filter_method: str = ""
    filter_setup_s: float | None = None
    wrap: Callable[[Transform], Transform] | None = field(default=None, kw_only=True)  # how the audit seeds it

    @cached_property
    def transform(self) -> Transform:
        given = Paper(self.dataset, self.augment) if self.given is None else self.given
        if not self.augment and self.given is not None:
            from loaderkit.media.image.validation import without_augmentation

            given = without_augmentation(given, self.dataset)
        transform = prepare(given, self.dataset, self.tuned, self.options)
        return self.wrap(transform) if self.wrap else transform

    @contextmanager
    def filtering(self, method: str) -> Iterator[None]:
        """Name the way in which the filter is applied, and time its set-up."""
        started = time.perf_counter()
        yield
        self.filter_method, self.filter_setup_s = method, time.perf_counter() - started

    def shard_counts(self) -> list[int]:
        return sharding.shard_counts(self)

    def shuffled_feed(self, dataset: Any, **settings: Any) -> Feed:
        return feeds.shuffled_feed(self, dataset, **settings)

    def sharded_feed(self, epoch: Epoch) -> Feed:
        return feeds.sharded_feed(self, epoch)

    def streamed_feed(self, examples: Callable[[int], Iterable[Example]]) -> Feed:
        return feeds.streamed_feed(self, examples)
