"""The forms of the steps that crop, resize, pad and flip."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image import arrays
from loaderkit.media.image.cropping import draw_random_region
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, is_v2, picture_for
from loaderkit.media.image.fast.settings import BLACK, Colour, fill_of, interpolation_of, log_ratio_of, pair_of
from loaderkit.media.image.steps import Size


class Padding(NamedTuple):
    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


NO_PADDING = Padding()


def random_resized_crop(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    interpolation = _resizing_filter(step, picture)
    size = pair_of(step.size)
    if min(picture.width, picture.height) < max(*step.ratio, 1 / min(step.ratio)):
        raise AsWritten("the image is so thin that its crop may be empty")
    picture.crop(draw_random_region(picture.width, picture.height, step.scale, step.ratio, log_ratio_of(step), draws))
    picture.resize(size, interpolation)
    return picture


def resize(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    interpolation = _resizing_filter(step, picture)
    picture.resize(_resized_size(step, picture.width, picture.height), interpolation)
    return picture


def _resizing_filter(step: Any, picture: Picture) -> str:
    """Returns the name of the step's filter, if `arrays.resize` does what torchvision would."""
    interpolation = interpolation_of(step)
    if interpolation not in ("bilinear", "bicubic"):
        raise AsWritten(f"its interpolation is {interpolation}")
    if step.antialias is not True:
        raise AsWritten("it doesn't antialias")
    if picture.kind is not Kind.PILLOW and not is_v2(step):
        raise AsWritten("v1 resizes a tensor in floats")
    return interpolation


def _resized_size(step: Any, width: int, height: int) -> Size:
    """Returns the size that a Resize gives to an image."""
    sides = step.size if type(step.size) in (tuple, list) else [step.size]
    if len(sides) == 2 and step.max_size is None:
        return pair_of(sides)
    if len(sides) != 1 or type(sides[0]) is not int or (step.max_size is not None and step.max_size <= sides[0]):
        raise AsWritten("its `size` is neither one side nor two")
    shorter = sides[0]
    longer = int(shorter * max(width, height) / min(width, height))
    if step.max_size is not None and longer > step.max_size:
        shorter = int(step.max_size * shorter / longer)
        longer = step.max_size
    return pair_of((longer, shorter) if width <= height else (shorter, longer))


def centre_crop(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    height, width = pair_of(step.size)
    left = _centred_start(picture.width, width)
    top = _centred_start(picture.height, height)
    crop_anywhere(picture, left, top, (height, width), BLACK)
    return picture


def _centred_start(length: int, wanted: int) -> int:
    """Returns where a centred crop starts. It is negative if the image has to be padded."""
    if wanted > length:
        return -((wanted - length) // 2)
    return round((length - wanted) / 2)


def random_crop(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    height, width = pair_of(step.size)
    fill = fill_of(step, picture)
    padding = _padding_of_crop(step)
    spare_columns = padding.left + picture.width + padding.right - width
    spare_rows = padding.top + picture.height + padding.bottom - height
    if spare_columns < 0 or spare_rows < 0:
        if not step.pad_if_needed or step.padding_mode != "constant":
            raise AsWritten("the image is smaller than the crop")
        padding = _widened(padding, columns=max(-spare_columns, 0), rows=max(-spare_rows, 0))
        spare_columns = abs(spare_columns)  # what was missing has been added on both sides
        spare_rows = abs(spare_rows)
    if padding != NO_PADDING:
        picture.is_interleaved = False
    if step.padding_mode != "constant" and step.padding is not None:
        _pad_from_image(picture, padding, step.padding_mode)
        padding = NO_PADDING

    top, left = _draw_corner(step, spare_rows, spare_columns, draws)
    crop_anywhere(picture, left - padding.left, top - padding.top, (height, width), fill)
    return picture


def _padding_of_crop(step: Any) -> Padding:
    if step.padding is None:
        return NO_PADDING
    if is_v2(step):  # it stores the four sides in another order than it takes them
        left, right, top, bottom = step.padding
        return _padding_from(left, top, right, bottom)
    return _padding_of(step.padding)


def _widened(padding: Padding, columns: int, rows: int) -> Padding:
    return Padding(padding.left + columns, padding.top + rows, padding.right + columns, padding.bottom + rows)


def _draw_corner(step: Any, spare_rows: int, spare_columns: int, draws: Draws) -> tuple[int, int]:
    """Returns a crop's top and left. v2 draws only for a side that has room, and v1 for both if either has."""
    draws_both = not is_v2(step) and (spare_rows > 0 or spare_columns > 0)
    top = draws.below(spare_rows + 1) if spare_rows or draws_both else 0
    left = draws.below(spare_columns + 1) if spare_columns or draws_both else 0
    return top, left


def pad(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    padding = _padding_of(step.padding)
    fill = fill_of(step, picture)
    if step.padding_mode == "constant":
        size = (padding.top + picture.height + padding.bottom, padding.left + picture.width + padding.right)
        crop_anywhere(picture, -padding.left, -padding.top, size, fill)
    else:
        _pad_from_image(picture, padding, step.padding_mode)
    return picture


def _padding_of(setting: Any) -> Padding:
    return _padding_from(*setting) if type(setting) in (tuple, list) else _padding_from(setting)


@lru_cache(maxsize=64, typed=True)
def _padding_from(*sides: Any) -> Padding:
    """Returns the padding for one number, for two (left and right, top and bottom), or for four."""
    if len(sides) not in (1, 2, 4) or not all(type(side) is int and side >= 0 for side in sides):
        raise AsWritten("its `padding` is negative, or not in whole pixels")
    repeats = 4 // len(sides)
    return Padding(*sides * repeats)


def _pad_from_image(picture: Picture, padding: Padding, mode: str) -> None:
    """Pads with the image's own pixels: those at its edge, or their mirror image."""
    if mode not in ("edge", "reflect", "symmetric"):
        raise AsWritten(f"its `padding_mode` is {mode!r}")
    if max(padding) >= min(picture.width, picture.height):
        raise AsWritten("it pads by more than the image's size")
    sides = ((0, 0), (padding.top, padding.bottom), (padding.left, padding.right))
    picture.planes = np.pad(picture.planes, sides, mode)  # type: ignore[call-overload]
    picture.is_interleaved = False


def crop_anywhere(picture: Picture, left: int, top: int, size: Size, fill: Colour) -> None:
    """Crops the picture. What lies outside it gets the colour `fill`."""
    height, width = size
    right = left + width
    bottom = top + height
    # The part of the crop that lies inside the picture. `max` and `min` would take several times as long.
    inner_left = left if left > 0 else 0
    inner_top = top if top > 0 else 0
    inner_right = right if right < picture.width else picture.width
    inner_bottom = bottom if bottom < picture.height else picture.height
    if inner_right - inner_left == width and inner_bottom - inner_top == height:
        picture.crop((left, top, right, bottom))
        return

    picture.is_interleaved = False
    pixels = picture.pixels  # decoded even if none is kept, so that a damaged file is noticed
    if pixels.strides[1:] == (pixels.shape[2], 1):  # a copy is quick only between arrays that are laid out alike
        cropped = np.zeros((height, width, pixels.shape[2]), np.uint8)
    else:
        pixels = arrays.from_planes(picture.planes)
        cropped = arrays.from_planes(np.zeros((3, height, width), np.uint8))
    if fill != BLACK:
        for channel, level in enumerate(fill):
            cropped[..., channel] = level
    if inner_left < inner_right and inner_top < inner_bottom:
        inner = pixels[inner_top:inner_bottom, inner_left:inner_right]
        cropped[inner_top - top : inner_bottom - top, inner_left - left : inner_right - left] = inner
    picture.pixels = cropped


def horizontal_flip(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if draws.chance(step.p):
        picture.pixels = picture.pixels[:, ::-1]
    return picture


def vertical_flip(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if draws.chance(step.p):
        picture.pixels = picture.pixels[::-1]
    return picture
