"""From an image's bytes to its pixels."""

import io
import math
import re
import struct
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.media.image.arrays import PADDED, pillow_view
from loaderkit.media.image.steps import Size

Encoded = bytes | np.ndarray  # the image's file, or its H×W×3 pixels if it has been decoded already

RAW_HEADER = re.compile(rb"P6\n(\d+) (\d+)\n255\n")  # of a PPM file, as Pillow writes it
ROWS_BELOW = 16  # extra rows decoded below a crop, as a row's colours depend on the next rows
REDUCTIONS = (8, 4, 2)  # a JPEG can be decoded at an eighth, a quarter or a half of its size
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
SCALED_NOTE = "large JPEGs are decoded at the scale that their crop needs"


def open_image(source: Encoded | Image.Image) -> Image.Image:
    """Returns the image as Pillow's. A file is decoded only once its pixels are needed."""
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    return Image.open(io.BytesIO(source))


def decode(encoded: Encoded) -> np.ndarray:
    """Returns an RGB image's H×W×3 pixels, which may be read-only. Other threads can run meanwhile."""
    if isinstance(encoded, np.ndarray):
        return encoded
    header = RAW_HEADER.match(encoded)
    if header:
        pixels = np.frombuffer(encoded, np.uint8, offset=header.end())
        return pixels.reshape(int(header[2]), int(header[1]), 3)
    return np.asarray(open_image(encoded))


def decode_jpeg(jpeg: bytes, size: Size, by: int = 1) -> np.ndarray | None:
    """Returns a JPEG's pixels with padding, smaller by that factor, or None if it is damaged.

    `size` must be the one that `jpeg_size` gives. This calls Pillow's decoder directly, so the pixels are Pillow's. It
    saves parsing the metadata, and two copies of the image.
    """
    height = math.ceil(size[0] / by)
    width = math.ceil(size[1] / by)
    pixels = np.empty((height, width, PADDED), np.uint8)
    image = pillow_view(pixels)
    # `image.frombytes` runs the same decoder, but from Pillow 13 on it writes into a copy of `pixels`.
    try:
        # These are the arguments that Pillow gives it. Only libjpeg-turbo would understand "RGBX" as the second.
        decoder = Image.core.jpeg_decoder(image.mode, "RGB", "", by, 0)  # type: ignore[attr-defined]
        decoder.setimage(image.im, (0, 0, width, height))
        consumed, error_code = decoder.decode(jpeg)
    except (ValueError, OSError):
        return None
    has_finished = consumed < 0
    return pixels if has_finished and error_code == 0 else None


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
    """Returns the height and width of a usual JPEG in colour or grey, or None for any other file.

    Pillow would take thirty times as long, and hold up the other threads. An image that is so large that Pillow warns
    of it, or refuses it, is not usual.
    """
    place = height_place(data)
    if not place:
        return None
    bits, height, width, colours = struct.unpack_from(">BHHB", data, place - 1)
    is_usual = bits == 8 and colours in (1, 3) and 0 < height * width <= (Image.MAX_IMAGE_PIXELS or math.inf)
    return (height, width) if is_usual else None


def height_place(data: Any) -> int:
    """Returns where a JPEG's header has its height and then its width, or 0 for any other file. numba compiles it.

    It passes only over segments that the decoder is sure to pass over in the same way. So both find the same size,
    which the decoder's buffer is made for. The decoder refuses a table whose length is wrong, and a second frame.
    """
    if len(data) <= 2 or data[0] != 0xFF or data[1] != 0xD8:
        return 0
    place = 2
    while place + 10 <= len(data) and data[place] == 0xFF:
        marker = data[place + 1]
        if 0xC0 <= marker <= 0xC2:  # the frame: baseline, extended or progressive
            return place + 5
        is_table = marker == 0xC4 or marker == 0xDB or marker == 0xDD
        is_metadata = 0xE0 <= marker <= 0xEF or marker == 0xFE
        length = 256 * data[place + 2] + data[place + 3]
        if length < 2 or not (is_table or is_metadata):
            return 0
        place += 2 + length
    return 0


def is_progressive(jpeg: bytes) -> bool:
    """Returns whether a JPEG that `jpeg_size` accepts is progressive."""
    frame_marker = jpeg[height_place(jpeg) - 4]
    return frame_marker == 0xC2


def has_end(jpeg: bytes) -> bool:
    """Returns whether an end marker follows the JPEG's last scan. A file that has been cut off has none."""
    if jpeg[-2:] == END_OF_IMAGE:
        return True
    data = bytes(jpeg)  # a library may give a view of its memory
    return data.rfind(END_OF_IMAGE) > data.rfind(START_OF_SCAN)


def down_to(jpeg: Any, rows: int) -> bytes:
    """Returns the JPEG with this height in its header, so that a decoder stops after so many rows."""
    place = height_place(jpeg)
    whole = memoryview(jpeg)
    return b"".join([whole[:place], struct.pack(">H", rows), whole[place + 2 :]])
