"""Reading the settings that several of torchvision's steps have, in v1's form and in v2's."""

from typing import Any

from torchvision.transforms import InterpolationMode, v2

from loaderkit.media.image.cropping import Bounds, logarithms
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, is_v2

Colour = tuple[int, int, int]
BLACK = (0, 0, 0)
PILLOW_CODES = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # torchvision takes these in place of its own names
V2_TAKES_NAMES = isinstance(v2.Resize(1).interpolation, str)  # older versions of torchvision refuse "bilinear"


def interpolation_of(step: Any) -> str:
    """Returns the name of the step's filter, such as "bilinear"."""
    setting = step.interpolation
    if type(setting) is InterpolationMode:
        return setting.value
    if isinstance(setting, int) and setting in PILLOW_CODES:
        return PILLOW_CODES[setting]
    if type(setting) is str and V2_TAKES_NAMES and is_v2(step):
        return setting
    raise AsWritten(f"its interpolation is {setting!r}")


def fill_of(step: Any, picture: Picture) -> Colour:
    """Returns the colour that the step gives to pixels from outside the image."""
    if not is_v2(step):
        fill = step.fill
    elif len(step._fill) == 1 and "others" in step._fill:
        fill = step._fill["others"]
    else:
        raise AsWritten("its `fill` depends on the input's type")
    if fill is None or (type(fill) is int and fill == 0):
        return BLACK

    if type(fill) not in (tuple, list):
        levels = [fill]
    elif picture.kind is Kind.PILLOW or (is_v2(step) and step.padding_mode == "constant"):
        levels = list(fill)  # of the steps that fill a tensor, only those that pad come here
    else:
        raise AsWritten("it fills a tensor only with one number")
    # torchvision takes a single number of NumPy's for a packed colour, and not for a level.
    if len(levels) not in (1, 3) or not all(isinstance(level, int | float) and 0 <= level <= 255 for level in levels):
        raise AsWritten("its `fill` is not an RGB colour in Python's numbers")
    red, green, blue = map(int, levels * 3 if len(levels) == 1 else levels)
    return red, green, blue


def log_ratio_of(step: Any) -> Bounds:
    """Returns the logarithms of the step's `ratio`. v2 computes them once, and so ignores a later change to it."""
    return step._log_ratio.tolist() if is_v2(step) else logarithms(*step.ratio)


def pair_of(size: Any) -> tuple[int, int]:
    """Returns a step's `size` as a height and a width."""
    if type(size) in (tuple, list) and len(size) == 2:
        height, width = size
        if type(height) is int and type(width) is int and height > 0 and width > 0:
            return height, width
    raise AsWritten("its `size` is not a height and a width")
