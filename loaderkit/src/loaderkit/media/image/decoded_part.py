"""Finding out how much of a JPEG a transform would decode, without decoding it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from loaderkit.media.image.boxes import Region
from loaderkit.media.image.photos import Photo


class DecodedPart(NamedTuple):
    region: Region  # of the image at its full size
    reduction: int  # the region is decoded at 1/reduction of its size


def part_decoded_by(work: Callable[[Photo], object], width: int, height: int) -> DecodedPart:
    """Returns the part of a JPEG of this size that `work` asks for. The work is stopped at that point."""
    photo = _EmptyJpeg(width, height)
    try:
        work(photo)
    except _PixelsNeeded:
        return photo.part
    return DecodedPart((0, 0, width, height), reduction=1)


class _PixelsNeeded(Exception):
    """Stops the work when it first needs pixels."""


class _EmptyJpeg(Photo):
    """A JPEG that has only a size. It notes which of its pixels are asked for."""

    is_jpeg = True

    def __init__(self, width: int, height: int) -> None:
        self.width = width
        self.height = height
        self.part = DecodedPart((0, 0, width, height), reduction=1)

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        self.part = DecodedPart(region, by)
        raise _PixelsNeeded

    def as_image(self) -> Image.Image:
        raise _PixelsNeeded
