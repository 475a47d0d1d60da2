"""The tuned recipes' transforms: the paper's, but in uint8 until the batch is on its device."""

import random
import warnings
import weakref
from collections.abc import Iterable

import numpy as np
import torch
from torch.nn.functional import interpolate
from torchvision.io import decode_image

from loaderbench.manifest import Dataset, Target
from loaderbench.toolkit.transforms import Example, Transform, cutout_side

# The decoder only reads its input.
warnings.filterwarnings("ignore", "The given (buffer|NumPy array) is not writable")


def decode(encoded: bytes) -> torch.Tensor:
    """H×W×3 pixels. It lets other threads run meanwhile."""
    return decode_image(torch.frombuffer(encoded, dtype=torch.uint8)).permute(1, 2, 0)


class TunedTransform(Transform):
    """Gives H×W×3 uint8 images, for a Normaliser to finish."""

    def __call__(self, sample_id: int, source: bytes | np.ndarray, target: Target) -> Example:
        pixels = torch.from_numpy(source) if isinstance(source, np.ndarray) else decode(source)
        (left, top, right, bottom), flip, target = self.draw(target, pixels.shape[1], pixels.shape[0])
        pixels = pixels[top:bottom, left:right]
        if pixels.shape[:2] != (self.size, self.size):
            planes = pixels[None].permute(0, 3, 1, 2)
            pixels = interpolate(planes, self.size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
        image = (pixels.flip(1) if flip else pixels).contiguous().numpy()
        if self.augment and not self.detection:
            side = cutout_side(self.size)
            top, left = random.randint(0, self.size - side), random.randint(0, self.size - side)
            image = image.copy() if isinstance(source, np.ndarray) else image  # the library may keep its pixels
            image[top : top + side, left : left + side] = (255 * self.mean).round()
        return {"id": int(sample_id), "image": image, **target}


class Normaliser:
    """From N×H×W×3 uint8 to normalised N×3×H×W float32 on the device, channels-last in memory."""

    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        self.scale, self.shift = _scale_and_shift(dataset, device)
        self.device = device
        # Fresh memory for every batch would cost more in page faults than decoding does.
        self.buffer = torch.empty(batch_size, dataset.size, dataset.size, 3) if device.type == "cpu" else None

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if images.dtype == torch.float32:  # a BatchFiller has done it
            return images
        if self.buffer is None:
            rows = images.to(self.device, non_blocking=True).flatten(2)
            return torch.addcmul(self.shift, rows, self.scale).view(images.shape).permute(0, 3, 1, 2)
        normalised = self.buffer[: len(images)]
        at_once = max(200_000 // images[0].numel(), 1)  # as many as stay in a core's cache
        for source, rows in zip(images.flatten(2).split(at_once), normalised.flatten(2).split(at_once), strict=True):
            torch.addcmul(self.shift, rows.copy_(source), self.scale, out=rows)
        return normalised.permute(0, 3, 1, 2)


class BatchFiller:
    """For threads: normalises each image into its batch while it is still in the core's cache.

    For a GPU it only stacks them in pinned memory, and the Normaliser finishes them there.
    """

    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        self.shape, self.on_cpu = (batch_size, dataset.size, dataset.size, 3), device.type == "cpu"
        self.scale, self.shift = _scale_and_shift(dataset, torch.device("cpu"))
        self.free: list[np.ndarray] = []

    def __call__(self, examples: Iterable[Example]) -> tuple[torch.Tensor, list[Example]]:
        images = self._buffer() if self.on_cpu else torch.empty(self.shape, dtype=torch.uint8, pin_memory=True)
        rest = []
        for example, rows in zip(examples, images.flatten(2), strict=False):
            rows.copy_(torch.from_numpy(example.pop("image")).flatten(1))
            if self.on_cpu:
                torch.addcmul(self.shift, rows, self.scale, out=rows)
            rest.append(example)
        images = images[: len(rest)]
        return images.permute(0, 3, 1, 2) if self.on_cpu else images, rest

    def _buffer(self) -> torch.Tensor:
        """Its memory is used again once no tensor refers to it."""
        try:
            memory = self.free.pop()
        except IndexError:
            memory = np.empty(self.shape, np.float32)
        weakref.finalize(lent := memory.view(), self.free.append, memory)
        return torch.from_numpy(lent)


def _scale_and_shift(dataset: Dataset, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """A whole row wide, as a last dimension of 3 defeats vector instructions."""
    mean, std = torch.tensor(dataset.mean, device=device), torch.tensor(dataset.std, device=device)
    return (1 / (255 * std)).repeat(dataset.size), (-mean / std).repeat(dataset.size)
