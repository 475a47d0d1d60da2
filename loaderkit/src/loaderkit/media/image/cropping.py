"""Which part of an image a crop takes."""

import math
from functools import cache

import torch

from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop

ATTEMPTS = 10  # of RandomResizedCrop to draw a region that fits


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
    """Makes the very draws of torchvision's RandomResizedCrop, which takes no generator."""
    lowest, highest = _logarithms(crop.ratio)
    number = torch.empty(1)
    for _ in range(ATTEMPTS):
        area = width * height * number.uniform_(*crop.scale, generator=generator).item()
        ratio = number.uniform_(lowest, highest, generator=generator).exp_().item()
        crop_width = round(math.sqrt(area * ratio))
        crop_height = round(math.sqrt(area / ratio))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            top = int(torch.randint(height - crop_height + 1, (1,), generator=generator))
            left = int(torch.randint(width - crop_width + 1, (1,), generator=generator))
            return left, top, left + crop_width, top + crop_height

    # None fitted, so it is the largest region in the middle whose ratio is allowed.
    if width / height < min(crop.ratio):
        return centred(width, round(width / min(crop.ratio)), width, height)
    if width / height > max(crop.ratio):
        return centred(round(height * max(crop.ratio)), height, width, height)
    return 0, 0, width, height


@cache
def _logarithms(ratio: tuple[float, float]) -> list[float]:
    """Returns them in float32, as torchvision has them."""
    return torch.log(torch.tensor(ratio)).tolist()
