"""Moving a batch of any structure to the loader's `device`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from loaderkit.errors import UserError
from loaderkit.feeding.nested import map_parts, moves_itself
from loaderkit.feeding.to_gpu import SideStream


class ByteImages(NamedTuple):
    """A batch's images before they are normalised, which are a quarter as large as afterwards."""

    levels: torch.Tensor  # the pixels: N×3×H×W, uint8
    scales: torch.Tensor  # this and `shifts` are N×3×1×1
    shifts: torch.Tensor
    erased: list[Any]  # each has an image's number, a region, and the region's values

    def normalised(self, move: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """Returns the images as floats, which are computed on the device that `move` takes a tensor to."""
        images = torch.addcmul(move(self.shifts), move(self.levels), move(self.scales))
        for number, (left, top, right, bottom), values in self.erased:
            images[number, :, top:bottom, left:right] = move(values)
        return images


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError):
        raise UserError(f"`device` is {device!r}, which is not a device such as 'cuda', 'cuda:1' or 'cpu'") from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise UserError(f"`device` is {device!r}, but torch sees {torch.cuda.device_count()} GPUs")
    return checked


@cache
def _side_stream(device: torch.device) -> SideStream:
    """Returns the device's one stream for copies. torch keeps freed memory for each stream, so more would add up."""
    return SideStream(device)


class Mover:
    """Moves batches to one device. On a GPU, that happens beside the training step's kernels."""

    def __init__(self, device: torch.device) -> None:
        self._stream: SideStream | None = None
        if device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            device = torch.device("cuda", index)
            self._stream = _side_stream(device)
        self.device = device

    @property
    def needs_pinned_memory(self) -> bool:
        return self._stream is not None

    def __call__(self, batch: Any) -> Any:
        move_tensors = partial(self._move_tensors, batch)
        moved = move_tensors() if self._stream is None else self._stream(move_tensors)
        # An object that moves itself does so in the training stream, as nothing here can reach its tensors.
        return map_parts(self._move_object, moved)

    def _move_tensors(self, batch: Any) -> Any:
        if type(batch) is list and batch and type(batch[0]) is ByteImages:
            images, targets = batch
            return [images.normalised(self._move_tensor), map_parts(self._move_tensor, targets)]
        return map_parts(self._move_tensor, batch)

    def _move_tensor(self, part: Any) -> Any:
        if not isinstance(part, torch.Tensor):
            return part
        return part.to(self.device, non_blocking=self._stream is not None)  # elsewhere, nothing would wait for it

    def _move_object(self, part: Any) -> Any:
        if isinstance(part, torch.Tensor) or not moves_itself(part):
            return part
        moved = part.to(self.device)
        return part if moved is None else moved  # some classes move in place, and return nothing
