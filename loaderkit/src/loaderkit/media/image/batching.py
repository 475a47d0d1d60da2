"""From examples of images to normalised batches on the device."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from loaderkit.feeding.batches import Batch, Buffers
from loaderkit.feeding.batching import Batching, Example
from loaderkit.feeding.threads import use_one_thread
from loaderkit.feeding.to_gpu import SideStream
from loaderkit.media.image.steps import Normalise
from loaderkit.media.transform import Transform

if TYPE_CHECKING:
    from loaderkit.feeding.request import Epoch, Request

VALUES_IN_CACHE = 200_000  # so many floats stay in a core's cache between two passes over them


def collate(examples: list[Example]) -> Batch:
    """Returns the batch of these examples. Each has "id", "image", and "label" or "labels" and "boxes"."""
    # In a worker, default_collate stacks straight into shared memory.
    images = torch.utils.data.default_collate([example["image"] for example in examples])
    return batch_of(images, examples)


def batch_of(images: torch.Tensor, examples: list[Example]) -> Batch:
    """Returns the batch of images that are stacked already, with the ids and targets of their examples."""
    ids = torch.tensor([int(example["id"]) for example in examples])
    if "label" in examples[0]:
        return Batch(ids, images, torch.tensor([int(example["label"]) for example in examples]))
    return detection_batch(ids, images, [(example["labels"], example["boxes"]) for example in examples])


def detection_batch(ids: torch.Tensor, images: torch.Tensor, targets: list[tuple[Any, Any]]) -> Batch:
    """Returns a batch with boxes. `targets` has each image's labels and boxes, as lists or arrays."""
    labels = [torch.from_numpy(np.array(labels, np.int64).reshape(-1)) for labels, _ in targets]
    boxes = [torch.from_numpy(np.array(boxes, np.float32).reshape(-1, 4)) for _, boxes in targets]
    return Batch(ids, images, labels, boxes)


def _filled_batch(fill: "BatchFiller", examples: Iterable[Example]) -> Batch:
    return batch_of(*fill(examples))


class ImageBatching(Batching):
    collate = staticmethod(collate)

    def filler(self, transform: Transform, size: int, device: torch.device) -> Callable[[Iterable[Example]], Any]:
        fill = BatchFiller(transform.deferred, transform.shape[2], size, device)
        return partial(_filled_batch, fill)  # it can be pickled, for spawned workers

    def as_arrays(self, examples: list[Example]) -> Any:
        return {"images": np.stack([example.pop("image") for example in examples]), "rest": examples}

    def from_arrays(self, arrays: Any) -> Any:
        return batch_of(torch.from_numpy(arrays["images"]), arrays["rest"])

    def finish(self, epoch: "Epoch", request: "Request") -> "Epoch":
        """Wraps `epoch` to normalise each batch, if the transform deferred that. Tuned batches also go to the GPU."""
        transform = request.transform
        normalise = None
        if transform.deferred:
            normalise = Normaliser(transform.deferred, transform.shape[2], request.batch_size, request.device)
        stream = SideStream(request.device) if request.tuned and request.device.type == "cuda" else None
        if not (normalise or stream):
            return epoch

        def normalised(batch: Batch) -> Batch:
            return batch._replace(images=normalise(batch.images)) if normalise else batch

        def finished(batch: Batch) -> Batch:
            # Images that a library has put on the GPU are ready in the training stream, and in no other.
            if stream and batch.images.is_cpu:
                return stream(lambda: normalised(batch).to(request.device))
            return normalised(batch)

        def finished_epoch(number: int) -> Iterator[Batch]:
            return (finished(batch) for batch in epoch(number))

        return finished_epoch


class Normaliser:
    """Turns N×H×W×3 uint8 into normalised N×3×H×W float32 on the device, channels-last in memory."""

    def __init__(self, normalise: Normalise, width: int, batch_size: int, device: torch.device) -> None:
        scale, shift = scale_and_shift(normalise, width)
        self.scale = scale.to(device)
        self.shift = shift.to(device)
        self.batch_size = batch_size
        self.device = device
        self.buffers = Buffers()

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if images.dtype == torch.float32:  # a BatchFiller has done it
            return images
        normalised = self._on_cpu(images) if self.device.type == "cpu" else self._on_gpu(images)
        return normalised.permute(0, 3, 1, 2)

    def _on_gpu(self, images: torch.Tensor) -> torch.Tensor:
        rows = images.to(self.device, non_blocking=True).flatten(2)
        return torch.addcmul(self.shift, rows, self.scale).view(images.shape)

    def _on_cpu(self, images: torch.Tensor) -> torch.Tensor:
        memory = self.buffers.take((self.batch_size, *images.shape[1:]))
        normalised = torch.from_numpy(memory)[: len(images)]
        scale = self.scale.numpy()
        shift = self.shift.numpy()
        at_once = max(VALUES_IN_CACHE // images[0].numel(), 1)
        for source, floats in zip(images.split(at_once), normalised.split(at_once), strict=True):
            _normalise_into(floats.numpy(), source.numpy(), scale, shift)
        return normalised


def _normalise_into(floats: np.ndarray, pixels: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> None:
    """Fills a contiguous array that ends in W×3. NumPy does it on one thread, leaving the cores to the workers."""
    floats[...] = pixels
    rows = floats.reshape(-1, len(scale))
    rows *= scale
    rows += shift


class BatchFiller:
    """Puts each image into its batch and normalises it, while it is still in the core's cache.

    It is for threads, and for the workers of our DataLoader, where the batch is in shared memory. For a GPU it only
    stacks the images in pinned memory, which only a thread may do, and the Normaliser finishes them there.
    """

    def __init__(self, normalise: Normalise | None, width: int, batch_size: int, device: torch.device) -> None:
        self.batch_size = batch_size
        self.on_cpu = device.type == "cpu"
        self.normalise = normalise if self.on_cpu else None
        if self.normalise:
            self.for_rows = [row.numpy() for row in scale_and_shift(self.normalise, width)]
            self.for_planes = [row[:3].reshape(3, 1, 1) for row in self.for_rows]
        self.buffers = Buffers()

    def __call__(self, examples: Iterable[Example]) -> tuple[torch.Tensor, list[Example]]:
        """Returns the stacked images, and the examples without them."""
        use_one_thread()
        images: Any = None
        done: list[Example] = []
        for example in examples:
            image = example.pop("image")
            if images is None:
                images = self._empty_batch(like=image)
                slots = images.numpy()
            if image.shape != slots.shape[1:]:
                raise ValueError(f"one batch has images of the shapes {slots.shape[1:]} and {image.shape}")
            self._fill(slots[len(done)], image)
            done.append(example)
        images = images[: len(done)]
        if self.normalise:
            images = images.permute(0, 3, 1, 2)
        return images, done

    def _fill(self, slot: np.ndarray, image: np.ndarray) -> None:
        if not self.normalise:
            slot[...] = image
        elif slot.flags.c_contiguous:
            _normalise_into(slot, image, *self.for_rows)
        else:
            scale, shift = self.for_planes
            planes = slot.transpose(2, 0, 1)
            planes[...] = image.transpose(2, 0, 1)
            planes *= scale
            planes += shift

    def _empty_batch(self, like: np.ndarray) -> torch.Tensor:
        """Returns a batch of such images. If they are views of planes that are to be normalised, so are its slots."""
        shape = (self.batch_size, *like.shape)
        if self.normalise and not like.flags.c_contiguous:
            height, width, channels = like.shape
            return self.buffers.tensor((self.batch_size, channels, height, width), torch.float32).permute(0, 2, 3, 1)
        if self.normalise:
            return self.buffers.tensor(shape, torch.float32)
        if self.on_cpu:
            return torch.from_numpy(self.buffers.take(shape, like.dtype))
        return torch.empty(shape, dtype=torch.from_numpy(like).dtype, pin_memory=True)


def scale_and_shift(normalise: Normalise, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns what to multiply 8-bit pixels by, and what to add then.

    Each is a whole row wide, as a last dimension of 3 defeats vector instructions.
    """
    mean = torch.tensor(normalise.mean)
    std = torch.tensor(normalise.std)
    scale = 1 / (255 * std)
    shift = -mean / std
    return scale.repeat(width), shift.repeat(width)
