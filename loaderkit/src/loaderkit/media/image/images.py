"""Bringing any ordinary image to a form that every loader decodes alike: an upright RGB JPEG or PNG.

An image that has to be converted becomes a PNG, so that its pixels stay as they are.
"""

import importlib
import io
import struct
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, features

from loaderkit.dataset.manifest import UserError
from loaderkit.media.image.depth import Depth, Levels, to_8_bits
from loaderkit.media.image.jpeg import is_regular

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
# A file with one of these endings that doesn't decode is unreadable, where any other is not an image.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl"),
}
PLUGINS = {"AVIF": ("pillow_avif", "pillow-avif-plugin"), "HEIF": ("pillow_heif", "pillow-heif")}
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, Image.DecompressionBombError)
PNG_BIT_DEPTH_AT = 24  # Pillow opens 16-bit colour as 8-bit, and other decoders don't
QUICK_PNG = {"compress_level": 1}  # a third of the time, and a little larger
BLANK = 4  # levels from the darkest pixel to the lightest, below which nothing can be seen
TURNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
TO_UPRIGHT = {tag: Image.Transpose[name] for tag, name in enumerate(TURNS, 2)}  # by EXIF's orientation
TO_STORED = {6: TO_UPRIGHT[8], 8: TO_UPRIGHT[6]}  # the others undo themselves


class Turn(Enum):
    """What was done about an EXIF rotation, and why."""

    ASSUMED_UPRIGHT = auto()
    SHOWN_UPRIGHT = auto()  # by the size that its annotations state
    SHOWN_AS_STORED = auto()
    TOLD_UPRIGHT = auto()
    TOLD_AS_STORED = auto()


class Picture(NamedTuple):
    encoded: bytes
    size: tuple[int, int]
    converted_from: str = ""  # empty if the bytes are the original ones
    format: str = ""  # of the original
    turn: Turn | None = None
    depth: Depth | None = None
    flattened: bool = False  # it is blank, and the original was not

    @property
    def encoding(self) -> str:
        """The format of its bytes: jpeg or png."""
        return "png" if self.converted_from else self.format.lower()


def encode(image: Image.Image, encoding: str, **options: int) -> Picture:
    image.save(buffer := io.BytesIO(), encoding, **options)
    return Picture(buffer.getvalue(), image.size, format=encoding.upper())


def is_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG")


def open_any(data: bytes) -> Image.Image:
    if data[4:8] != b"ftyp":
        return Image.open(io.BytesIO(data), formats=FORMATS)
    brands = data[8 : int.from_bytes(data[:4], "big")]
    return Image.open(io.BytesIO(data), formats=[_with_plugin("AVIF" if b"avi" in brands else "HEIF")])


@cache
def _with_plugin(name: str) -> str:
    """Some builds of Pillow have AVIF, and none has HEIF."""
    if name == "AVIF" and "avif" in features.get_supported_modules():
        return name
    module, package = PLUGINS[name]
    try:
        plugin = importlib.import_module(module)
    except ImportError:  # not UNREADABLE, or such images would only be left out
        raise UserError(f"{name} images need another package: pip install {package}") from None
    if name == "HEIF":
        plugin.register_heif_opener()
    return name


def to_rgb(
    data: bytes, encoding: str, levels: Levels | None = None, exif: str = "", stated_size: Sequence[int] | None = None
) -> Picture:
    """The image as a plain JPEG or PNG. With `encoding` png, JPEGs are converted too.

    `exif` is obey or ignore. Without it, an image is turned upright unless `stated_size` speaks against that.
    """
    image = open_any(data)
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    # Loading a TIFF turns it, and asking for a PNG's tag loads it, after which its deeper pixels are lost.
    tag = _orientation(image) if kind == "TIFF" else None
    source, depth = to_8_bits(image, data, levels or {}) or (image, None)
    if tag:
        source = source.transpose(TO_STORED.get(tag, TO_UPRIGHT[tag]))
    tag = tag or _orientation(image)
    reason = _not_plain_jpeg(image, data) if kind == "JPEG" and encoding != "png" else _not_plain_png(image, data)
    turn = _turn(tag, source.size, exif, stated_size) if tag else None
    if not (reason or turn):
        size = image.size
        image.draft("RGB", (1, 1))  # only decoding finds a truncated file, and the smallest scale will do
        image.load()
        return Picture(data, size, format=kind)
    if tag and turn not in (Turn.SHOWN_AS_STORED, Turn.TOLD_AS_STORED):
        source = source.transpose(TO_UPRIGHT[tag])
    plain = _on_white(source)
    if depth or source.has_transparency_data:
        flattened = _span(plain) < BLANK and (depth.varies if depth else _span(source.convert("RGBA")) >= BLANK)
    else:
        flattened = False
    encoded = encode(plain, "png", **({} if encoding == "png" else QUICK_PNG)).encoded
    # Some decoders obey the tag and some don't, so it goes either way.
    return Picture(encoded, plain.size, reason or "EXIF-rotated", kind, turn, depth, flattened)


def _orientation(image: Image.Image) -> int | None:
    tag = image.getexif().get(ExifTags.Base.Orientation)
    return tag if tag in tuple(TO_UPRIGHT) else None


def _turn(tag: int, size: tuple[int, int], exif: str, stated_size: Sequence[int] | None) -> Turn:
    if exif:
        return Turn.TOLD_UPRIGHT if exif == "obey" else Turn.TOLD_AS_STORED
    if not stated_size or tag in (2, 3, 4) or size[0] == size[1]:
        return Turn.ASSUMED_UPRIGHT
    return Turn.SHOWN_AS_STORED if tuple(stated_size) == size else Turn.SHOWN_UPRIGHT


def _not_plain_jpeg(image: Image.Image, data: bytes) -> str:
    if image.mode != "RGB":
        return "CMYK" if image.mode == "CMYK" else "greyscale"
    return "" if is_regular(data) else "irregular JPEG"


def _not_plain_png(image: Image.Image, data: bytes) -> str:
    if image.format != "PNG":
        return str(image.format)
    is_plain = image.mode == "RGB" and not image.has_transparency_data and data[PNG_BIT_DEPTH_AT] == 8
    return "" if is_plain else "not 8-bit RGB"


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def _span(image: Image.Image) -> int:
    return int(np.ptp(image.getextrema(), axis=1).max())


def looks_like_image(start: bytes) -> bool:
    """From the first bytes of a file whose name doesn't say."""
    if start[4:8] == b"ftyp":
        return start[8:12] in (b"avif", b"heic", b"heix", b"mif1")
    try:
        return bool(Image.open(io.BytesIO(start), formats=FORMATS))
    except UNREADABLE:
        return start.startswith((b"\xff\xd8\xff", b"II*\0", b"MM\0*")) or start[8:12] == b"WEBP"  # a longer header
