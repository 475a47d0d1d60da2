"""The arithmetic of the steps that change colours, rounded as torchvision rounds it.

`Levels` are planes as float32, with whole values from 0 to 255. The functions that take them change them in place.
`like_pillow` says whether to round as for Pillow's images, or as for tensors.
"""

import numpy as np
from PIL import Image

Levels = np.ndarray

PILLOW_GREY = np.array([19595, 38470, 7471], np.float32) / 65536  # the weights of red, green and blue
TENSOR_GREY = np.array([0.2989, 0.587, 0.114], np.float32)
ALL_LEVELS = np.arange(256)


def grey(levels: Levels, like_pillow: bool) -> np.ndarray:
    """Returns one plane of grey levels."""
    weights = PILLOW_GREY if like_pillow else TENSOR_GREY
    total = levels[0] * weights[0]
    total += levels[1] * weights[1]
    total += levels[2] * weights[2]
    if like_pillow:
        total += 0.5
    return np.trunc(total, out=total)


def change_brightness(levels: Levels, factor: float, like_pillow: bool) -> None:
    levels *= factor
    _round_down(levels, factor)


def change_contrast(levels: Levels, factor: float, like_pillow: bool) -> None:
    greys = grey(levels, like_pillow)
    mean = float(greys.sum(axis=1).sum(dtype=np.float64)) / greys.size  # a row's sum is exact in float32
    blend(levels, int(mean + 0.5) if like_pillow else mean, factor)


def change_saturation(levels: Levels, factor: float, like_pillow: bool) -> None:
    blend(levels, grey(levels, like_pillow), factor)


def blend(levels: Levels, base: np.ndarray | float, factor: float) -> None:
    """Multiplies the levels' distance from `base` by the factor."""
    levels -= base
    levels *= factor
    levels += base
    _round_down(levels, factor)


def _round_down(levels: Levels, factor: float) -> None:
    if not 0 <= factor <= 1:  # a factor in that range can't leave the range of levels
        levels.clip(np.float32(0), np.float32(255), out=levels)
    np.trunc(levels, out=levels)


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
    return np.frombuffer(plane.tobytes().translate(entries), np.uint8).reshape(plane.shape)
