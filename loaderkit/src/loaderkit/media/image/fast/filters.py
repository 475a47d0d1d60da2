"""The arithmetic of blurring and sharpening."""

import math

import numpy as np

from loaderkit.media.image.fast.colours import offset_for, scaled

REACH = 4  # in standard deviations. The weights beyond it change a pixel by less than 0.02 levels.


def blurred(planes: np.ndarray, kernel_width: int, kernel_height: int, sigma: float) -> np.ndarray:
    """Returns the planes under a Gaussian blur. Beyond its edges, the image is mirrored."""
    across = _half_kernel(kernel_width, sigma)
    down = _half_kernel(kernel_height, sigma)
    margin_x = len(across) - 1
    margin_y = len(down) - 1
    padded = np.pad(planes, ((0, 0), (margin_y, margin_y), (margin_x, margin_x)), "reflect")
    _, height, width = planes.shape
    row_length = padded.shape[2]

    result = np.empty_like(planes)
    for plane, target in zip(padded, result, strict=True):
        # As one long row, the plane is filtered by whole-array sums. The margins then hold nonsense, and are cut off.
        values = plane.astype(np.float32).reshape(-1)
        values = _filtered(values, down, step=row_length)
        values[: len(values) - 2 * margin_x] = _filtered(values, across, step=1)
        target[...] = np.rint(values, out=values).reshape(height, row_length)[:, :width]
    return result


def _half_kernel(size: int, sigma: float) -> list[float]:
    """Returns the kernel's weights from its middle outwards."""
    radius = min(size // 2, math.floor(REACH * sigma + 0.5))
    weights = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(radius + 1)]
    total = 2 * sum(weights) - weights[0]
    return [weight / total for weight in weights]


def _filtered(values: np.ndarray, half_kernel: list[float], step: int) -> np.ndarray:
    """Returns the weighted sums of values that lie `step` apart, for each value that has all its neighbours."""
    start = (len(half_kernel) - 1) * step
    end = len(values) - start
    total = values[start:end] * half_kernel[0]
    pair = np.empty_like(total)
    for distance, weight in enumerate(half_kernel[1:], start=1):
        offset = distance * step
        np.add(values[start - offset : end - offset], values[start + offset : end + offset], out=pair)
        pair *= weight
        total += pair
    return total


def with_sharpness(planes: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    """Blends the planes with a smoothed copy. The outermost pixels stay as they are."""
    _, height, width = planes.shape
    if height <= 2 or width <= 2:
        return planes
    offsets = (offset_for(_smoothed(plane), factor, like_pillow) for plane in planes)
    return scaled(planes, factor, offsets)


def _smoothed(plane: np.ndarray) -> np.ndarray:
    """Returns the plane in float32, under a kernel of 3×3 ones with a 5 in the middle, and rounded to whole levels."""
    _, width = plane.shape
    smooth = plane.astype(np.uint16)
    values = smooth.reshape(-1)  # as one long row, so its first and last columns get nonsense
    columns = values[: -2 * width] + values[width:-width] + values[2 * width :]
    inner = values[width + 1 : -width - 1]
    inner *= 4
    inner += columns[:-2] + columns[1:-1] + columns[2:] + 6
    inner //= 13
    smooth[:, 0] = plane[:, 0]
    smooth[:, -1] = plane[:, -1]
    return smooth.astype(np.float32)
