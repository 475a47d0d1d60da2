"""Comparing delivered pixels with a plain Pillow decode.

Images are H×W×C here, in *levels* of 0 to 255. An error is the mean absolute difference.
"""

import io

import numpy as np
from PIL import Image

from loaderbench.schema.findings import Code, Finding

TOLERANCE = 4.0  # JPEG decoders round and upsample colour differently
RESIZED_TOLERANCE = 6.0  # resampling filters differ too
BLOCK = 4  # resized images are compared by the means of blocks with this side
# Pixels. A thinner crop that is enlarged gets twice the tolerance, as a block then covers too few source pixels to
# average out the differences between filters.
SLIVER = 32
FAR_OFF = 1e6  # stands in for a value that is not finite

Region = tuple[float, float, float, float]  # left, top, right, bottom


def reference(jpeg: bytes, region: Region, size: int) -> np.ndarray:
    """Returns a region of the image, resized to size × size."""
    image = Image.open(io.BytesIO(jpeg))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box=region), np.float32)


def to_levels(image: np.ndarray, mean: list[float], std: list[float]) -> np.ndarray:
    """Returns the levels of a normalised C×H×W image."""
    levels = (image.transpose(1, 2, 0) * np.array(std, np.float32) + np.array(mean, np.float32)) * 255
    return np.nan_to_num(levels, nan=FAR_OFF, posinf=FAR_OFF, neginf=FAR_OFF)


def difference(first: np.ndarray, second: np.ndarray, resized: bool) -> float:
    """Returns the error between two images."""
    error = first - second
    if resized:
        error = _block_means(error)
    return float(np.abs(error).mean())


def _block_means(image: np.ndarray) -> np.ndarray:
    rows = max(image.shape[0] // BLOCK, 1)
    columns = max(image.shape[1] // BLOCK, 1)
    image = image[: rows * BLOCK, : columns * BLOCK]
    height, width, channels = image.shape
    return image.reshape(rows, height // rows, columns, width // columns, channels).mean(axis=(1, 3))


def is_sliver(region: Region, size: int) -> bool:
    """Returns whether a crop is very thin, and is enlarged to get to this size."""
    left, top, right, bottom = region
    return min(right - left, bottom - top) < min(size, SLIVER)


def fault(levels: np.ndarray, expected: np.ndarray, resized: bool, sliver: bool = False) -> Finding | None:
    """Returns what is wrong with an image, or None if it is within the tolerance of the expected one."""
    if channels_swapped(levels, expected, resized):
        return Finding(Code.CHANNELS_SWAPPED, "red and blue are swapped")
    tolerance = RESIZED_TOLERANCE if resized else TOLERANCE
    if sliver:
        tolerance *= 2
    if difference(levels, expected, resized) > tolerance:
        return Finding(Code.WRONG_PIXELS, f"pixels are off by more than {tolerance:g}/255")
    return None


def channels_swapped(levels: np.ndarray, expected: np.ndarray, resized: bool) -> bool:
    """Returns whether an image is clearly closer to BGR than to RGB.

    This is checked separately, as an image with little colour can be swapped and still be within the tolerance.
    """
    error_as_rgb = difference(levels, expected, resized)
    error_as_bgr = difference(levels, expected[..., ::-1], resized)
    return error_as_rgb > 2 * error_as_bgr + 1


def find_cutout(levels: np.ndarray, mean: list[float], side: int) -> np.ndarray | None:
    """Returns a mask of the cutout, or None if no square of this side has the fill colour, which is `mean`."""
    filled = (np.abs(levels - np.array(mean, np.float32) * 255) < 1).all(axis=2)
    # A summed-area table gives the number of filled pixels in every square at once.
    sums = np.pad(filled.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    filled_in_square = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    if filled_in_square.max() < side * side:
        return None
    top, left = np.unravel_index(filled_in_square.argmax(), filled_in_square.shape)
    mask = np.zeros_like(filled)
    # Where the picture itself has the fill colour, the square's place is uncertain by up to a side.
    near = np.s_[max(top - side, 0) : top + 2 * side, max(left - side, 0) : left + 2 * side]
    mask[near] = filled[near]
    return mask
