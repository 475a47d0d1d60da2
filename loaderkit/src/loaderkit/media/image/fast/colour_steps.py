"""The forms of the steps that change colours, blur and sharpen."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import colours, filters
from loaderkit.media.image.fast.hue import with_hue_shifted
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, is_v2, picture_for

Change = Callable[[np.ndarray, float, bool], np.ndarray]  # takes planes, an amount, and whether to round like Pillow

# ColorJitter's changes, in the order in which it numbers them.
JITTERS: list[Change] = [colours.with_brightness, colours.with_contrast, colours.with_saturation, with_hue_shifted]


def change(picture: Picture, function: Change, amount: float) -> None:
    picture.planes = function(picture.planes, amount, picture.kind is Kind.PILLOW)


def colour_jitter(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    factors = [step.brightness, step.contrast, step.saturation]
    if not (all(_are_within(bounds, 0, np.inf) for bounds in factors) and _are_within(step.hue, -0.5, 0.5)):
        raise AsWritten("a setting is out of range")
    order = draws.permutation(len(JITTERS))
    amounts = [None if bounds is None else draws.uniform(*bounds) for bounds in [*factors, step.hue]]
    for number in order:
        amount = amounts[number]
        if amount is not None:
            change(picture, JITTERS[number], amount)
    if step.hue is not None:
        picture.is_interleaved = not is_v2(step)  # whatever it was before
    return picture


def _are_within(bounds: Any, lowest: float, highest: float) -> bool:
    return bounds is None or lowest <= bounds[0] <= bounds[1] <= highest


def greyscale(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if step.num_output_channels != 3:
        raise AsWritten("it gives one channel")
    _make_grey(picture)
    return picture


def random_greyscale(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if draws.chance(step.p):
        _make_grey(picture)
    return picture


def _make_grey(picture: Picture) -> None:
    grey = colours.grey(picture.planes, picture.kind is Kind.PILLOW).astype(np.uint8)
    picture.planes = np.stack([grey, grey, grey])
    picture.is_interleaved = False


def gaussian_blur(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    kernel_width, kernel_height = step.kernel_size
    if kernel_width % 2 != 1 or kernel_height % 2 != 1 or min(kernel_width, kernel_height, *step.sigma) <= 0:
        raise AsWritten("its `kernel_size` or its `sigma` is not valid")
    if kernel_width // 2 >= picture.width or kernel_height // 2 >= picture.height:
        raise AsWritten("its kernel is larger than the image")
    picture.planes = filters.blurred(picture.planes, kernel_width, kernel_height, sigma=draws.uniform(*step.sigma))
    picture.is_interleaved = False
    return picture


def random_sharpness(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if not isinstance(step.sharpness_factor, Real) or step.sharpness_factor < 0:
        raise AsWritten("its factor is negative, or is not a number")
    if draws.chance(step.p):
        change(picture, filters.with_sharpness, float(step.sharpness_factor))
    return picture


def random_solarise(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if not isinstance(step.threshold, Real) or not 0 <= float(step.threshold) <= 255:
        raise AsWritten("its threshold is not a level")
    if draws.chance(step.p):
        solarise(picture, float(step.threshold))
    return picture


def solarise(picture: Picture, threshold: float) -> None:
    if picture.kind is not Kind.PILLOW:
        threshold = float(np.float32(threshold))  # torch compares in float32, so 204.000003 inverts the level 204
    picture.planes = colours.solarised(picture.planes, threshold)


def random_posterise(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if type(step.bits) is not int or not 0 <= step.bits <= 8:
        raise AsWritten("its `bits` is not from 0 to 8")
    if draws.chance(step.p):
        picture.planes = colours.posterised(picture.planes, step.bits)
    return picture


def equalise(picture: Picture) -> None:
    picture.planes = colours.equalised(picture.planes)
    picture.is_interleaved = False


def stretch_contrast(picture: Picture) -> None:
    picture.planes = colours.with_full_contrast(picture.planes)


def invert(picture: Picture) -> None:
    picture.planes = ~picture.planes


def at_random(action: Callable[[Picture], None]) -> Callable[[Any, Any, Draws], Picture]:
    """Returns the form of a step that does this to the picture, with the probability `p`."""

    def form(step: Any, value: Any, draws: Draws) -> Picture:
        picture = picture_for(step, value)
        if draws.chance(step.p):
            action(picture)
        return picture

    return form
