"""From examples to normalised batches on the device."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.media.image.steps import Normalise
from loaderkit.media.image.transform import Example


class Batch(NamedTuple):
    ids: torch.Tensor
    images: torch.Tensor  # N×C×H×W, as the transform gives them; or clips, N×C×T×H×W
    labels: Any  # int64: one tensor of N, or for detection a list of N tensors
    boxes: Any = None  # for detection, a list of N float32 tensors of x0, y0, x1, y1 in output pixels

    @property
    def inputs(self) -> torch.Tensor:
        return self.images

    @property
    def units(self) -> int:
        return len(self.images)

    def for_training(self) -> tuple[Any, ...]:
        if self.boxes is None:
            return self.images, self.labels
        return self.images, [
            {"labels": own, "boxes": boxes} for own, boxes in zip(self.labels, self.boxes, strict=True)
        ]

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.ids, *(moved(part, device) for part in self[1:]))


def moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    return value if value is None or isinstance(value, str) else value.to(device, non_blocking=True)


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


class Buffers:
    """Memory for batches of one shape, used again once nothing refers to it. Fresh pages cost more than decoding."""

    def __init__(self) -> None:
        self.free: list[np.ndarray] = []

    def take(self, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        try:
            memory = self.free.pop()
        except IndexError:
            memory = np.empty(shape, dtype)
        weakref.finalize(lent := memory.view(), self.free.append, memory)
        return lent


class Normaliser:
    """From N×H×W×3 uint8 to normalised N×3×H×W float32 on the device, channels-last in memory."""

    def __init__(self, normalise: Normalise, width: int, batch_size: int, device: torch.device) -> None:
        self.scale, self.shift = (row.to(device) for row in scale_and_shift(normalise, width))
        self.batch_size, self.device, self.buffers = batch_size, device, Buffers()

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if images.dtype == torch.float32:  # a BatchFiller has done it
            return images
        if self.device.type != "cpu":
            rows = images.to(self.device, non_blocking=True).flatten(2)
            return torch.addcmul(self.shift, rows, self.scale).view(images.shape).permute(0, 3, 1, 2)
        normalised = torch.from_numpy(self.buffers.take((self.batch_size, *images.shape[1:])))[: len(images)]
        at_once = max(200_000 // images[0].numel(), 1)  # as many as stay in a core's cache
        with threads_kept(meanwhile=1):  # more would only take turns with the workers
            for source, rows in zip(
                images.flatten(2).split(at_once), normalised.flatten(2).split(at_once), strict=True
            ):
                torch.addcmul(self.shift, rows.copy_(source), self.scale, out=rows)
        return normalised.permute(0, 3, 1, 2)


class BatchFiller(Buffers):
    """For threads: puts each image into its batch, and normalises it, while it is still in the core's cache.

    For a GPU it only stacks them in pinned memory, and the Normaliser finishes them there.
    """

    def __init__(self, normalise: Normalise | None, width: int, batch_size: int, device: torch.device) -> None:
        super().__init__()
        self.batch_size, self.on_cpu = batch_size, device.type == "cpu"
        self.factors = scale_and_shift(normalise, width) if normalise and self.on_cpu else None

    def __call__(self, examples: Iterable[Example]) -> tuple[torch.Tensor, list[Example]]:
        use_one_thread()
        images: Any = None
        rest: list[Example] = []
        for example in examples:
            image = example.pop("image")
            images = self._empty(image) if images is None else images
            if image.shape != images.shape[1:]:
                raise ValueError(f"one batch has images of the shapes {tuple(images.shape[1:])} and {image.shape}")
            rows = images[len(rest)].copy_(torch.from_numpy(image))
            if self.factors:
                torch.addcmul(self.factors[1], rows.flatten(1), self.factors[0], out=rows.flatten(1))
            rest.append(example)
        return images[: len(rest)].permute(0, 3, 1, 2) if self.factors else images[: len(rest)], rest

    def _empty(self, like: np.ndarray) -> torch.Tensor:
        shape = (self.batch_size, *like.shape)
        if self.on_cpu:
            return torch.from_numpy(self.take(shape, np.float32 if self.factors else like.dtype))
        return torch.empty(shape, dtype=torch.from_numpy(like).dtype, pin_memory=True)


def scale_and_shift(normalise: Normalise, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A whole row wide, as a last dimension of 3 defeats vector instructions."""
    mean, std = torch.tensor(normalise.mean), torch.tensor(normalise.std)
    return (1 / (255 * std)).repeat(width), (-mean / std).repeat(width)


def use_one_thread() -> None:
    """In a worker thread, as DataLoader does in its processes. The training thread keeps its own number."""
    if torch.get_num_threads() > 1 and threading.current_thread() is not threading.main_thread():
        torch.set_num_threads(1)


@contextmanager
def threads_kept(meanwhile: int = 0) -> Iterator[None]:
    """Gives torch its number of threads back, whoever changes it."""
    before = torch.get_num_threads()
    if meanwhile and meanwhile != before:
        torch.set_num_threads(meanwhile)
    try:
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)
