"""The forms of the steps that make a tensor of an image, normalise it, and erase a part of it."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import torch

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.cropping import draw_erased_size, draw_place, logarithms
from loaderkit.media.image.fast.picture import (
    LEVELS_TO_UNIT,
    NO_SHIFT,
    AsWritten,
    Erased,
    FloatPicture,
    Kind,
    Picture,
    for_each_plane,
    is_v2,
    picture_for,
)

V2_LEVELS_TO_UNIT = for_each_plane(1 / 255)  # v2 multiplies by this, where v1 divides by 255


def to_tensor(step: Any, value: Any, draws: Draws) -> FloatPicture:
    return FloatPicture(_pillow_picture(step, value).planes, Kind.TENSOR, LEVELS_TO_UNIT, NO_SHIFT)


def pillow_to_tensor(step: Any, value: Any, draws: Draws) -> Picture:
    picture = _pillow_picture(step, value)
    picture.kind = Kind.TENSOR
    return picture


def _pillow_picture(step: Any, value: Any) -> Picture:
    picture = picture_for(step, value)
    if picture.kind is not Kind.PILLOW:
        raise AsWritten("its input is a tensor already")
    return picture


def to_image(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    picture.kind = Kind.TV_IMAGE
    return picture


def to_pure_tensor(step: Any, value: Any, draws: Draws) -> Picture | FloatPicture:
    picture = value if type(value) is FloatPicture else picture_for(step, value)
    if picture.kind is Kind.TV_IMAGE:
        picture.kind = Kind.TENSOR
    return picture


def to_rgb(step: Any, value: Any, draws: Draws) -> Picture:
    return picture_for(step, value)  # it takes only images that are RGB already


def to_dtype(step: Any, value: Any, draws: Draws) -> Picture | FloatPicture:
    """Is the form of ConvertImageDtype too, which always scales."""
    picture = picture_for(step, value)
    if picture.kind is Kind.PILLOW:
        raise AsWritten("its input is not a tensor")
    if step.dtype is torch.uint8:
        return picture
    if step.dtype is not torch.float32 or not getattr(step, "scale", True):
        raise AsWritten("it doesn't scale to float32")
    return FloatPicture(picture.planes, picture.kind, V2_LEVELS_TO_UNIT if is_v2(step) else LEVELS_TO_UNIT, NO_SHIFT)


def normalise(step: Any, value: Any, draws: Draws) -> FloatPicture:
    picture = _float_picture(step, value)
    if picture.is_normalised or picture.erased:
        raise AsWritten("it comes after normalising or erasing")
    try:
        picture.scale, picture.shift = _scale_and_shift(_numbers_in(step.mean), _numbers_in(step.std))
    except (TypeError, ValueError):
        raise AsWritten("its mean and std are not one number or three") from None
    picture.is_normalised = True
    return picture


def _numbers_in(setting: Any) -> tuple[Any, ...]:
    if type(setting) in (list, tuple):
        return tuple(map(float, setting))
    values = setting.tolist() if isinstance(setting, np.ndarray | torch.Tensor) else setting
    return _numbers_in(values if type(values) is list else [values])


@lru_cache(maxsize=64)
def _scale_and_shift(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns what to multiply levels by, and what to add then."""
    if 0 in std:
        raise AsWritten("its std is 0")
    return for_each_plane(1 / (255 * np.array(std))), for_each_plane(-np.array(mean) / np.array(std))


def random_erasing(step: Any, value: Any, draws: Draws) -> FloatPicture:
    picture = _float_picture(step, value)
    colour = _erasing_colour(step)
    if not draws.chance(step.p):
        return picture
    _, height, width = picture.planes.shape
    log_ratio = step._log_ratio.tolist() if is_v2(step) else logarithms(tuple(step.ratio))
    size = draw_erased_size(width, height, step.scale, log_ratio, draws)
    if size is not None:
        rows, columns = size
        values = draws.normal((3, rows, columns)) if colour is None else colour
        picture.erased.append(Erased(draw_place(columns, rows, width, height, draws), values))
    return picture


def _erasing_colour(step: Any) -> np.ndarray | None:
    """Returns the values that the step fills a region with, or None if it fills it with noise."""
    if step.value is None or isinstance(step.value, str):
        return None
    if isinstance(step.value, Real) or (isinstance(step.value, Sequence) and len(step.value) in (1, 3)):
        return np.array(step.value, np.float32).reshape(-1, 1, 1)
    raise AsWritten("its `value` is not one number or three")


def _float_picture(step: Any, value: Any) -> FloatPicture:
    if type(value) is not FloatPicture:
        raise AsWritten("its input doesn't come straight from a faster step that makes floats")
    if value.kind is Kind.TV_IMAGE and not is_v2(step):
        raise AsWritten("it is a v1 step after v2's ToImage")
    return value
