"""Delivered pixels against a plain Pillow decode. Errors are mean absolute ones, in levels of 0 to 255."""

import io

import numpy as np
from PIL import Image

from loaderbench.schema.findings import Code, Finding

TOLERANCE = 4.0  # JPEG decoders round and upsample colour differently
RESIZED_TOLERANCE = 6.0  # and resampling filters differ, so resized images are compared in blocks
BLOCK = 4
SLIVER = 32  # px; when a random crop so thin is enlarged, a block has too few of its pixels to even filters out

Region = tuple[float, float, float, float]


def reference(jpeg: bytes, region: Region, size: int) -> np.ndarray:
    image = Image.open(io.BytesIO(jpeg))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box=region), np.float32)


def to_levels(image: np.ndarray, mean: list[float], std: list[float]) -> np.ndarray:
    """Undo the normalisation: from C×H×W to H×W×C."""
    levels = (image.transpose(1, 2, 0) * np.array(std, np.float32) + np.array(mean, np.float32)) * 255
    return np.nan_to_num(levels, nan=1e6, posinf=1e6, neginf=1e6)


def difference(first: np.ndarray, second: np.ndarray, resized: bool) -> float:
    error = first - second
    if resized:
        rows, columns = (max(side // BLOCK, 1) for side in error.shape[:2])
        error = error[: rows * BLOCK, : columns * BLOCK]
        error = error.reshape(rows, -1, columns, error.shape[1] // columns, error.shape[2]).mean((1, 3))
    return float(np.abs(error).mean())


def is_sliver(region: Region, size: int) -> bool:
    left, top, right, bottom = region
    return min(right - left, bottom - top) < min(size, SLIVER)


def fault(levels: np.ndarray, expected: np.ndarray, resized: bool, sliver: bool = False) -> Finding | None:
    if channels_swapped(levels, expected, resized):
        return Finding(Code.CHANNELS_SWAPPED, "red and blue are swapped")
    tolerance = (RESIZED_TOLERANCE if resized else TOLERANCE) * (2 if sliver else 1)
    if difference(levels, expected, resized) > tolerance:
        return Finding(Code.WRONG_PIXELS, f"pixels are off by more than {tolerance:g}/255")
    return None


def channels_swapped(levels: np.ndarray, expected: np.ndarray, resized: bool) -> bool:
    """Clearly closer to BGR than to RGB, which a dull image can be while within the tolerance."""
    return difference(levels, expected, resized) > 2 * difference(levels, expected[..., ::-1], resized) + 1


def find_cutout(levels: np.ndarray, mean: list[float], side: int) -> np.ndarray | None:
    """A mask of the pixels that have the fill colour, if they hold a whole square."""
    filled = (np.abs(levels - np.array(mean, np.float32) * 255) < 1).all(axis=2)
    sums = np.pad(filled.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    squares = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    if squares.max() < side * side:
        return None
    top, left = np.unravel_index(squares.argmax(), squares.shape)
    mask = np.zeros_like(filled)
    # Where the picture itself has the fill colour, the square's place is uncertain by up to a side.
    near = np.s_[max(top - side, 0) : top + 2 * side, max(left - side, 0) : left + 2 * side]
    mask[near] = filled[near]
    return mask
