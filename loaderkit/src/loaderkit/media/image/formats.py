"""The image formats that are read: recognising, opening and writing them."""

import importlib
import io
import struct
from functools import cache
from typing import BinaryIO

from PIL import Image, features

from loaderkit.errors import UserError
from loaderkit.media.checked import Content

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")  # that every Pillow reads
PLUGINS = {"AVIF": ("pillow_avif", "pillow-avif-plugin"), "HEIF": ("pillow_heif", "pillow-heif")}  # module and package
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
# A file with one of these endings that doesn't decode is unreadable, where any other file is not an image.
IMAGE_SUFFIXES = {
    *JPEG_SUFFIXES,
    *(".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl"),
}
# What Pillow raises for a damaged file.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, Image.DecompressionBombError)
BRAND_BYTES = 256  # enough for the first box of an AVIF or HEIF file, which lists its brands


def is_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG")


def looks_like_image(start: bytes) -> bool:
    """Returns whether these are the first bytes of an image, for a file whose name doesn't say."""
    if start[4:8] == b"ftyp":
        return start[8:12] in (b"avif", b"heic", b"heix", b"mif1")
    try:
        return bool(Image.open(io.BytesIO(start), formats=FORMATS))
    except UNREADABLE:  # the header of a JPEG, TIFF or WebP may be longer than `start`
        return start.startswith((b"\xff\xd8\xff", b"II*\0", b"MM\0*")) or start[8:12] == b"WEBP"


def open_any(file: BinaryIO) -> Image.Image:
    """Opens an image in any of the formats. Only its header is read."""
    start = file.read(BRAND_BYTES)
    file.seek(0)
    if start[4:8] != b"ftyp":
        return Image.open(file, formats=FORMATS)
    brands = start[8 : int.from_bytes(start[:4], "big")]
    name = "AVIF" if b"avi" in brands else "HEIF"
    if not can_open(name):  # the error must not be one of UNREADABLE, or such images would only be left out
        _, package = PLUGINS[name]
        raise UserError(f"{name} images need another package: pip install {package}")
    return Image.open(file, formats=[name])


def format_of(image: Image.Image) -> str:
    """Returns an opened image's format. An MPO, as cameras write it, is a JPEG with more pictures after the first."""
    return "JPEG" if image.format == "MPO" else str(image.format)


def encode(image: Image.Image, encoding: str, **options: int) -> Content:
    """Returns the image as a file of that format. The options are those of Pillow's `save`."""
    file = io.BytesIO()
    image.save(file, encoding, **options)
    return Content(file.getvalue(), image.size, format=encoding.upper())


@cache
def can_open(name: str) -> bool:
    """Returns whether Pillow can open the format, and loads its plugin. Some builds have AVIF, and none has HEIF."""
    if name in FORMATS or (name == "AVIF" and "avif" in features.get_supported_modules()):
        return True
    module, _ = PLUGINS[name]
    try:
        plugin = importlib.import_module(module)
    except ImportError:
        return False
    if name == "HEIF":
        plugin.register_heif_opener()
    return True
