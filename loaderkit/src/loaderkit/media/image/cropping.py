"""Which part of an image a crop takes."""

import torch

from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop


def draw_region(crop: Crop, width: int, height: int) -> Region:
    """A random one takes the very numbers from torch's generator that torchvision's step would."""
    if isinstance(crop, RandomCrop):
        from torchvision.transforms import RandomResizedCrop

        like = torch.empty(3, height, width, device="meta")
        top, left, height, width = RandomResizedCrop.get_params(like, crop.scale, crop.ratio)
        return left, top, left + width, top + height
    if isinstance(crop, CentreCrop):
        side = max(round(min(width, height) * crop.size[0] / crop.shorter_side), 1)
        left, top = (width - side) // 2, (height - side) // 2
        return left, top, left + side, top + side
    return 0, 0, width, height
