"""Calling a script's `collate_fn`.

Most libraries form their batches in their own code, and tuned recipes normalise a whole batch at once. So the function
gets the rows of a finished batch, in the training process, and that is the same with every library.
"""

from collections.abc import Callable
from typing import Any

import torch


def collated(parts: tuple[Any, ...], collate_fn: Callable[[list[Any]], Any], device: torch.device) -> Any:
    """Returns what the function makes of a batch's samples, such as (image, label) pairs, moved to the device."""
    samples = list(zip(*map(_rows, parts), strict=True))
    return _on_device(collate_fn(samples), device)


def _rows(part: Any) -> list[Any]:
    """Returns one value for each sample. Labels and lengths become Python's numbers, as a dataset gives them."""
    if torch.is_tensor(part) and part.ndim == 1:
        return part.tolist()
    return list(part)


def _on_device(value: Any, device: torch.device) -> Any:
    """Moves the tensors in plain and named tuples, lists and dictionaries. Anything else stays as it is."""
    if torch.is_tensor(value):
        return value.to(device, non_blocking=device.type == "cuda")
    if type(value) is dict:
        return {key: _on_device(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_on_device(item, device) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_on_device(item, device) for item in value)
    return value
