"""Images whose size is known, and of which no more is decoded or copied than a crop needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.media.image import arrays
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.decoding import (
    RAW_HEADER,
    Encoded,
    decode,
    decode_jpeg,
    down_to,
    has_end,
    is_progressive,
    jpeg_size,
    open_image,
    reduction,
)
from loaderkit.media.image.steps import Size

LARGE_PIXELS = 1_000_000  # a smaller JPEG is never decoded at a smaller scale
MARGIN = 2  # a region that is decoded at a smaller scale stays this many times as large as it is to become
ROWS_NEEDED = 2  # a row's colours depend on so many rows below it, counted at the scale of the decoding
ROWS_SMOOTHED = 32  # and on so many more in a progressive JPEG that lacks some scans, whose blocks the decoder smooths


class Photo:
    """An RGB image. arrays.py says what its pixels are."""

    width: int
    height: int
    is_jpeg = False  # if true, it can be decoded at a smaller scale
    margin = MARGIN

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        """Returns the region's pixels, smaller by a factor from `reduction`. They must not be changed."""
        raise NotImplementedError

    def as_image(self) -> Image.Image:
        """Returns the whole image, as Pillow would have given it."""
        raise NotImplementedError

    def metadata(self) -> dict[Any, Any]:
        """Returns what Pillow has as the image's `info`."""
        return self.as_image().info

    def reduction(self, region: Region, size: Size) -> int:
        """Returns the factor by which the region is decoded smaller, if it is then resized to `size`."""
        if not self.is_jpeg or whole_reduction(self.height, self.width, size) == 1:
            return 1
        left, top, right, bottom = region
        return reduction(bottom - top, right - left, (self.margin * size[0], self.margin * size[1]))

    def resized(self, region: Region, size: Size, interpolation: str = "bilinear") -> np.ndarray:
        """Returns the region's pixels in that size."""
        return arrays.resize(self.pixels(region, self.reduction(region, size)), size, interpolation)


class ArrayPhoto(Photo):
    """Pixels that have been decoded already."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.height, self.width, _ = array.shape

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        return cut_out(self.array, region)

    def as_image(self) -> Image.Image:
        return arrays.to_pillow(self.array)

    def metadata(self) -> dict[Any, Any]:
        return {}


class PillowPhoto(Photo):
    """An RGB image of Pillow's."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.width, self.height = image.size

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        return arrays.from_pillow(self.image, region)

    def as_image(self) -> Image.Image:
        return self.image


class JpegPhoto(Photo):
    """A JPEG that has not been decoded yet. `with_pillow` decodes it in the usual way, or raises Pillow's error."""

    is_jpeg = True

    def __init__(self, jpeg: bytes, size: Size, with_pillow: Callable[[], Image.Image]) -> None:
        self.jpeg = jpeg
        self.height, self.width = size
        self.with_pillow = with_pillow
        self._whole: np.ndarray | None = None

    def decode_now(self) -> None:
        """Decodes all of it before its crop is known, unless it is so large that the crop may allow a smaller scale."""
        if self.width * self.height < LARGE_PIXELS:
            self._whole = decode_jpeg(self.jpeg, (self.height, self.width))

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        if self._whole is not None:
            return cut_out(self._whole, region)
        *_, bottom = region
        rows = self._rows_to_decode(bottom, by)
        upper_part = decode_jpeg(down_to(self.jpeg, rows), (rows, self.width), by)
        if upper_part is None:
            upper_part = arrays.from_pillow(self.with_pillow().reduce(by))
        return cut_out(upper_part, region, by)

    def _rows_to_decode(self, bottom: int, by: int) -> int:
        """Returns how many rows give Pillow's pixels, or Pillow's error, for those above `bottom`."""
        if not has_end(self.jpeg):
            return self.height  # the decoder notices that a file is cut off only if it needs the missing part
        below = ROWS_NEEDED * by + (ROWS_SMOOTHED if is_progressive(self.jpeg) else 0)
        return min(bottom + below, self.height)

    def as_image(self) -> Image.Image:
        if self._whole is None:
            return self.with_pillow()
        image = arrays.to_pillow(self._whole)
        image.info = self.metadata()
        return image

    def metadata(self) -> dict[Any, Any]:
        return open_image(self.jpeg).info


def whole_reduction(height: int, width: int, size: Size) -> int:
    """Returns the factor by which a JPEG is decoded smaller, if all of it is resized to `size`."""
    if width * height < LARGE_PIXELS:
        return 1
    return reduction(height, width, (MARGIN * size[0], MARGIN * size[1]))


def cut_out(pixels: np.ndarray, region: Region, by: int = 1) -> np.ndarray:
    """Returns a view of a region, from pixels that are smaller by that factor than the image that it refers to."""
    left, top, right, bottom = region if by == 1 else [round(edge / by) for edge in region]
    return pixels[top:bottom, left:right]


def photo_of(source: Encoded | Image.Image) -> Photo:
    """Returns the photo for an RGB image's file, or for its pixels."""
    if isinstance(source, Image.Image):
        return PillowPhoto(source)
    if isinstance(source, np.ndarray) or RAW_HEADER.match(source):
        return ArrayPhoto(decode(source))
    size = jpeg_size(source)
    if size is None:
        return PillowPhoto(open_image(source))
    return JpegPhoto(source, size, with_pillow=lambda: open_image(source).convert("RGB"))
