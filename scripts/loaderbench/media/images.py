"""Bringing any ordinary image to the one form that every loader decodes alike: an upright RGB JPEG or PNG."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# A file with one of these endings that doesn't decode is unreadable, where any other is not an image.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl"),
}
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
PNG_BIT_DEPTH_AT = 24  # Pillow opens 16-bit colour as 8-bit, and other decoders don't
HUFFMAN_TABLES, START_OF_SCAN, END_OF_IMAGE = b"\xff\xc4", b"\xff\xda", b"\xff\xd9"


class Picture(NamedTuple):
    encoded: bytes
    size: tuple[int, int]
    converted_from: str = ""  # empty if the bytes are the original ones


def encode(image: Image.Image, encoding: str, **options: int) -> Picture:
    image.save(buffer := io.BytesIO(), encoding, **options)
    return Picture(buffer.getvalue(), image.size)


def to_rgb(data: bytes, encoding: str, turn_upright: bool = True) -> Picture:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    reason = _not_plain_png(image, data) if encoding == "png" else _not_plain_jpeg(image, data)
    if not reason and image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        reason = "EXIF-rotated"  # some decoders obey the tag and some don't
    if reason:
        options = {"quality": 95, "subsampling": 0} if encoding == "jpeg" else {}
        return encode(_flatten(image, turn_upright), encoding, **options)._replace(converted_from=reason)
    size = image.size
    image.draft("RGB", (1, 1))  # only decoding finds a truncated file, and the smallest scale will do
    image.load()
    return Picture(data, size)


def _not_plain_jpeg(image: Image.Image, data: bytes) -> str:
    if image.format not in ("JPEG", "MPO"):
        return str(image.format)
    if image.mode != "RGB":
        return "CMYK" if image.mode == "CMYK" else "greyscale"
    # Pillow forgives stray bytes, missing tables and a missing end. Other decoders don't.
    place, markers = 2, [b""]
    while markers[-1] != START_OF_SCAN and data[place : place + 1] == b"\xff":
        markers.append(data[place : place + 2])
        place += 2 + int.from_bytes(data[place + 2 : place + 4], "big")
    whole = markers[-1] == START_OF_SCAN and HUFFMAN_TABLES in markers and data.rfind(END_OF_IMAGE) >= place
    return "" if whole else "irregular JPEG"


def _not_plain_png(image: Image.Image, data: bytes) -> str:
    if image.format != "PNG":
        return str(image.format)
    return "not 8-bit RGB" if image.mode != "RGB" or image.has_transparency_data or data[PNG_BIT_DEPTH_AT] != 8 else ""


def _flatten(image: Image.Image, turn_upright: bool) -> Image.Image:
    image = ImageOps.exif_transpose(image) if turn_upright else image
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def looks_like_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except UNREADABLE:
        return False
