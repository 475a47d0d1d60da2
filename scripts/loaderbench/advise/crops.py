"""The picture of crops from the originals, above those from a shrunk copy."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE, GAP, LINE = 224, 6, 24  # px
PLACES = {"least changed": 0, "": 0.25, "typical": 0.5, " ": 0.75, "most changed": 1}  # among the crops, by error


class Pair(NamedTuple):
    """H×W×C, in levels of 0 to 255."""

    original: np.ndarray
    shrunk: np.ndarray

    @property
    def squared_error(self) -> float:
        return float(np.mean(np.square(self.original - self.shrunk)))


def psnr(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error)


def errors_of(pairs: list[Pair], comparable: bool) -> dict[str, Any]:
    """Those fields of a Loss that come from its crops."""
    errors = [pair.squared_error for pair in pairs]
    usual, worst = (psnr(fmean(errors)), psnr(max(errors))) if comparable and any(errors) else (None, None)
    return {"crops": len(errors), "psnr_db": usual, "worst_psnr_db": worst, "unchanged": not any(errors)}


def draw_pairs(pairs: list[Pair], shrink: str, same_crops: bool, with_psnr: bool) -> Image.Image:
    pairs = sorted(pairs, key=lambda pair: pair.squared_error) if same_crops else pairs
    shown = {round(share * (len(pairs) - 1)): name for name, share in PLACES.items()}
    picture = Image.new("RGB", (len(PLACES) * (SIDE + GAP) - GAP, 2 * SIDE + 3 * LINE), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    headings = (
        "From the originals",
        f"{'The same' if same_crops else 'Other'} crops, from the copy shrunk to {shrink}",
    )
    for row, heading in enumerate(headings):
        pen.text((0, row * (SIDE + LINE) + 4), heading, "black", font)
    for column, (place, name) in enumerate(shown.items()):
        left, error = column * (SIDE + GAP), pairs[place].squared_error
        for row, levels in enumerate(pairs[place]):
            picture.paste(_tile(levels), (left, LINE + row * (SIDE + LINE)))
        if with_psnr:
            label = ", ".join(filter(str.strip, [f"{psnr(error):.0f} dB" if error else "identical", name]))
            pen.text((left, 2 * (SIDE + LINE) + 4), label, "#555", font)
    return picture


def _tile(levels: np.ndarray) -> Image.Image:
    """Never scaled down, which would hide what is lost."""
    pixels = levels[..., [0, 1, 2] if levels.shape[2] >= 3 else [0] * 3].round().clip(0, 255).astype(np.uint8)
    image, times = Image.fromarray(pixels), max(SIDE // max(levels.shape[:2]), 1)
    image = image.resize((image.width * times, image.height * times), Image.Resampling.NEAREST)
    left, top = (max(side - SIDE, 0) // 2 for side in image.size)
    return image.crop((left, top, min(left + SIDE, image.width), min(top + SIDE, image.height)))
