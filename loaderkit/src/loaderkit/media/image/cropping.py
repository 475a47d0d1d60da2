"""Which part of an image a crop takes, or an erasing step covers. Each draws as torchvision's step does."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from loaderkit.feeding.randomness import UNSEEDED, Draws
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop, Size

ATTEMPTS = 10  # of RandomResizedCrop and RandomErasing to draw a region that fits

Bounds = Sequence[float]  # the lowest and the highest


def draw_region(crop: Crop, width: int, height: int, draws: Draws = UNSEEDED) -> Region:
    """Returns the region that the crop takes."""
    if isinstance(crop, RandomCrop):
        return draw_random_region(width, height, crop.scale, crop.ratio, logarithms(*crop.ratio), draws)
    if isinstance(crop, CentreCrop):
        side = max(round(min(width, height) * crop.size[0] / crop.shorter_side), 1)
        return centred(side, side, width, height)
    return 0, 0, width, height


def centred(crop_width: int, crop_height: int, width: int, height: int) -> Region:
    """Returns a region of that size in the middle of the image."""
    left = (width - crop_width) // 2
    top = (height - crop_height) // 2
    return left, top, left + crop_width, top + crop_height


def draw_random_region(
    width: int, height: int, scale: Bounds, ratio: Bounds, log_ratio: Bounds, draws: Draws
) -> Region:
    """Returns the region of a RandomResizedCrop."""
    for _ in range(ATTEMPTS):
        crop_width, crop_height = _draw_sides(width * height, scale, log_ratio, draws)
        if 0 < crop_width <= width and 0 < crop_height <= height:
            return draw_place(crop_width, crop_height, width, height, draws)

    # None fitted, so it is the largest region in the middle whose ratio is allowed.
    if width / height < min(ratio):
        return centred(width, round(width / min(ratio)), width, height)
    if width / height > max(ratio):
        return centred(round(height * max(ratio)), height, width, height)
    return 0, 0, width, height


def draw_erased_region(step: Any, width: int, height: int, draws: Draws) -> Region | None:
    """Returns the region that a RandomErasing with a fixed colour covers, if any."""
    if not draws.chance(step.p):
        return None
    size = draw_erased_size(width, height, step.scale, logarithms(*step.ratio), draws)
    if size is None:
        return None
    rows, columns = size
    return draw_place(columns, rows, width, height, draws)


def draw_erased_size(width: int, height: int, scale: Bounds, log_ratio: Bounds, draws: Draws) -> Size | None:
    """Returns the size of a RandomErasing's region, or None if no attempt fitted."""
    for _ in range(ATTEMPTS):
        rows, columns = _draw_sides(width * height, scale, log_ratio, draws)  # its ratio is the height over the width
        if rows < height and columns < width:
            return rows, columns
    return None


def _draw_sides(whole_area: int, scale: Bounds, log_ratio: Bounds, draws: Draws) -> tuple[int, int]:
    """Returns two random side lengths. `scale` bounds their share of `whole_area`, and the ratio is first/second."""
    area = whole_area * draws.uniform(*scale)
    ratio = draws.log_uniform(*log_ratio)
    return round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))


def draw_place(columns: int, rows: int, width: int, height: int, draws: Draws) -> Region:
    """Returns a region of that size at a random place in the image."""
    top = draws.below(height - rows + 1)
    left = draws.below(width - columns + 1)
    return left, top, left + columns, top + rows


@lru_cache(maxsize=64, typed=True)
def logarithms(*ratio: float) -> list[float]:
    """Returns the logarithms of the ratio's bounds as torchvision computes them: for Python's numbers, in float32."""
    return torch.log(torch.tensor(ratio)).tolist()
