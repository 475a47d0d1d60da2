"""Scaling pixels of more than 8 bits to 8. Pillow would clip them, or keep only their high byte.

Such an image is called *deep*. Its *levels* are the two values that become black (0) and white (255).
"""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

KINDS = ("16-bit", "32-bit", "float")
# Pillow's "raw modes" say how a file stores its pixels. The last letter is the byte order, and N is this machine's.
DEEP_COLOUR = ("RGB;16", "RGBA;16")  # raw modes without their byte-order letter
DEEP_GREY_WITH_ALPHA = "LA;16B"
UNSIGNED_32_BIT = ("I;32", "I;32N", "I;32B")
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B"}

Levels = dict[str, list[float]]  # the values of black and white, by the kind of pixel


class Depth(NamedTuple):
    """How an image was scaled to 8 bits."""

    kind: str
    scaled_from: tuple[float, float]  # black and white
    clipped: bool  # it had values beyond those
    varies: bool  # its values were not all the same


def usual_range(kind: str, lowest: float, highest: float) -> tuple[float, float]:
    """Returns black and white for these values.

    The range is in whole bits, so that parts of a dataset mostly agree on it: 0 to 4095 for 12 bits, and 0 to 1 for
    small floats.
    """
    black = -_power_of_two(max(-lowest, 1)) if lowest < 0 else 0
    if kind == "float":
        return black, _power_of_two(max(highest, 1))
    return black, _power_of_two(max(highest + 1, 256)) - 1


def _power_of_two(value: float) -> int:
    """Returns the lowest power of two that is at least the value."""
    return 2 ** math.ceil(math.log2(value))


def kind_of(image: Any) -> str | None:
    """Returns which of KINDS an image's pixels are, or None if they have 8 bits. It must not have been loaded yet."""
    if image.mode == "F":
        return "float"
    if image.mode == "I" and image.format == "TIFF":
        return "32-bit"
    raw_mode = _raw_mode(image)
    is_deep_grey = image.mode.startswith("I") or raw_mode == DEEP_GREY_WITH_ALPHA
    is_deep_colour = raw_mode[:-1] in DEEP_COLOUR or _is_deep_colour_ppm(image)
    return "16-bit" if is_deep_grey or is_deep_colour else None


def to_8_bits(image: Any, data: bytes, levels: Levels) -> tuple[Image.Image, Depth] | None:
    """Returns the image in 8 bits and how it was scaled, or None if it has no more. It must not have been loaded yet.

    If `levels` has no range for its kind of pixel, it gets the usual range for its own values.
    """
    kind = kind_of(image)
    if kind is None:
        return None
    values, alpha = _deep_values(image, data)
    finite = values[np.isfinite(values)] if kind == "float" else values
    lowest = float(finite.min()) if finite.size else 0
    highest = float(finite.max()) if finite.size else 0
    black, white = levels.get(kind) or usual_range(kind, lowest, highest)
    with np.errstate(all="ignore"):
        scaled = (values - np.float64(black)) * (255 / (white - black))
        pixels = np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)
    if alpha is not None:
        pixels = np.dstack([pixels, alpha])
    varies = bool(finite.size) and bool((values != values[0, 0]).any())
    depth = Depth(kind, (black, white), clipped=lowest < black or highest > white, varies=varies)
    return Image.fromarray(pixels), depth


def _deep_values(image: Any, data: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns a deep image's values with all their bits, and its alpha channel in 8 bits if it has one."""
    raw_mode = _raw_mode(image)
    if image.mode == "I" and image.format == "TIFF" and raw_mode in UNSIGNED_32_BIT:
        return np.asarray(image).view(np.uint32), None  # Pillow reads it as signed
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image), None
    if raw_mode[:-1] in DEEP_COLOUR:
        # Pillow keeps only the high bytes. Told that the byte order is the other one, it gives the low bytes.
        swapped: Any = Image.open(io.BytesIO(data))
        _set_raw_mode(swapped, raw_mode[:-1] + OTHER_BYTE_ORDER[raw_mode[-1]])
        high = np.asarray(image)
        low = np.asarray(swapped)
        return _joined(high[..., :3], low[..., :3]), high[..., 3:]
    if raw_mode == DEEP_GREY_WITH_ALPHA:
        _set_raw_mode(image, "RGBA")  # its four bytes are read as if they were colours
        parts = np.asarray(image)
        return _joined(parts[..., 0], parts[..., 1]), parts[..., 2]
    values = np.frombuffer(data, ">u2", count=3 * image.width * image.height, offset=image.tile[0].offset)  # a PPM
    return values.reshape(image.height, -1, 3), None


def _joined(high_bytes: np.ndarray, low_bytes: np.ndarray) -> np.ndarray:
    return high_bytes.astype(np.uint16) << 8 | low_bytes


def _is_deep_colour_ppm(image: Any) -> bool:
    if image.format != "PPM" or image.mode != "RGB":
        return False
    tile = image.tile[0]
    return tile.codec_name == "ppm" and tile.args[-1] > 255  # the last argument is the file's highest value


def _raw_mode(image: Any) -> str:
    """Returns the raw mode of a PNG or TIFF, and an empty text for any other image."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    arguments = image.tile[0].args
    return arguments if isinstance(arguments, str) else arguments[0]


def _set_raw_mode(image: Any, raw_mode: str) -> None:
    tiles = []
    for tile in image.tile:
        arguments = raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:])
        tiles.append(tile._replace(args=arguments))
    image.tile = tiles
