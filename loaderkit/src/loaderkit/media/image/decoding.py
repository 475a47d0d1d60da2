"""From an image's bytes to its pixels, with no more work than its crop needs."""

import io
import re
import struct
import warnings
from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import Size

Encoded = bytes | np.ndarray  # the image's file, or H×W×3 pixels from a library that decodes for itself

RAW_HEADER = re.compile(rb"P6\n(\d+) (\d+)\n255\n")  # of a PPM file, as Pillow writes it
ROWS_BELOW = 16  # a row's colours depend on the next ones
SCALED_NOTE = "large JPEGs are decoded at the scale that their crop needs"

# The decoder only reads its input.
warnings.filterwarnings("ignore", "The given (buffer|NumPy array) is not writable")


def open_image(source: Encoded | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    return Image.fromarray(source) if isinstance(source, np.ndarray) else Image.open(io.BytesIO(source))


def decode(encoded: Encoded) -> torch.Tensor:
    """H×W×3 pixels. It lets other threads run meanwhile."""
    if isinstance(encoded, np.ndarray):
        return torch.from_numpy(encoded)
    if header := RAW_HEADER.match(encoded):
        pixels = torch.frombuffer(encoded, dtype=torch.uint8, offset=header.end())
        return pixels.view(int(header[2]), int(header[1]), 3)
    from torchvision.io import decode_image

    return decode_image(torch.frombuffer(encoded, dtype=torch.uint8)).permute(1, 2, 0)


class Photo:
    """An image whose size is known. A JPEG waits to be decoded until its crop is known too."""

    def __init__(self, source: Encoded) -> None:
        self.source, size = source, None if isinstance(source, np.ndarray) else jpeg_size(source)
        self.pixels = None if size else decode(source)
        sides: Any = size if self.pixels is None else self.pixels.shape[:2]
        self.height, self.width = sides

    def crop(self, region: Region, size: Size) -> torch.Tensor:
        """The region's pixels, in at least that size unless it is smaller itself."""
        left, top, right, bottom = region
        if self.pixels is None and (by := reduction(bottom - top, right - left, size)) > 1:
            reduced = open_reduced(down_to(self.source, bottom), by).crop(
                (left / by, top / by, right / by, bottom / by)
            )
            return torch.from_numpy(np.asarray(reduced))
        return (decode(self.source) if self.pixels is None else self.pixels)[top:bottom, left:right]


def reduction(height: int, width: int, size: Size) -> int:
    """A JPEG can be decoded at a half, a quarter or an eighth of its size."""
    most = min(height // size[0], width // size[1])
    return 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1


def open_reduced(jpeg: Encoded, by: int) -> Image.Image:
    image = open_image(jpeg)
    image.draft("RGB", (image.width // by, image.height // by))
    return image


def jpeg_size(data: bytes) -> Size | None:
    """None for any other file. Pillow would take thirty times as long, and hold up the other threads."""
    return struct.unpack_from(">HH", data, place) if (place := height_place(data)) else None


def height_place(data: Any) -> int:
    """Where a JPEG's header has its height, and then its width. 0 for any other file. numba can compile this."""
    place = 2 if len(data) > 2 and data[0] == 0xFF and data[1] == 0xD8 else len(data)
    while place + 9 <= len(data) and data[place] == 0xFF:
        if 0xC0 <= data[place + 1] <= 0xC2:  # the frame: baseline, extended or progressive
            return place + 5
        place += 2 + 256 * data[place + 2] + data[place + 3]
    return 0


def down_to(jpeg: Any, bottom: int) -> bytes:
    """The JPEG with a lower height in its header, so that a decoder stops soon after that row."""
    place, whole = height_place(jpeg), memoryview(jpeg)
    height = min(struct.pack(">H", min(bottom + ROWS_BELOW, 65535)), bytes(whole[place : place + 2]))
    return b"".join([whole[:place], height, whole[place + 2 :]])
