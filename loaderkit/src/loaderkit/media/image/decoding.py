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

Encoded = bytes | np.ndarray  # the image's file, or its H×W×3 pixels if it has been decoded already

RAW_HEADER = re.compile(rb"P6\n(\d+) (\d+)\n255\n")  # of a PPM file, as Pillow writes it
ROWS_BELOW = 16  # extra rows decoded below a crop, as a row's colours depend on the next rows
REDUCTIONS = (8, 4, 2)  # a JPEG can be decoded at an eighth, a quarter or a half of its size
SCALED_NOTE = "large JPEGs are decoded at the scale that their crop needs"

# torch warns of read-only buffers, but the decoder only reads its input.
warnings.filterwarnings("ignore", "The given (buffer|NumPy array) is not writable")


def open_image(source: Encoded | Image.Image) -> Image.Image:
    """Returns the image as Pillow's. A file is decoded only once its pixels are needed."""
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    return Image.open(io.BytesIO(source))


def decode(encoded: Encoded) -> torch.Tensor:
    """Returns the image's H×W×3 pixels. Other threads can run meanwhile."""
    if isinstance(encoded, np.ndarray):
        return torch.from_numpy(encoded)
    header = RAW_HEADER.match(encoded)
    if header:
        pixels = torch.frombuffer(encoded, dtype=torch.uint8, offset=header.end())
        return pixels.view(int(header[2]), int(header[1]), 3)
    from torchvision.io import decode_image

    return decode_image(torch.frombuffer(encoded, dtype=torch.uint8)).permute(1, 2, 0)


class Photo:
    """An image whose size is known. A JPEG is not decoded until its crop is known too."""

    def __init__(self, source: Encoded) -> None:
        self.source = source
        self.pixels: torch.Tensor | None = None
        sides: Any = None if isinstance(source, np.ndarray) else jpeg_size(source)
        if sides is None:
            self.pixels = decode(source)
            sides = self.pixels.shape[:2]
        self.height, self.width = sides

    def crop(self, region: Region, size: Size) -> torch.Tensor:
        """Returns the region's pixels, in at least that size unless the region itself is smaller."""
        left, top, right, bottom = region
        if self.pixels is not None:
            return self.pixels[top:bottom, left:right]
        factor = reduction(bottom - top, right - left, size)
        if factor == 1:
            return decode(self.source)[top:bottom, left:right]
        reduced = open_reduced(down_to(self.source, bottom), factor)
        cropped = reduced.crop((left / factor, top / factor, right / factor, bottom / factor))
        return torch.from_numpy(np.asarray(cropped))


def reduction(height: int, width: int, size: Size) -> int:
    """Returns the greatest factor by which a JPEG's decoder can reduce a region and leave it at least `size`."""
    most = min(height // size[0], width // size[1])
    for factor in REDUCTIONS:
        if most >= factor:
            return factor
    return 1


def open_reduced(jpeg: Encoded, by: int) -> Image.Image:
    """Opens a JPEG so that it is decoded smaller by that factor."""
    image = open_image(jpeg)
    image.draft("RGB", (image.width // by, image.height // by))
    return image


def jpeg_size(data: bytes) -> Size | None:
    """Returns a JPEG's height and width, or None for any other file.

    Pillow would take thirty times as long, and hold up the other threads.
    """
    place = height_place(data)
    return struct.unpack_from(">HH", data, place) if place else None


def height_place(data: Any) -> int:
    """Returns where a JPEG's header has its height and then its width, or 0 for any other file. numba compiles it."""
    if len(data) <= 2 or data[0] != 0xFF or data[1] != 0xD8:
        return 0
    place = 2
    while place + 9 <= len(data) and data[place] == 0xFF:
        if 0xC0 <= data[place + 1] <= 0xC2:  # the frame: baseline, extended or progressive
            return place + 5
        place += 2 + 256 * data[place + 2] + data[place + 3]  # past the marker, and the segment's length
    return 0


def down_to(jpeg: Any, bottom: int) -> bytes:
    """Returns the JPEG with a lower height in its header, so that a decoder stops soon after that row."""
    place = height_place(jpeg)
    whole = memoryview(jpeg)
    [height] = struct.unpack_from(">H", whole, place)
    lower = struct.pack(">H", min(height, bottom + ROWS_BELOW))
    return b"".join([whole[:place], lower, whole[place + 2 :]])
