"""Batches of samples that differ in length: text and audio.

A library delivers `Ragged` batches. A medium's subclass of `Regrouping` turns those into `Sequences`, by packing text
into windows or by padding audio.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.feeding.batches import moved
from loaderkit.feeding.batching import Batching, Example, Read
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.to_gpu import SideStream

SHARED_FROM = 1 << 19  # bytes; a smaller batch leaves a worker faster through its pipe than through shared memory


class Ragged(NamedTuple):
    """What a library delivers: its samples' values, end to end."""

    ids: list[int]
    values: Any
    lengths: list[int]
    labels: list[Any]

    def parts(self) -> list[np.ndarray]:
        """Returns each sample's values."""
        values = np.asarray(self.values)
        return [values[start:end] for start, end in pairwise(accumulate(self.lengths, initial=0))]


class Sequences(NamedTuple):
    """What a model takes."""

    ids: torch.Tensor  # for text, the documents read for this batch; their tokens may spill into later batches
    inputs: torch.Tensor  # N×T
    labels: Any  # N×T tokens, N classes, or N transcripts
    lengths: torch.Tensor | None = None  # if the rows are padded. They stay on the CPU, as CTC and packing want them.

    @property
    def units(self) -> int:
        """The amount of work that rates count, which leaves out the padding."""
        return self.inputs.numel() if self.lengths is None else int(self.lengths.sum())

    def for_training(self) -> tuple[Any, ...]:
        if self.lengths is None:
            return self.inputs, self.labels
        return self.inputs, self.lengths, self.labels

    def to(self, device: torch.device) -> "Sequences":
        return self._replace(inputs=moved(self.inputs, device), labels=moved(self.labels, device))


def joined(examples: list[Example]) -> Ragged:
    """Returns the examples end to end. Each has "id", "values" and "label"."""
    values: Any = np.concatenate([np.asarray(example["values"]) for example in examples])
    if values.nbytes >= SHARED_FROM and torch.utils.data.get_worker_info():
        values = torch.from_numpy(values)
    return ragged(examples, values)


def ragged(examples: list[Example], values: Any) -> Ragged:
    """Returns the batch of these examples, whose values have already been laid end to end."""
    return Ragged(
        ids=[example["id"] for example in examples],
        values=values,
        lengths=[len(example["values"]) for example in examples],
        labels=[example["label"] for example in examples],
    )


class Regrouping(Batching):
    """The library's workers make the samples. The training process then forms the batches, which is only copying."""

    collate = staticmethod(joined)

    def samples_at_once(self, request: Request) -> int:
        """Returns the batch size that the library is asked for."""
        return request.batch_size

    def regrouped(self, feed: Feed, request: Request) -> Feed:
        """Returns a feed of Sequences for the library's feed of Ragged."""
        raise NotImplementedError

    def feed(self, read: Read, request: Request) -> Feed:
        for_library = replace(request, batch_size=self.samples_at_once(request), device=torch.device("cpu"))
        feed = self.regrouped(read(for_library), request)
        if request.device.type != "cuda":
            return feed
        stream = SideStream(request.device) if request.tuned else None

        def pinned(batch: Any) -> Any:
            labels = batch.labels.pin_memory() if torch.is_tensor(batch.labels) else batch.labels
            batch = batch._replace(inputs=batch.inputs.pin_memory(), labels=labels)
            return stream(lambda: batch.to(request.device)) if stream else batch

        def epoch(number: int) -> Iterator[Sequences]:
            return (pinned(batch) for batch in feed.epoch(number))

        return replace(feed, epoch=epoch)
