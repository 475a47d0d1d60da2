"""Pairs of crops from an original and from its shrunk copy: how much they differ, and the picture that shows it."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# The picture's layout, in pixels.
TILE = 224
GAP = 6
LINE = 24  # the height of a line of text
FONT_SIZE = 15
TEXT_MARGIN = 4
# The pairs that the picture shows, with their labels. Each key is a quantile of the pairs when sorted by error.
SHOWN = {0: "least changed", 0.25: None, 0.5: "typical", 0.75: None, 1: "most changed"}


@dataclass
class Pair:
    """Two crops, each H×W×C in levels of 0 to 255."""

    original: np.ndarray
    shrunk: np.ndarray

    @property
    def squared_error(self) -> float:
        return float(np.mean(np.square(self.original - self.shrunk)))


@dataclass
class Difference:
    """How much a list of pairs differ. They have no PSNR if they are unchanged, or can't be compared."""

    unchanged: bool
    psnr_db: float | None = None
    worst_psnr_db: float | None = None


def psnr(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error)


def difference_of(pairs: list[Pair], comparable: bool) -> Difference:
    errors = [pair.squared_error for pair in pairs]
    if not any(errors):
        return Difference(unchanged=True)
    if not comparable:
        return Difference(unchanged=False)
    return Difference(unchanged=False, psnr_db=psnr(fmean(errors)), worst_psnr_db=psnr(max(errors)))


def draw_pairs(pairs: list[Pair], shrink: str, same_crops: bool, with_psnr: bool) -> Image.Image:
    """Returns a picture of some crops from the originals, above those from the copy."""
    if same_crops:
        pairs = sorted(pairs, key=lambda pair: pair.squared_error)
    picture = Image.new("RGB", (len(SHOWN) * (TILE + GAP) - GAP, 2 * TILE + 3 * LINE), "white")
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(FONT_SIZE)
    row_height = LINE + TILE
    which = "The same" if same_crops else "Other"
    pen.text((0, TEXT_MARGIN), "From the originals", "black", font)
    pen.text((0, row_height + TEXT_MARGIN), f"{which} crops, from the copy shrunk to {shrink}", "black", font)

    labels = {round(share * (len(pairs) - 1)): label for share, label in SHOWN.items()}  # no pair is shown twice
    for column, (place, label) in enumerate(labels.items()):
        pair = pairs[place]
        left = column * (TILE + GAP)
        picture.paste(_tile(pair.original), (left, LINE))
        picture.paste(_tile(pair.shrunk), (left, row_height + LINE))
        if with_psnr:
            pen.text((left, 2 * row_height + TEXT_MARGIN), _caption(pair, label), "#555", font)
    return picture


def _caption(pair: Pair, label: str | None) -> str:
    quality = f"{psnr(pair.squared_error):.0f} dB" if pair.squared_error else "identical"
    return f"{quality}, {label}" if label else quality


def _tile(levels: np.ndarray) -> Image.Image:
    """Enlarges a small crop, and cuts the middle out of a large one. Scaling it down would hide what is lost."""
    channels = [0, 1, 2] if levels.shape[2] >= 3 else [0, 0, 0]
    image = Image.fromarray(levels[..., channels].round().clip(0, 255).astype(np.uint8))
    times = max(TILE // max(image.size), 1)
    image = image.resize((image.width * times, image.height * times), Image.Resampling.NEAREST)
    left = max(image.width - TILE, 0) // 2
    top = max(image.height - TILE, 0) // 2
    return image.crop((left, top, min(left + TILE, image.width), min(top + TILE, image.height)))
