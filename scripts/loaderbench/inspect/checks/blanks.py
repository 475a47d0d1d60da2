"""Telling samples that hold next to nothing. Two of those are often equal by chance, and not because of a leak."""

import io
import warnings

from PIL import Image

TINY_BYTES = 64  # a smaller sample is blank, whatever it holds
LARGEST_BLANK_BYTES = 1 << 22  # a larger sample is not looked at
SOUND_HEADER_BYTES = 128
DRAFT_SIZE = (256, 256)  # a JPEG is decoded at about this size, which is quicker


def is_blank(data: bytes, medium: str) -> bool:
    """Returns whether a sample is an image of one colour, or an uncompressed recording of silence."""
    if len(data) > LARGEST_BLANK_BYTES:
        return False
    if medium == "audio":
        sound = data[SOUND_HEADER_BYTES:]
        return not sound.strip(sound[:1])
    return medium == "image" and _has_one_colour(data)


def _has_one_colour(data: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            image.draft(None, DRAFT_SIZE)
            return all(darkest == brightest for darkest, brightest in (band.getextrema() for band in image.split()))
    except Exception:  # Pillow raises errors of many types for a damaged file
        return False
