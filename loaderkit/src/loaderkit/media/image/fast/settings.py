"""Reading the settings that several of torchvision's steps have, in v1's form and in v2's."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, is_v2

Colour = tuple[int, int, int]
BLACK = (0, 0, 0)


def interpolation_of(step: Any) -> str:
    """Returns the name of the step's filter, such as "bilinear"."""
    return str(getattr(step.interpolation, "value", step.interpolation))


def fill_of(step: Any, picture: Picture) -> Colour:
    """Returns the colour that the step gives to pixels from outside the image."""
    fill = step.fill
    if fill == 0 and not is_v2(step):
        return BLACK
    if is_v2(step):
        if list(step._fill) != ["others"]:
            raise AsWritten("its `fill` depends on the input's type")
        fill = step._fill["others"]
    elif picture.kind is not Kind.PILLOW and not isinstance(fill, Real):
        raise AsWritten("v1 fills a tensor only with one number")
    if fill is None or fill == 0:
        return BLACK
    levels = list(fill) if isinstance(fill, Sequence) else [fill] * 3
    if len(levels) != 3 or not all(isinstance(level, Real) and 0 <= float(level) <= 255 for level in levels):
        raise AsWritten("its `fill` is not an RGB colour")
    red, green, blue = map(int, levels)
    return red, green, blue


def pair_of(size: Any) -> tuple[int, int]:
    """Returns a step's `size` as a height and a width."""
    if type(size) in (tuple, list) and len(size) == 2:
        height, width = size
        if type(height) is int and type(width) is int and height > 0 and width > 0:
            return height, width
    raise AsWritten("its `size` is not a height and a width")
