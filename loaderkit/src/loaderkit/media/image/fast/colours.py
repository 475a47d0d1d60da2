"""The arithmetic of the steps that change colours, rounded as torchvision rounds it.

Each function takes planes, and returns new ones. `like_pillow` says whether to round as for Pillow's images, or as for
tensors. They work on one plane at a time, whose floats stay in a core's cache.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

PILLOW_GREY = np.array([19595, 38470, 7471], np.float32) / 65536  # the weights of red, green and blue
TENSOR_GREY = np.array([0.2989, 0.587, 0.114], np.float32)
ALL_LEVELS = np.arange(256)
NUDGE = 1e-4  # so that an error of float32 doesn't round a whole level down to the next
# Whether Pillow's colour steps round to the nearest level, as they do from Pillow 13 on. Before that they round down.
PILLOW_ROUNDS = Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), alpha=0.75).getpixel((0, 0)) == 1


def grey(planes: np.ndarray, like_pillow: bool) -> np.ndarray:
    """Returns one plane of grey levels, as whole numbers in float32."""
    weights = PILLOW_GREY if like_pillow else TENSOR_GREY
    total = _times(planes[0], weights[0])
    total += _times(planes[1], weights[1])
    total += _times(planes[2], weights[2])
    if like_pillow:
        total += 0.5
    return np.trunc(total, out=total)


def _times(plane: np.ndarray, factor: float) -> np.ndarray:
    floats = plane.astype(np.float32)
    floats *= factor
    return floats


def with_brightness(planes: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    rounding = _rounding(like_pillow)
    offset = None if rounding == 0 else rounding  # `scaled` adds nothing for None, which saves a pass
    return scaled(planes, factor, offsets=[offset] * 3)


def with_contrast(planes: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    if like_pillow:  # it rounds each pixel's grey to the nearest level, which on average changes nothing
        sums = planes.reshape(3, -1).sum(axis=1, dtype=np.uint32 if planes[0].size < 2**24 else np.uint64)
        mean: float = int(sums @ PILLOW_GREY / planes[0].size + 0.5)
    else:
        mean = float(grey(planes, like_pillow).mean())
    return scaled(planes, factor, offsets=[offset_for(mean, factor, like_pillow)] * 3)


def with_saturation(planes: np.ndarray, factor: float, like_pillow: bool) -> np.ndarray:
    return scaled(planes, factor, offsets=[offset_for(grey(planes, like_pillow), factor, like_pillow)] * 3)


def offset_for(base: Any, factor: float, like_pillow: bool) -> Any:
    """Returns the offset with which `scaled` multiplies each level's distance from `base`."""
    offset = base * (1 - factor)
    offset += NUDGE + _rounding(like_pillow)
    return offset


def _rounding(like_pillow: bool) -> float:
    """Returns what to add to a level before it is rounded down."""
    return 0.5 if like_pillow and PILLOW_ROUNDS else 0


def scaled(planes: np.ndarray, factor: float, offsets: Iterable[Any]) -> np.ndarray:
    """Returns each plane times the factor, plus its offset if it has one, rounded down to a level."""
    result = np.empty_like(planes)
    for plane, offset, target in zip(planes, offsets, result, strict=True):
        floats = _times(plane, factor)
        if offset is not None:
            floats += offset
        if not 0 <= factor <= 1:  # a blend by a factor in that range can't leave the range of levels
            floats.clip(np.float32(0), np.float32(255), out=floats)
        target[...] = floats
    return result


def posterised(planes: np.ndarray, bits: int) -> np.ndarray:
    return planes & np.uint8(256 - 2 ** (8 - bits))


def solarised(planes: np.ndarray, threshold: float) -> np.ndarray:
    """Inverts the levels that are at least the threshold."""
    highest_kept = int(np.ceil(threshold)) - 1
    if highest_kept < 0:
        return ~planes
    flips = (planes > min(highest_kept, 255)).view(np.uint8)
    flips *= 255
    return planes ^ flips


def with_full_contrast(planes: np.ndarray) -> np.ndarray:
    """Stretches each plane's levels to the range from 0 to 255."""
    stretched = []
    for plane in planes:
        lowest = int(plane.min())
        highest = int(plane.max())
        if highest - lowest in (0, 255):
            stretched.append(plane)
        else:
            scale = 255 / (highest - lowest)
            stretched.append(_looked_up(plane, ALL_LEVELS * scale - lowest * scale))
    return np.stack(stretched)


def equalised(planes: np.ndarray) -> np.ndarray:
    """Spreads each plane's levels so that its histogram is flat."""
    spread = []
    for plane in planes:
        counts = np.array(Image.fromarray(plane).histogram())
        pixels_per_level = (plane.size - counts[plane.max()]) // 255
        if pixels_per_level == 0:
            spread.append(plane)
        else:
            darker = counts.cumsum() - counts
            spread.append(_looked_up(plane, (darker + pixels_per_level // 2) // pixels_per_level))
    return np.stack(spread)


def _looked_up(plane: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Replaces each level by its entry in the table. `translate` does that faster than NumPy's indexing."""
    entries = table.clip(0, 255).astype(np.uint8).tobytes()
    return np.frombuffer(bytearray(plane.data).translate(entries), np.uint8).reshape(plane.shape)
