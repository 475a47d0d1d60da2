"""Taking a batch apart into its values, and telling how two batches differ."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping
from typing import Any, Dict

import torch

from ..script.user_code import attributes

Values = Dict[str, Any]  # by the subscripts that reach them, such as `batch[0]`

MOST_DEPTH = 8
PLAIN = (str, bytes, int, bool, type(None))
ROUNDING = 1e-5  # of a tensor's largest value; another number of threads may add numbers in another order
LEVELS = 255
# loaderkit's pixels differ from torchvision's by up to about one level on average.
MOST_MEAN_LEVELS = 1.25
MOST_LEVELS_OF_AN_IMAGE = 4  # so that one wrong image isn't hidden by the others
IMAGE_DIMENSIONS = 3
CHANNELS = 3


def values_in(batch: Any) -> Values:
    """Returns copies of all the batch's values, and the type of each part."""
    values: Values = {}
    _add(values, "batch", batch, depth=0)
    return values


def _add(values: Values, name: str, value: Any, depth: int) -> None:
    values[f"the type of {name}"] = type(value).__name__
    tensor = _as_tensor(value)
    if tensor is not None:
        values[name] = tensor
    elif isinstance(value, PLAIN):
        values[name] = value
    elif depth < MOST_DEPTH and (parts := _parts_of(value)) is not None:
        for subscript, part in parts:
            _add(values, name + subscript, part, depth + 1)
    else:
        values[name] = pickle.dumps(value)


def _parts_of(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, (list, tuple)):
        if all(isinstance(part, PLAIN) for part in value):  # such as tokens, which are compared at once
            return [("[:]", repr(value))]
        return [(f"[{position}]", part) for position, part in enumerate(value)]
    if attributes(value):
        return [(f".{name}", part) for name, part in attributes(value).items()]
    return None


def _as_tensor(value: Any) -> torch.Tensor | None:
    """Returns a copy of a tensor, an array, an image or a float, in the process's own memory."""
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            return torch.tensor(value.shape)
        if value.is_nested:
            return torch.cat([part.flatten().cpu() for part in value.unbind()])
        return value.detach().to_dense().as_subclass(torch.Tensor).to("cpu", copy=True)
    numpy = sys.modules.get("numpy")
    pillow = sys.modules.get("PIL.Image")
    if numpy and (isinstance(value, numpy.ndarray) or (pillow and isinstance(value, pillow.Image))):
        try:
            return torch.from_numpy(numpy.array(value))
        except (TypeError, ValueError):  # torch has no such type
            return None
    return None


def difference_between(expected: Values, actual: Values, tolerates_pixels: bool) -> str | None:
    """Returns the first way in which the batches differ, in words that show none of the data."""
    if expected.keys() != actual.keys():
        return "the batches have other fields"
    for name, wanted in expected.items():
        value = actual[name]
        if type(value) is not type(wanted):
            return f"`{name}` has another type"
        if not isinstance(wanted, torch.Tensor):
            if value != wanted:
                return f"`{name}` differs"
        elif (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            return f"`{name}` has another shape or dtype"
        elif not _are_equal(wanted, value) and not (tolerates_pixels and _are_close_images(wanted, value)):
            return f"`{name}` has other values"
    return None


def _are_equal(wanted: torch.Tensor, value: torch.Tensor) -> bool:
    if torch.equal(wanted, value):
        return True
    if not (wanted.is_floating_point() or wanted.is_complex()):
        return False
    largest = float(wanted.abs().nan_to_num(nan=0, posinf=0).max())
    return torch.allclose(wanted, value, rtol=0, atol=ROUNDING * largest, equal_nan=True)


def _are_close_images(wanted: torch.Tensor, value: torch.Tensor) -> bool:
    """Returns whether both hold images, whose pixels are within loaderkit's tolerance. A mask is no image."""
    if wanted.ndim < IMAGE_DIMENSIONS:
        return False
    if wanted.is_floating_point():
        level = float(wanted.max() - wanted.min()) / LEVELS
    elif wanted.dtype == torch.uint8 and CHANNELS in (wanted.shape[-IMAGE_DIMENSIONS], wanted.shape[-1]):
        level = 1
    else:
        return False
    by_image = (wanted.float() - value.float()).abs().flatten(-IMAGE_DIMENSIONS).mean(-1)
    return bool(by_image.mean() <= MOST_MEAN_LEVELS * level and by_image.max() <= MOST_LEVELS_OF_AN_IMAGE * level)
