"""Making an image smaller."""

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

from PIL import Image

from loaderkit.media.image.formats import encode, format_of

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

QUALITY = 90
BYTES_PER_PIXEL = {"jpeg": 0.4, "ppm": 3}  # the first is a photo's, roughly


def shrink_image(encoded: bytes, how: "Shrink") -> bytes:
    """Returns the image's file in the smaller size and in the other encoding."""
    image = Image.open(io.BytesIO(encoded))
    size = how.size_for(*image.size)
    if size == image.size and how.encoding == "jpeg" and format_of(image) == "JPEG":
        return encoded  # encoding it again would only lose more
    # A JPEG is decoded at no less than twice the new size, which is quicker and looks the same.
    drafted = image.draft("RGB", (2 * size[0], 2 * size[1]))
    region = drafted[1] if drafted else None
    small = image.resize(size, Image.Resampling.BICUBIC, region)
    small.info.clear()
    return encode(small, how.encoding, quality=QUALITY).encoded


def likely_bytes(sizes: Iterable[tuple[int, int]], how: "Shrink") -> float:
    """Returns roughly how many bytes images of these sizes take once they are shrunk."""
    return how.pixels_of(sizes) * BYTES_PER_PIXEL[how.encoding]
