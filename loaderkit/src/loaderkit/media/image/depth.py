"""Pixels of more than 8 bits, scaled to 8. Pillow would clip them, or keep only their high byte."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

KINDS = ("16-bit", "32-bit", "float")
OTHER_BYTE = {"B": "L", "L": "B", "N": "B"}  # by the last letter of a raw mode; N is this machine's order

Levels = dict[str, list[float]]  # the values of black and white, by the kind of pixel


class Depth(NamedTuple):
    kind: str
    scaled_from: tuple[float, float]
    clipped: bool
    varies: bool


def usual_range(kind: str, lowest: float, highest: float) -> tuple[float, float]:
    """In whole bits, so that parts of a dataset mostly agree on it: 0 to 4095 for 12, and 0 to 1 for small floats."""
    whole = kind != "float"
    black = -(2 ** math.ceil(math.log2(max(-lowest, 1)))) if lowest < 0 else 0
    return black, 2 ** math.ceil(math.log2(max(highest + whole, 256 if whole else 1))) - whole


def to_8_bits(image: Any, data: bytes, levels: Levels) -> tuple[Image.Image, Depth] | None:
    """None if it has no more than that. The image must not have been loaded yet."""
    if image.mode == "F" or image.mode.startswith("I"):
        kind = "float" if image.mode == "F" else "32-bit" if image.mode == "I" and image.format == "TIFF" else "16-bit"
        unsigned = kind == "32-bit" and _raw_mode(image) in ("I;32", "I;32N", "I;32B")  # Pillow reads it as signed
        values, alpha = np.asarray(image), None
        values = values.view(np.uint32) if unsigned else values
    elif (mode := _raw_mode(image))[:-1] in ("RGB;16", "RGBA;16"):
        again: Any = Image.open(io.BytesIO(data))
        again.tile = [_in_mode(tile, mode[:-1] + OTHER_BYTE[mode[-1]]) for tile in again.tile]
        high, low = np.asarray(image), np.asarray(again)
        kind, values, alpha = "16-bit", high[..., :3].astype(np.uint16) << 8 | low[..., :3], high[..., 3:]
    elif mode == "LA;16B":  # its four bytes are read as if they were colours
        image.tile = [_in_mode(tile, "RGBA") for tile in image.tile]
        pixels = np.asarray(image)
        kind, values, alpha = "16-bit", pixels[..., 0].astype(np.uint16) << 8 | pixels[..., 1], pixels[..., 2]
    elif data[:2] == b"P6" and image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255:
        values = np.frombuffer(data, ">u2", 3 * image.width * image.height, image.tile[0].offset)
        kind, values, alpha = "16-bit", values.reshape(image.height, -1, 3), None
    else:
        return None
    known = values[np.isfinite(values)] if kind == "float" else values
    lowest, highest = (float(known.min()), float(known.max())) if known.size else (0, 0)
    black, white = levels.get(kind) or usual_range(kind, lowest, highest)
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num((values - np.float64(black)) * (255 / (white - black))).round().clip(0, 255)
    pixels = scaled.astype(np.uint8) if alpha is None else np.dstack([scaled.astype(np.uint8), alpha])
    varies = bool(known.size) and bool((values != values[0, 0]).any())
    return Image.fromarray(pixels), Depth(kind, (black, white), lowest < black or highest > white, varies)


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if image.format in ("PNG", "TIFF") and image.tile else ""
    return arguments if isinstance(arguments, str) else arguments[0]


def _in_mode(tile: Any, mode: str) -> Any:
    return tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
