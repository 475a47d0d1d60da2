"""Telling an image's size and depth from its header, without decoding it."""

import struct
from collections.abc import Sequence
from typing import BinaryIO

from PIL import ExifTags, Image

from loaderkit.media.checked import Content
from loaderkit.media.image.conversion import SWAPPING_SIDES, Rules, choose_turn, orientation_of
from loaderkit.media.image.depth import Depth, kind_of
from loaderkit.media.image.formats import format_of, open_any

PNG_SIGNATURE_BYTES = 8
CHUNK_HEADER = struct.Struct(">I4s")  # a PNG chunk's length and name
CHECKSUM_BYTES = 4
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
KEYWORDS_WITH_ORIENTATION = (b"Raw profile type exif", b"XML:com.adobe.xmp", b"exif")


def read_header(file: BinaryIO, rules: Rules, stated_size: Sequence[int] | None, exact_size: bool) -> Content | None:
    """Returns the size, turn and depth that converting the image would give, or None if only decoding it can tell.

    Without `exact_size`, the size of an image that is no JPEG may be that from before it is turned.
    """
    image = open_any(file)
    image_format = format_of(image)
    content = Content(b"", image.size, format=image_format)
    if image_format == "JPEG":
        return _turned(content, orientation_of(image), rules, stated_size)
    if exact_size and _may_have_orientation(image, file):  # some formats' decoders turn the image, and some don't
        return None
    if image_format != "PNG":
        content = content._replace(converted_from=image_format)
    kind = kind_of(image)
    if kind is None:
        return content
    if kind not in rules.levels:  # the scan needs its pixel values to choose the dataset's black and white
        return None
    black, white = rules.levels[kind]
    return content._replace(depth=Depth(kind, (black, white), clipped=False, varies=True))


def _turned(content: Content, tag: int | None, rules: Rules, stated_size: Sequence[int] | None) -> Content:
    if tag is None:
        return content
    turn = choose_turn(tag, content.size, rules.exif, stated_size)
    width, height = content.size
    size = (height, width) if turn.is_upright and tag in SWAPPING_SIDES else (width, height)
    return content._replace(size=size, turn=turn)


def _may_have_orientation(image: Image.Image, file: BinaryIO) -> bool:
    if image.format != "PNG":
        return orientation_of(image) is not None
    # A PNG's own `getexif` decodes it, to reach the chunks after its pixels. The base class's has those before them.
    early_tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return early_tag != 1 or _has_late_exif(file)


def _has_late_exif(png: BinaryIO) -> bool:
    """Returns whether a chunk that could hold an orientation follows the PNG's pixels."""
    is_past_pixels = False
    png.seek(PNG_SIGNATURE_BYTES)
    while True:
        header = png.read(CHUNK_HEADER.size)
        if len(header) < CHUNK_HEADER.size:
            return False
        length, name = CHUNK_HEADER.unpack(header)
        if name == b"IEND":
            return False
        end = png.tell() + length + CHECKSUM_BYTES
        is_past_pixels |= name == b"IDAT"
        if is_past_pixels and name == b"eXIf":
            return True
        if is_past_pixels and name in TEXT_CHUNKS and png.read(32).startswith(KEYWORDS_WITH_ORIENTATION):
            return True
        png.seek(end)
