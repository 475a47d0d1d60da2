"""Collating pictures, whose floats are computed straight into the batch, or later on the device."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from loaderkit.dataloader.to_device import ByteImages
from loaderkit.feeding.batches import Buffers
from loaderkit.media.image.batching import VALUES_IN_CACHE
from loaderkit.media.image.fast.picture import FloatPicture, realised


def collate_pictures(samples: list[Any], buffers: Buffers, as_bytes: bool) -> Any:
    """Returns what default_collate gives for (image, target) pairs. With `as_bytes`, images may be `ByteImages`."""
    pictures = [image for image, _ in samples]
    are_pictures = all(type(picture) is FloatPicture for picture in pictures)
    if not are_pictures or len({picture.planes.shape for picture in pictures}) != 1:
        return default_collate([(realised(image), target) for image, target in samples])
    images = _as_bytes(pictures, buffers) if as_bytes else _as_floats(pictures, buffers)
    return [images, default_collate([target for _, target in samples])]


def _as_floats(pictures: list[FloatPicture], buffers: Buffers) -> torch.Tensor:
    """Returns the normalised images. Small ones are normalised in groups that fit into the processor's cache."""
    first = pictures[0]
    images = buffers.tensor((len(pictures), *first.planes.shape), torch.float32)
    floats = images.numpy()
    are_alike = all(picture.scale is first.scale for picture in pictures)  # then they have the same shift too
    at_once = max(VALUES_IN_CACHE // first.planes.size, 1) if are_alike else 1
    for start in range(0, len(pictures), at_once):
        group = slice(start, start + at_once)
        for picture, values in zip(pictures[group], floats[group], strict=True):
            values[...] = picture.planes
        pictures[start].normalise(floats[group])
    for number, picture in enumerate(pictures):
        if picture.erased:
            picture.erase(floats[number])
    return images


def _as_bytes(pictures: list[FloatPicture], buffers: Buffers) -> ByteImages:
    levels = buffers.tensor((len(pictures), *pictures[0].planes.shape), torch.uint8)
    np.stack([picture.planes for picture in pictures], out=levels.numpy())
    erased = []
    for number, picture in enumerate(pictures):
        erased += [(number, region, torch.from_numpy(values)) for region, values in picture.erased]
    return ByteImages(
        levels=levels,
        scales=torch.from_numpy(np.stack([picture.scale for picture in pictures])),
        shifts=torch.from_numpy(np.stack([picture.shift for picture in pictures])),
        erased=erased,
    )
