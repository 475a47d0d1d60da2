"""Batches of samples that differ in length."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.feeding.batches import moved
from loaderkit.feeding.batching import Batching, Read
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.to_gpu import SideStream
from loaderkit.media.image.transform import Example, Transform

SHARED_FROM = 1 << 19  # bytes; less leaves a worker sooner through its pipe than through shared memory


class Ragged(NamedTuple):
    """What a library delivers: its samples' values, end to end."""

    ids: list[int]
    values: Any
    lengths: list[int]
    labels: list[Any]

    def parts(self) -> list[np.ndarray]:
        return np.split(np.asarray(self.values), np.cumsum(self.lengths[:-1], dtype=np.int64))


class Sequences(NamedTuple):
    """What a model takes."""

    ids: torch.Tensor  # of text, the documents that were read for it, which may reach into later batches
    inputs: torch.Tensor  # N×T
    labels: Any  # N×T tokens, N classes, or N transcripts
    lengths: torch.Tensor | None = None  # if the rows are padded. They stay on the CPU, as CTC and packing want them.

    @property
    def units(self) -> int:
        """Padding is no work."""
        return self.inputs.numel() if self.lengths is None else int(self.lengths.sum())

    def for_training(self) -> tuple[Any, ...]:
        return (self.inputs, self.labels) if self.lengths is None else (self.inputs, self.lengths, self.labels)

    def to(self, device: torch.device) -> "Sequences":
        return self._replace(inputs=moved(self.inputs, device), labels=moved(self.labels, device))


def joined(examples: list[Example]) -> Ragged:
    """Each has "id", "values" and "label"."""
    values = np.concatenate([np.asarray(example["values"]) for example in examples])
    return Ragged(
        [example["id"] for example in examples],
        torch.from_numpy(values) if values.nbytes >= SHARED_FROM and torch.utils.data.get_worker_info() else values,
        [len(example["values"]) for example in examples],
        [example["label"] for example in examples],
    )


class Regrouping(Batching):
    """The library's workers make the samples. The training process then forms the batches, which is only copying."""

    collate = staticmethod(joined)

    def filler(self, transform: Transform, size: int, device: torch.device) -> Callable[[Iterable[Example]], Any]:
        return lambda examples: joined(list(examples))

    def as_arrays(self, examples: list[Example]) -> Any:
        return joined(examples)

    def from_arrays(self, arrays: Any) -> Any:
        return arrays

    def samples_at_once(self, request: Request) -> int:
        """That the library is asked for."""
        return request.batch_size

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        raise NotImplementedError

    def feed(self, read: Read, request: Request) -> Feed:
        inner = replace(request, batch_size=self.samples_at_once(request), device=torch.device("cpu"))
        vars(inner)["filtering"] = request.filtering  # whoever times that asks the first
        feed = self.regrouped(read(inner), request)
        if request.device.type != "cuda":
            return feed
        stream = SideStream(request.device) if request.tuned else None

        def pinned(batch: Any) -> Any:
            labels = batch.labels.pin_memory() if torch.is_tensor(batch.labels) else batch.labels
            batch = batch._replace(inputs=batch.inputs.pin_memory(), labels=labels)
            return stream(lambda: batch) if stream else batch

        return replace(feed, epoch=lambda number: (pinned(batch) for batch in feed.epoch(number)))
