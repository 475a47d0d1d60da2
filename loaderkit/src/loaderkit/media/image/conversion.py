"""Bringing any ordinary image to upright 8-bit RGB.

A file is "plain" if every decoder gives those pixels for it: an upright RGB JPEG or PNG. Any other is converted here.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from loaderkit.media.checked import Content
from loaderkit.media.image import jpeg, png
from loaderkit.media.image.depth import Depth, Levels, to_8_bits
from loaderkit.media.image.formats import encode, format_of, open_any

PNG_BIT_DEPTH_AT = 24  # the header's byte. Pillow opens 16-bit colour as 8-bit, and other decoders don't.
QUICK_PNG = {"compress_level": 1}  # takes a third of the time, and is a little larger
BLANK = 4  # levels from the darkest pixel to the lightest, below which nothing can be seen
TO_UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TO_STORED = TO_UPRIGHT | {6: TO_UPRIGHT[8], 8: TO_UPRIGHT[6]}  # the others undo themselves
SWAPPING_SIDES = (5, 6, 7, 8)


class Turn(Enum):
    """What was done about an EXIF rotation, and why."""

    ASSUMED_UPRIGHT = auto()
    SHOWN_UPRIGHT = auto()  # "shown": the size that its annotations state shows the orientation
    SHOWN_AS_STORED = auto()
    TOLD_UPRIGHT = auto()  # "told": the dataset's setting `exif` decides
    TOLD_AS_STORED = auto()

    @property
    def is_upright(self) -> bool:
        return self not in (Turn.SHOWN_AS_STORED, Turn.TOLD_AS_STORED)


@dataclass(frozen=True)
class Rules:
    """How a dataset's images are converted."""

    only_png: bool  # JPEGs are converted to PNG too
    levels: Levels
    # "obey" or "ignore". With None, an image is turned upright unless its annotated size matches the stored pixels.
    exif: str | None


class Examined(NamedTuple):
    content: Content  # with no bytes
    pixels: Image.Image | None  # None for a plain JPEG, which needn't be decoded whole to be checked


def examine(data: bytes, rules: Rules, stated_size: Sequence[int] | None, decode: bool = True) -> Examined:
    """Finds out whether an image is plain, and converts it if not. Raises Pillow's errors.

    Without `decode`, only the structure of a plain JPEG is checked. That is enough to find a truncated one.
    """
    image = open_any(io.BytesIO(data))
    image_format = format_of(image)
    stored, depth, tag = _as_stored(image, data, rules.levels)
    if image_format == "JPEG" and not rules.only_png:
        reason = _why_no_plain_jpeg(image, data)
    else:
        reason = _why_no_plain_png(image, data)
    if not (reason or tag):
        return _plain(image, decode)

    turn = choose_turn(tag, stored.size, rules.exif, stated_size) if tag else None
    turned = stored.transpose(TO_UPRIGHT[tag]) if tag and turn and turn.is_upright else stored
    pixels = _on_white(turned)
    content = Content(
        encoded=b"",
        size=pixels.size,
        # Some decoders obey an orientation and some don't, so even an image that stays as stored is converted.
        converted_from=reason or "EXIF-rotated",
        format=image_format,
        turn=turn,
        depth=depth,
        flattened=_is_flattened(turned, pixels, depth),
    )
    return Examined(content, pixels)


def as_png(pixels: Image.Image, rules: Rules) -> bytes:
    """Returns a converted image as a PNG, in which its pixels stay as they are."""
    options = {} if rules.only_png else QUICK_PNG
    return encode(pixels, "png", **options).encoded


def orientation_of(image: Image.Image) -> int | None:
    """Returns the image's EXIF orientation, or None if it is upright. This decodes a PNG."""
    tag = image.getexif().get(ExifTags.Base.Orientation)
    return tag if tag in tuple(TO_UPRIGHT) else None  # a damaged tag may be unhashable


def choose_turn(tag: int, size: tuple[int, int], exif: str | None, stated_size: Sequence[int] | None) -> Turn:
    """Returns whether an image that is stored in this size, with this orientation, is to be turned."""
    if exif:
        return Turn.TOLD_UPRIGHT if exif == "obey" else Turn.TOLD_AS_STORED
    if not stated_size or tag not in SWAPPING_SIDES or size[0] == size[1]:
        return Turn.ASSUMED_UPRIGHT
    return Turn.SHOWN_AS_STORED if tuple(stated_size) == size else Turn.SHOWN_UPRIGHT


def _as_stored(image: Image.Image, data: bytes, levels: Levels) -> tuple[Image.Image, Depth | None, int | None]:
    """Returns the image in 8 bits before any EXIF rotation, how it was scaled to 8 bits, and its EXIF orientation."""
    # The order matters. Loading a TIFF turns it and drops its tag. Asking for a PNG's tag loads it, after which its
    # deeper pixels are lost.
    tiff_tag = orientation_of(image) if image.format == "TIFF" else None
    stored, depth = to_8_bits(image, data, levels) or (image, None)
    if tiff_tag:
        return stored.transpose(TO_STORED[tiff_tag]), depth, tiff_tag
    return stored, depth, orientation_of(image)


def _plain(image: Image.Image, decode: bool) -> Examined:
    content = Content(b"", image.size, format=format_of(image))
    if content.format != "JPEG":
        image.load()
        return Examined(content, image)
    if decode:
        image.draft("RGB", (1, 1))  # the smallest scale finds the same damage
        image.load()
    return Examined(content, None)


def _why_no_plain_jpeg(image: Image.Image, data: bytes) -> str | None:
    if image.mode != "RGB":
        return "CMYK" if image.mode == "CMYK" else "greyscale"
    return None if jpeg.is_regular(data) else "irregular JPEG"


def _why_no_plain_png(image: Image.Image, data: bytes) -> str | None:
    if image.format != "PNG":
        return str(image.format)
    if image.mode != "RGB" or image.has_transparency_data or data[PNG_BIT_DEPTH_AT] != 8:
        return "not 8-bit RGB"
    return None if png.is_regular(data) else "irregular PNG"


def _on_white(image: Image.Image) -> Image.Image:
    """Returns the image in RGB, with white where it was transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def _is_flattened(before: Image.Image, after: Image.Image, depth: Depth | None) -> bool:
    """Returns whether scaling it to 8 bits, or putting it on white, has left nothing to see of an image."""
    if not (depth or before.has_transparency_data) or _span(after) >= BLANK:
        return False
    return depth.varies if depth else _span(before.convert("RGBA")) >= BLANK


def _span(image: Image.Image) -> int:
    """Returns the widest range of values in any channel."""
    return int(np.ptp(image.getextrema(), axis=1).max())
