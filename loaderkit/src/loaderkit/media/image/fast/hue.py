"""Shifting hues, which in Pillow takes longer than decoding a photo.

The circle of hues has six sectors, and red is at 0. Shifting a hue keeps a pixel's highest and lowest channel. Each
channel is then at its highest within one sector of its own colour, at its lowest beyond two, and on a slope between.
"""

from collections.abc import Iterator

import numpy as np

from loaderkit.media.image.fast.colours import NUDGE

SECTOR = 85  # Pillow's circle has 255 hues, so this is a sector's length in half hues
GREEN = 2 * SECTOR
CYAN = 3 * SECTOR  # red is told by its distance from cyan, as its own would wrap around the circle
BLUE = 4 * SECTOR
TINY = 1e-30  # adding it changes no number but 0, which can then be divided by


def with_hue_shifted(planes: np.ndarray, shift: float, like_pillow: bool) -> np.ndarray:
    """Turns the hues by `shift`, as a share of the circle."""
    red, green, blue = planes
    highest = np.maximum(np.maximum(red, green), blue)
    lowest = np.minimum(np.minimum(red, green), blue)
    whole_spread = highest - lowest

    # The way from red along the circle, on which each sector is as long as the spread.
    way = (highest - red).astype(np.int16)
    way += (green - lowest).astype(np.int16)
    way += (blue - lowest).astype(np.int16)
    is_past_cyan = (green < blue).view(np.uint8)
    way -= 6 * (whole_spread * is_past_cyan).astype(np.int16)
    spread = whole_spread.astype(np.float32)
    spread += TINY
    hues = np.abs(way, out=way).astype(np.float32)
    hues *= SECTOR / 2
    hues /= spread

    finish = _like_pillow if like_pillow else _like_tensor
    return finish(hues, shift, highest, spread)


def _like_pillow(hues: np.ndarray, shift: float, highest: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Pillow rounds hue and saturation down to 8 bits. So the rest fits into 16 bits, which are quicker than floats."""
    half_hues = hues.astype(np.int16)
    half_hues += int(shift * 255)
    half_hues &= 255  # Pillow's circle ends at 255, but torchvision's sum wraps around at 256
    half_hues *= 2

    divisor = highest.astype(np.float32)
    divisor += TINY
    spread *= 255
    spread /= divisor
    thirds = spread.astype(np.int16).view(np.uint16)  # the saturation, and then the spread in thirds of a level
    thirds *= highest.astype(np.uint16)
    thirds += SECTOR // 2
    thirds //= SECTOR

    planes = np.empty((3, *highest.shape), np.uint8)
    for plane, depth in zip(planes, _depths(half_hues), strict=True):
        drop = depth.view(np.uint16)
        drop *= thirds
        drop += 3 * SECTOR // 2
        drop //= 3 * SECTOR
        np.subtract(highest, drop.astype(np.uint8), out=plane)
    return planes


def _like_tensor(hues: np.ndarray, shift: float, highest: np.ndarray, spread: np.ndarray) -> np.ndarray:
    hues += 255 * shift
    hues -= 255 * np.floor(hues / 255)
    to_bytes = 255.999 / 255  # as torchvision turns floats into uint8
    top = highest.astype(np.float32) * to_bytes + NUDGE
    spread *= -to_bytes / SECTOR
    planes = np.empty((3, *highest.shape), np.uint8)
    for plane, depth in zip(planes, _depths(2 * hues), strict=True):
        depth *= spread
        depth += top
        plane[...] = depth
    return planes


def _depths(half_hues: np.ndarray) -> Iterator[np.ndarray]:
    """Yields how far red, green and blue lie below the highest channel. SECTOR stands for the whole spread."""
    number = half_hues.dtype.type
    for colour in (CYAN, GREEN, BLUE):
        depth = half_hues - colour
        np.abs(depth, out=depth)
        if colour == CYAN:
            np.subtract(2 * SECTOR, depth, out=depth)
        else:
            depth -= SECTOR
        yield depth.clip(number(0), number(SECTOR), out=depth)
