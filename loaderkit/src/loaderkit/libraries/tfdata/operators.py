"""Decoding and augmenting one image with TensorFlow's operators, to the pixels that torchvision gives.

An image is H×W×3 uint8 between any two steps, as it is with Pillow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from loaderkit.libraries.tfdata.regions import GraphDraws, Window
from loaderkit.libraries.tfdata.runtime import tf
from loaderkit.libraries.tfdata.store import Sample
from loaderkit.media.image.decoding import REDUCTIONS
from loaderkit.media.image.photos import LARGE_PIXELS
from loaderkit.media.image.steps import Normalise, Size

JPEG_SETTINGS = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}  # its default method is less exact than Pillow's
WHITE = 255


def decoded(sample: Sample, encoding: str) -> Any:
    """Returns the whole image."""
    if encoding == "ppm":  # the pixels end the file
        height, width = tf.unstack(tf.cast(sample.extent, tf.int32))
        pixels = tf.io.decode_raw(sample.encoded, tf.uint8)[-height * width * 3 :]
        return tf.reshape(pixels, [height, width, 3])
    return tf.io.decode_jpeg(sample.encoded, **JPEG_SETTINGS)  # it decodes a PNG too


def cropped(sample: Sample, encoding: str, window: Window) -> Any:
    """Decodes the whole image, and returns the window."""
    start, stop = window.start_and_stop()
    return decoded(sample, encoding)[start[0] : stop[0], start[1] : stop[1]]


def only_window_decoded(sample: Sample, encoding: str, window: Window, least_sides: Size | None) -> Any:
    """Returns what `cropped` does, but decodes no more of a JPEG than the window.

    Given `least_sides`, a large JPEG is decoded at the smallest scale that leaves the window at least that large.
    """
    if encoding not in ("jpeg", "mixed"):
        return cropped(sample, encoding, window)

    def at_scale(factor: int) -> Any:
        start, stop = window.reduced(factor).start_and_stop()
        corner_and_sides = tf.concat([start, stop - start], axis=0)
        return tf.io.decode_and_crop_jpeg(sample.encoded, corner_and_sides, ratio=factor, **JPEG_SETTINGS)

    def from_jpeg() -> Any:
        if least_sides is None:
            return at_scale(1)
        is_large = tf.reduce_prod(sample.extent) >= LARGE_PIXELS
        greatest_factor = tf.where(is_large, tf.reduce_min(window.sides / least_sides), 1)
        too_great = tf.reduce_sum(tf.cast(greatest_factor < REDUCTIONS, tf.int32))  # the greatest factors come first
        return tf.switch_case(too_great, [partial(at_scale, factor) for factor in (*REDUCTIONS, 1)])

    if encoding == "jpeg":
        return from_jpeg()
    return tf.cond(tf.io.is_jpeg(sample.encoded), from_jpeg, partial(cropped, sample, encoding, window))


def resized(image: Any, size: Size, tuned: bool) -> Any:
    """Returns the image in that size, with antialiasing, which TensorFlow leaves out by default."""
    resize = partial(tf.image.resize, image, size)
    if not tuned:
        return _rounded(resize(antialias=True))
    # Antialiasing changes nothing where no side shrinks, and the operator without it takes under a third of the time.
    shrinks = tf.reduce_any(tf.shape(image)[:2] > size)
    return _rounded(tf.cond(shrinks, partial(resize, antialias=True), resize))


def _rounded(levels: Any) -> Any:
    """Returns floats from 0 to 255 as the nearest uint8. A cast alone rounds down."""
    return tf.cast(levels + 0.5, tf.uint8)


def flipped(image: Any, flip: Any) -> Any:
    return tf.cond(flip, lambda: tf.reverse(image, axis=[1]), lambda: image)


def jittered(image: Any, magnitudes: dict[str, float], draws: GraphDraws) -> Any:
    """Returns the image after a ColorJitter, whose changes come in a random order."""
    amounts = {}
    for name, most in magnitudes.items():
        low, high = (-most, most) if name == "hue" else (max(1 - most, 0), 1 + most)
        amounts[name] = draws.uniform([], low, high)
    for choice in tf.unstack(tf.argsort(draws.uniform([len(amounts)])), num=len(amounts)):
        changes = [partial(COLOUR_CHANGES[name], image, amount) for name, amount in amounts.items()]
        image = tf.switch_case(choice, changes)
    return image


# TensorFlow's `adjust_brightness` adds, its `adjust_contrast` takes each channel's own mean, and its
# `adjust_saturation` works in HSV. torchvision blends the image with black, its mean grey or its greys, so these do.


def _with_brightness(image: Any, factor: Any) -> Any:
    return _blended(tf.cast(image, tf.float32), 0, factor)


def _with_contrast(image: Any, factor: Any) -> Any:
    levels = tf.cast(image, tf.float32)
    return _blended(levels, tf.round(tf.reduce_mean(tf.image.rgb_to_grayscale(levels))), factor)


def _with_saturation(image: Any, factor: Any) -> Any:
    levels = tf.cast(image, tf.float32)
    return _blended(levels, tf.math.rint(tf.image.rgb_to_grayscale(levels)), factor)


def _with_hue(image: Any, shift: Any) -> Any:
    return _rounded(tf.image.adjust_hue(tf.cast(image, tf.float32), shift))


def _blended(levels: Any, base: Any, factor: Any) -> Any:
    """Returns the levels at `factor` times their distance from `base`, rounded down as Pillow does."""
    return tf.cast(tf.clip_by_value(base + factor * (levels - base), 0, WHITE), tf.uint8)


COLOUR_CHANGES: dict[str, Callable[[Any, Any], Any]] = {
    "brightness": _with_brightness,
    "contrast": _with_contrast,
    "saturation": _with_saturation,
    "hue": _with_hue,
}


def normalised(image: Any, normalise: Normalise) -> Any:
    return (tf.cast(image, tf.float32) / WHITE - normalise.mean) / normalise.std


def filled(image: Any, window: Window, colour: list[int]) -> Any:
    """Returns the image with that colour in the window."""
    start, stop = window.start_and_stop()
    patch = tf.broadcast_to(tf.constant(colour, image.dtype), tf.concat([stop - start, [3]], axis=0))
    return tf.raw_ops.TensorStridedSliceUpdate(input=image, begin=start, end=stop, strides=[1, 1], value=patch)
