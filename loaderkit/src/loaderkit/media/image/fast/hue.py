"""Shifting hues, which in Pillow takes longer than decoding a photo.

The circle of hues has six sectors, and red is at 0. Shifting a hue keeps a pixel's highest and lowest channel. Each
channel is then at its highest within one sector of its own colour, at its lowest beyond two, and on a slope between.
"""

import numpy as np

from loaderkit.media.image.fast.colours import Levels

SECTOR = 85  # Pillow's circle has 255 hues, so this is a sector's length in half hues
# The distance of a hue from cyan, green and blue decides red, green and blue. Cyan is used since red's own distance
# would wrap around the circle.
CYAN = 3 * SECTOR
GREEN = 2 * SECTOR
BLUE = 4 * SECTOR


def shift_hue(levels: Levels, shift: float, like_pillow: bool) -> None:
    """Turns the hues by `shift`, as a share of the circle, in place. Pillow rounds hue and saturation to 8 bits."""
    red, green, blue = levels
    highest = levels.max(axis=0)
    lowest = levels.min(axis=0)
    spread = highest - lowest

    # The distance from red along the circle, in units of `spread` for each sector. It is negative on blue's side.
    hues = green + blue
    hues -= red
    hues += spread
    hues -= lowest
    np.copysign(hues, green - blue, out=hues)
    hues *= SECTOR / 2
    hues /= spread.clip(np.float32(1), np.float32(255))

    if like_pillow:
        _write_channels(levels, _pillows_half_hues(hues, shift), highest, _pillows_spread(spread, highest))
        np.rint(levels, out=levels)
    else:
        hues += 255 * shift
        _write_channels(levels, 2 * (hues - 255 * np.floor(hues / 255)), highest, spread)
        levels *= 255.999 / 255  # as torchvision turns floats into uint8
        np.trunc(levels, out=levels)


def _pillows_half_hues(hues: np.ndarray, shift: float) -> np.ndarray:
    """Returns the shifted hues in half hues. Pillow's circle ends at 255, but torchvision's sum wraps around at 256."""
    whole = np.floor(hues, out=hues).astype(np.int16)
    whole -= whole < 0
    whole += int(shift * 255)
    whole &= 255
    whole *= 2
    return whole


def _pillows_spread(spread: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Returns the spread that is left once the saturation has been rounded down to 8 bits."""
    saturation = spread * 255
    saturation /= highest.clip(np.float32(1), np.float32(255))
    np.trunc(saturation, out=saturation)
    saturation *= highest
    saturation *= 1 / 255
    return saturation


def _write_channels(levels: Levels, half_hues: np.ndarray, highest: np.ndarray, spread: np.ndarray) -> None:
    slope = spread * (-1 / SECTOR)
    depths = (2 * SECTOR - abs(half_hues - CYAN), abs(half_hues - GREEN) - SECTOR, abs(half_hues - BLUE) - SECTOR)
    number = half_hues.dtype.type
    for channel, depth in zip(levels, depths, strict=True):
        channel[...] = depth.clip(number(0), number(SECTOR), out=depth)
        channel *= slope
        channel += highest
