"""A batch of images or clips, and memory that batches share."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch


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
        """The amount of work that rates count."""
        return len(self.images)

    def for_training(self) -> tuple[Any, ...]:
        """Returns the images and their labels, or for detection the targets that torchvision's detectors take."""
        if self.boxes is None:
            return self.images, self.labels
        targets = [{"labels": labels, "boxes": boxes} for labels, boxes in zip(self.labels, self.boxes, strict=True)]
        return self.images, targets

    def to(self, device: torch.device) -> "Batch":
        """Returns the batch on that device. The ids stay on the CPU."""
        return Batch(self.ids, moved(self.images, device), moved(self.labels, device), moved(self.boxes, device))


def moved(value: Any, device: torch.device) -> Any:
    """Returns a tensor, or a list of tensors, on that device. None and texts stay as they are."""
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if value is None or isinstance(value, str):
        return value
    return value.to(device, non_blocking=True)


# In a worker of loaderkit's DataLoader, this gives a tensor that the training process gets without a copy, if it can.
shared_memory: Callable[[tuple[int, ...], torch.dtype], torch.Tensor | None] | None = None


class Buffers:
    """A pool of arrays, each reused once nothing refers to it. New pages cost more than decoding."""

    def __init__(self) -> None:
        self.free: list[np.ndarray] = []

    def take(self, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        """Returns an array to make a tensor of. NumPy's own views of it would not keep it from being reused."""
        try:
            memory = self.free.pop()
        except IndexError:
            memory = np.empty(shape, dtype)
        if memory.shape != shape or memory.dtype != dtype:
            memory = np.empty(shape, dtype)
        lent = memory.view()
        weakref.finalize(lent, _give_back, weakref.ref(self), memory)
        return lent

    def tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Returns an empty tensor for a batch, of float32 or uint8."""
        if shared_memory is None:
            return torch.from_numpy(self.take(shape, np.float32 if dtype is torch.float32 else np.uint8))
        shared = shared_memory(shape, dtype)
        return torch.empty(shape, dtype=dtype) if shared is None else shared


def _give_back(pool: "weakref.ref[Buffers]", memory: np.ndarray) -> None:
    """Returns an array to its pool. The reference is weak, so that a batch that is held keeps no free arrays alive."""
    buffers = pool()
    if buffers is not None:
        buffers.free.append(memory)
