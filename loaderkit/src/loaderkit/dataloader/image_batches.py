"""Collating pictures, whose floats are computed straight into the batch, or later on the device."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from loaderkit.dataloader.to_device import ByteImages
from loaderkit.feeding.batches import Buffers
from loaderkit.media.image import arrays
from loaderkit.media.image.fast.picture import FloatPicture, realised


def collate_pictures(samples: list[Any], buffers: Buffers, as_bytes: bool) -> Any:
    """Returns what default_collate gives for (image, target) pairs. With `as_bytes`, images may be `ByteImages`."""
    pictures = [image for image, _ in samples]
    if not samples or not all(type(image) is FloatPicture and image.shape == pictures[0].shape for image in pictures):
        return default_collate([(realised(image), target) for image, target in samples])
    images = _as_bytes(pictures, buffers) if as_bytes else _as_floats(pictures, buffers)
    return [images, default_collate([target for _, target in samples])]


def _as_floats(pictures: list[FloatPicture], buffers: Buffers) -> torch.Tensor:
    images = buffers.tensor((len(pictures), *pictures[0].shape), torch.float32)
    for picture, floats in zip(pictures, images.numpy(), strict=True):
        picture.write_to(floats)
    return images


def _as_bytes(pictures: list[FloatPicture], buffers: Buffers) -> ByteImages:
    levels = buffers.tensor((len(pictures), *pictures[0].shape), torch.uint8)
    erased = []
    for number, (picture, planes) in enumerate(zip(pictures, levels.numpy(), strict=True)):
        planes[...] = arrays.to_planes(picture.pixels)
        erased += [(number, region, torch.from_numpy(values)) for region, values in picture.erased]
    return ByteImages(
        levels=levels,
        scales=torch.from_numpy(np.stack([picture.scale for picture in pictures])),
        shifts=torch.from_numpy(np.stack([picture.shift for picture in pictures])),
        erased=erased,
    )
