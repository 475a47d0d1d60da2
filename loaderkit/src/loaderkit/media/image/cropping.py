"""Which part of an image a crop takes, or an erasing step covers."""

import math
from functools import cache
from typing import Any

import torch

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop

ATTEMPTS = 10  # of RandomResizedCrop and RandomErasing to draw a region that fits


def draw_region(crop: Crop, width: int, height: int, generator: torch.Generator | None = None) -> Region:
    """Returns the region that the crop takes. A random one is drawn from `generator`, or else from torch's own."""
    if isinstance(crop, RandomCrop):
        return _random_region(crop, width, height, generator)
    if isinstance(crop, CentreCrop):
        side = max(round(min(width, height) * crop.size[0] / crop.shorter_side), 1)
        return centred(side, side, width, height)
    return 0, 0, width, height


def centred(crop_width: int, crop_height: int, width: int, height: int) -> Region:
    """Returns a region of that size in the middle of the image."""
    left = (width - crop_width) // 2
    top = (height - crop_height) // 2
    return left, top, left + crop_width, top + crop_height


def _random_region(crop: RandomCrop, width: int, height: int, generator: torch.Generator | None) -> Region:
    """Makes exactly the same random draws as torchvision's RandomResizedCrop, which takes no generator."""
    for _ in range(ATTEMPTS):
        crop_width, crop_height = _draw_sides(width * height, crop.scale, crop.ratio, generator)
        if 0 < crop_width <= width and 0 < crop_height <= height:
            return _anywhere(crop_width, crop_height, width, height, generator)

    # None fitted, so it is the largest region in the middle whose ratio is allowed.
    if width / height < min(crop.ratio):
        return centred(width, round(width / min(crop.ratio)), width, height)
    if width / height > max(crop.ratio):
        return centred(round(height * max(crop.ratio)), height, width, height)
    return 0, 0, width, height


def draw_erased_region(step: Any, width: int, height: int, draws: Draws) -> Region | None:
    """Returns the region that a RandomErasing with a fixed colour covers, if any. It draws as that step does."""
    if not draws.chance(step.p):
        return None
    for _ in range(ATTEMPTS):
        # Unlike a crop's, its ratio is the height over the width.
        rows, columns = _draw_sides(width * height, step.scale, tuple(step.ratio), draws.torch_generator)
        if rows < height and columns < width:
            return _anywhere(columns, rows, width, height, draws.torch_generator)
    return None


def _draw_sides(
    whole_area: int, scale: tuple[float, float], ratio: tuple[float, float], generator: torch.Generator | None
) -> tuple[int, int]:
    """Returns two random side lengths. `scale` bounds their share of `whole_area`, and `ratio` bounds first/second."""
    number = torch.empty(1)
    area = whole_area * number.uniform_(*scale, generator=generator).item()
    drawn_ratio = number.uniform_(*_logarithms(ratio), generator=generator).exp_().item()
    return round(math.sqrt(area * drawn_ratio)), round(math.sqrt(area / drawn_ratio))


def _anywhere(columns: int, rows: int, width: int, height: int, generator: torch.Generator | None) -> Region:
    """Returns a region of that size at a random place in the image."""
    top = int(torch.randint(height - rows + 1, (1,), generator=generator))
    left = int(torch.randint(width - columns + 1, (1,), generator=generator))
    return left, top, left + columns, top + rows


@cache
def _logarithms(ratio: tuple[float, float]) -> list[float]:
    """Returns the logarithms of the ratio's bounds, computed in float32 as torchvision does."""
    return torch.log(torch.tensor(ratio)).tolist()
