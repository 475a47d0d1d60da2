"""From examples to the columns of Ray's blocks, and from a dataset of those to a rank's batches."""

import json
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray.data
import torch
from ray.data.collate_fn import NumpyBatchCollateFn
from ray.exceptions import RayTaskError

from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch, Buffers
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.batching import detection_batch

# In `iter_torch_batches`, with its default prefetching: one batch is fetched, one is collated, and each has a queue.
BATCHES_IN_ITERATOR = 6
FLOAT32_BYTES = 4
RETRIES = 2  # when an epoch is left early, Ray kills its busy workers, and a later task may still be sent to one


def target_columns(example: Example) -> dict[str, Any]:
    """Returns all but the image. Boxes go as text, as Arrow can't tell the type of an empty list."""
    if "label" in example:
        return {"id": int(example["id"]), "label": int(example["label"])}
    target = [np.asarray(example["labels"]).tolist(), np.asarray(example["boxes"]).tolist()]
    return {"id": int(example["id"]), "target": json.dumps(target)}


def sample_bytes(request: Request) -> int:
    """Returns the size of one image in a block."""
    values = math.prod(request.transform.shape)
    return values if request.transform.deferred else values * FLOAT32_BYTES


def configure(dataset: ray.data.Dataset) -> ray.data.DataContext:
    """Sets what both recipes need in this dataset's own context, and returns that. The script's is left alone."""
    context = dataset.context
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = True  # or a seed would not fix the order
    context.raise_original_map_exception = True
    context.max_errored_blocks = 0  # the script's own setting could have samples dropped
    context.execution_no_progress_timeout_s = -1  # a script may pause for as long as it likes
    return context


@contextmanager
def few_retries() -> Iterator[dict[str, int]]:
    """Gives the arguments with which a task that keeps crashing is an error. Ray would run it again for ever.

    Ray calls such arguments deprecated, but has no other way to say this.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="`ray_remote_args` is deprecated")
        yield {"max_retries": RETRIES}


def feed_of(
    request: Request, dataset_for: Callable[[int], Any], samples: int, in_blocks: int, notes: list[str]
) -> Feed:
    """Returns the feed of each epoch's dataset, which has `samples` rows, and holds at most `in_blocks` ready."""
    collate = _Collate(pinned=request.device.type == "cuda")

    def epoch(number: int) -> Iterator[Batch]:
        batches = dataset_for(number).iter_torch_batches(
            batch_size=request.batch_size, collate_fn=collate, device="cpu"
        )
        try:
            for collated in batches:
                yield collated.batch
        except RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise UserError(str(error.cause)) from None
            raise

    return Feed(
        request.finish(epoch),
        read_ahead=min(in_blocks + BATCHES_IN_ITERATOR * request.batch_size, samples),
        notes=notes,
        steps=math.ceil(samples / request.batch_size),
        full_steps=samples // request.batch_size,
    )


@dataclass
class _Collated:
    """Hides a batch from Ray, which would join its lists of tensors."""

    batch: Batch


class _Collate(NumpyBatchCollateFn):  # type: ignore[misc]
    """Makes a batch on a thread of Ray's. It copies the images, as the object store's memory can't be written to."""

    def __init__(self, pinned: bool) -> None:
        self.pinned = pinned
        self.buffers = Buffers()

    def __call__(self, columns: dict[str, np.ndarray]) -> _Collated:
        ids = torch.tensor(columns["id"])
        images = self._copy(columns["image"])
        if "label" in columns:
            return _Collated(Batch(ids, images, torch.tensor(columns["label"])))
        return _Collated(detection_batch(ids, images, [json.loads(text) for text in columns["target"]]))

    def _copy(self, images: np.ndarray) -> torch.Tensor:
        if images.dtype == object:  # Ray allows that
            shapes = sorted({image.shape for image in images})
            if len(shapes) > 1:
                raise ValueError(f"one batch has images of the shapes {shapes[0]} and {shapes[1]}")
            images = np.stack(list(images))
        if self.pinned:
            dtype = torch.from_numpy(np.empty(0, images.dtype)).dtype
            copy = torch.empty(images.shape, dtype=dtype, pin_memory=True)
        else:
            copy = torch.from_numpy(self.buffers.take(images.shape, images.dtype))
        copy.numpy()[...] = images
        return copy
