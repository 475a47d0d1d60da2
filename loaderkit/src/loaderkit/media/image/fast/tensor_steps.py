"""The forms of the steps that make a tensor of an image, normalise it, and erase a part of it."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.cropping import draw_erased_size, draw_place
from loaderkit.media.image.fast.picture import (
    GREY_LEVELS_TO_UNIT,
    LEVELS_TO_UNIT,
    AsWritten,
    Erased,
    FloatPicture,
    Kind,
    Picture,
    for_each_plane,
    is_v2,
    picture_for,
)
from loaderkit.media.image.fast.settings import log_ratio_of

V2_LEVELS_TO_UNIT = for_each_plane(1 / 255)  # v2 multiplies by this, where v1 divides by 255


def to_tensor(step: Any, value: Any, draws: Draws) -> FloatPicture:
    if isinstance(value, Image.Image) and value.mode == "L" and 0 not in value.size:
        plane = np.ndarray((1, value.height, value.width), np.uint8, value.tobytes())
        return FloatPicture(plane, Kind.TENSOR, GREY_LEVELS_TO_UNIT)
    return FloatPicture(_pillow_picture(step, value).planes, Kind.TENSOR, LEVELS_TO_UNIT)


def pillow_to_tensor(step: Any, value: Any, draws: Draws) -> Picture:
    picture = _pillow_picture(step, value)
    picture.become_tensor(Kind.TENSOR)
    return picture


def _pillow_picture(step: Any, value: Any) -> Picture:
    picture = picture_for(step, value)
    if picture.kind is not Kind.PILLOW:
        raise AsWritten("its input is a tensor already")
    return picture


def to_image(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    picture.become_tensor(Kind.TV_IMAGE)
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
    planes = picture.planes
    if planes.base is not None:  # they may be the user's tensor, which could change before the floats are computed
        planes = planes.copy()
    scale = V2_LEVELS_TO_UNIT if is_v2(step) else LEVELS_TO_UNIT
    return FloatPicture(planes, picture.kind, scale, picture.is_interleaved)


def normalise(step: Any, value: Any, draws: Draws) -> FloatPicture:
    picture = _float_picture(step, value)
    if picture.is_normalised or picture.erased:
        raise AsWritten("it comes after normalising or erasing")
    try:
        mean = _numbers_in(step.mean)
        std = _numbers_in(step.std)
        picture.scale, picture.shift = _scale_and_shift(mean, std, len(picture.planes))
    except (TypeError, ValueError):
        raise AsWritten("its mean and std are not one number, or one for each channel") from None
    picture.is_normalised = True
    return picture


def _numbers_in(setting: Any) -> tuple[float, ...]:
    """Returns a mean or a std as numbers, or raises TypeError if it has more than one dimension."""
    if type(setting) in (list, tuple):
        return tuple(map(float, setting))
    values = setting.tolist() if isinstance(setting, np.ndarray | torch.Tensor) else setting
    return _numbers_in(values if type(values) is list else [values])


@lru_cache(maxsize=64)
def _scale_and_shift(mean: tuple[float, ...], std: tuple[float, ...], planes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns what to multiply levels by, and what to add then."""
    if 0 in std:
        raise AsWritten("its std is 0")
    scale = 1 / (255 * np.array(std))
    shift = -np.array(mean) / np.array(std)
    return for_each_plane(scale, planes), for_each_plane(shift, planes)


def random_erasing(step: Any, value: Any, draws: Draws) -> FloatPicture:
    picture = _float_picture(step, value)
    channels, height, width = picture.planes.shape
    colour = _erasing_colour(step, channels)
    if not draws.chance(step.p):
        return picture
    size = draw_erased_size(width, height, step.scale, log_ratio_of(step), draws)
    if size is not None:
        rows, columns = size
        values = draws.normal((channels, rows, columns)) if colour is None else colour
        picture.erased.append(Erased(draw_place(columns, rows, width, height, draws), values))
    return picture


def _erasing_colour(step: Any, channels: int) -> np.ndarray | None:
    """Returns the values that the step fills a region with, or None if it fills it with noise."""
    value = step.value
    if not is_v2(step):  # v2 has done this when it was made
        if isinstance(value, str):
            value = None
        elif isinstance(value, int | float):
            value = [value]
    if value is None:
        return None
    if type(value) in (list, tuple) and len(value) in (1, channels):
        return np.array(value, np.float32).reshape(-1, 1, 1)
    raise AsWritten("its `value` is not one number, or one for each channel")


def _float_picture(step: Any, value: Any) -> FloatPicture:
    if type(value) is not FloatPicture:
        raise AsWritten("its input doesn't come straight from a faster step that makes floats")
    if value.kind is Kind.TV_IMAGE and not is_v2(step):
        raise AsWritten("it is a v1 step after v2's ToImage")
    return value
