"""The forms of the steps that change colours, blur and sharpen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import colours, filters
from loaderkit.media.image.fast.hue import with_hue_shifted
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, picture_for

Change = Callable[[np.ndarray, float, bool], np.ndarray]  # takes planes, an amount, and whether to round like Pillow

# ColorJitter's changes, in the order in which it numbers them.
JITTERS: dict[str, Change] = {
    "brightness": colours.with_brightness,
    "contrast": colours.with_contrast,
    "saturation": colours.with_saturation,
    "hue": with_hue_shifted,
}


def change(picture: Picture, function: Change, amount: float) -> None:
    picture.planes = function(picture.planes, amount, picture.kind is Kind.PILLOW)


def colour_jitter(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    order = draws.permutation(len(JITTERS))
    drawn = {}
    for number, (name, function) in enumerate(JITTERS.items()):
        bounds = getattr(step, name)
        if bounds is not None:
            drawn[number] = (function, draws.uniform(*bounds))
    for number in order:
        if number in drawn:
            change(picture, *drawn[number])
    return picture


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


def gaussian_blur(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    kernel_width, kernel_height = step.kernel_size
    if kernel_width // 2 >= picture.width or kernel_height // 2 >= picture.height:
        raise AsWritten("its kernel is larger than the image")
    picture.planes = filters.blurred(picture.planes, kernel_width, kernel_height, sigma=draws.uniform(*step.sigma))
    return picture


def random_sharpness(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if step.sharpness_factor < 0:
        raise AsWritten("its factor is negative")
    if draws.chance(step.p):
        change(picture, filters.with_sharpness, step.sharpness_factor)
    return picture


def random_solarise(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if not 0 <= step.threshold <= 255:
        raise AsWritten("its threshold is not a level")
    if draws.chance(step.p):
        picture.planes = colours.solarised(picture.planes, step.threshold)
    return picture


def random_posterise(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    if type(step.bits) is not int or not 0 <= step.bits <= 8:
        raise AsWritten("its `bits` is not from 0 to 8")
    if draws.chance(step.p):
        picture.planes = colours.posterised(picture.planes, step.bits)
    return picture


def at_random(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any, Any, Draws], Picture]:
    """Returns the form of a step that applies this function to the planes, with the probability `p`."""

    def form(step: Any, value: Any, draws: Draws) -> Picture:
        picture = picture_for(step, value)
        if draws.chance(step.p):
            picture.planes = function(picture.planes)
        return picture

    return form
