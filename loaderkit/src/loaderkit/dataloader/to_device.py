"""Moving a batch of any structure to the loader's `device`."""

from typing import Any, NamedTuple

import torch

from loaderkit.errors import UserError
from loaderkit.feeding.nested import map_parts
from loaderkit.feeding.to_gpu import SideStream


class ByteImages(NamedTuple):
    """A batch's images before they are normalised, which are a quarter as large as afterwards."""

    levels: torch.Tensor  # N×3×H×W, uint8
    scales: torch.Tensor  # this and `shifts` are N×3×1×1
    shifts: torch.Tensor
    erased: list[Any]  # each has an image's number, a region, and the region's values

    def finished_on(self, device: torch.device) -> torch.Tensor:
        levels, scales, shifts = (tensor.to(device, non_blocking=True) for tensor in self[:3])  # type: ignore[attr-defined]
        images = torch.addcmul(shifts, levels, scales)
        for number, (left, top, right, bottom), values in self.erased:
            images[number, :, top:bottom, left:right] = values.to(device, non_blocking=True)
        return images


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError):
        raise UserError(f"`device` is {device!r}, which is not a device such as 'cuda', 'cuda:1' or 'cpu'") from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise UserError(f"`device` is {device!r}, but torch sees {torch.cuda.device_count()} GPUs")
    return checked


class Mover:
    """Moves batches to one device. On a GPU, that happens beside the training step's kernels."""

    def __init__(self, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.device = device
        self._stream = SideStream(device) if device.type == "cuda" else None

    def __call__(self, batch: Any) -> Any:
        if type(batch) is list and batch and type(batch[0]) is ByteImages:
            images, targets = batch
            return self._moved(lambda: [images.finished_on(self.device), map_parts(self._move_tensor, targets)])
        return self._moved(lambda: map_parts(self._move_tensor, batch))

    def _moved(self, move_tensors: Any) -> Any:
        batch = self._stream(move_tensors) if self._stream else move_tensors()
        # An object that moves itself does so in the training stream, as nothing here can reach its tensors.
        return map_parts(self._move_object, batch)

    def _move_tensor(self, part: Any) -> Any:
        return part.to(self.device, non_blocking=True) if isinstance(part, torch.Tensor) else part

    def _move_object(self, part: Any) -> Any:
        return part.to(self.device) if hasattr(part, "to") and not isinstance(part, torch.Tensor) else part
