"""Estimating what a transform did to an image as a few numbers, its *features*, and comparing two sets of those.

distribution.py compares the features of a loader's images with those of the transform's own output. A biased estimate
does no harm, as both sets go through the same code. Most features are taken from coarse grids, as libraries' resampling
filters differ in fine detail.
"""

import math

import numpy as np
from PIL import Image

# Each feature's name, and the difference in it that is ignored.
TOLERANCES = {
    "the crop's area": 0.1,
    "the crop's shape": 0.1,
    "the crop's place": 0.03,
    "the share of flips": 0.0,
    "likeness to the original": 0.03,
    "brightness": 3.0,
    "contrast": 0.05,
    "saturation": 0.06,
    "hue": 0.06,
    "the area of one colour": 0.03,
    "the area of black or white": 0.03,
    "the area out of range": 0.005,
}
# A difference counts above this many standard errors. Over all comparisons, two sets from the same distribution reach
# that about once in 50,000 times.
SURE = 5.3
QUANTILES = np.linspace(0.025, 0.975, 20)  # at which two sets are compared

CANVAS = 64  # an original is shrunk to this side before its crops are tried
CELLS = 8  # crops and delivered images are compared as grids of this side
CROP_LENGTHS = np.geomspace(0.2, 1, 10)  # that are tried, as shares of a side
SHIFTS_PER_LENGTH = 6  # a crop is tried at places that lie at most a sixth of its length apart
SAMPLED_SIDE = 48  # areas are measured on about so many pixels of each side

GREY = np.array([0.299, 0.587, 0.114], np.float32)
CHROMA = np.array([0.596 + 0.211j, -0.274 - 0.523j, -0.322 + 0.312j], np.complex64)  # YIQ's I and Q
BLACK_BELOW = 32
WHITE_ABOVE = 223
MID_LEVEL = 127.5
IN_RANGE = 132  # levels from the middle; a little more than 0 to 255, for rounding
# These keep the noise of a flat or grey image from counting.
NOISE_LEVELS = 8
HUE_NOISE = 25


def _spans() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the spans that a crop may have along one side.

    These are their starts and their lengths as shares of the side, and for each of their cells the weights that average
    the canvas's pixels in it.
    """
    spans = []
    for length in CROP_LENGTHS:
        shifts = math.ceil(SHIFTS_PER_LENGTH / length - SHIFTS_PER_LENGTH - 0.001)  # the 0.001 absorbs rounding
        spans += [(start, length) for start in np.linspace(0, 1 - length, shifts + 1)]
    starts, lengths = np.array(spans).T
    cell_edges = CANVAS * (starts[:, None] + lengths[:, None] * np.linspace(0, 1, CELLS + 1))
    share_before_edge = np.clip(cell_edges[..., None] - np.arange(CANVAS), 0, 1)  # span, edge, pixel
    weights = np.diff(share_before_edge, axis=1)  # span, cell, pixel
    return starts, lengths, (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


STARTS, LENGTHS, WEIGHTS = _spans()
SPANS = len(WEIGHTS)


class Original:
    """An image as it is stored, with every crop of it that is tried. A crop is a vertical and a horizontal span."""

    def __init__(self, image: Image.Image) -> None:
        self.pixels = np.asarray(image.resize((CANVAS, CANVAS), Image.Resampling.BOX), np.float32)
        weights = WEIGHTS.reshape(-1, CANVAS)
        grids = (weights @ (self.pixels @ GREY) @ weights.T).reshape(SPANS, CELLS, SPANS, CELLS)
        self.patterns = _standardised(grids.transpose(0, 2, 1, 3).reshape(SPANS * SPANS, -1))  # a row for each crop

    def features(self, levels: np.ndarray) -> list[float]:
        """Returns the features of an image that was made from this one, in the order of TOLERANCES.

        The image is H×W×C, in levels of 0 to 255.
        """
        if levels.shape[2] != 3:
            levels = levels[..., :1].repeat(3, axis=2)
        cells = np.stack([_as_grid(levels[..., colour]) for colour in range(3)], axis=-1)
        grey = cells @ GREY
        both_ways = _standardised(np.stack([grey.ravel(), grey[:, ::-1].ravel()]))
        likeness = self.patterns @ both_ways.T
        vertical, horizontal, flipped = map(int, np.unravel_index(likeness.argmax(), (SPANS, SPANS, 2)))
        crop = self._crop(vertical, horizontal)
        if flipped:
            crop = crop[:, ::-1]
        return [
            *_crop_features(vertical, horizontal),
            float(flipped),
            float(likeness.max()),
            *_colour_features(cells, crop),
            *_area_features(levels),
        ]

    def _crop(self, vertical: int, horizontal: int) -> np.ndarray:
        """Returns the grid of colours of the crop with these spans."""
        rows = np.tensordot(WEIGHTS[vertical], self.pixels, 1)
        return np.tensordot(WEIGHTS[horizontal], rows, (1, 1)).swapaxes(0, 1)


def _crop_features(vertical: int, horizontal: int) -> list[float]:
    height = LENGTHS[vertical]
    width = LENGTHS[horizontal]
    off_centre = math.hypot(STARTS[vertical] + height / 2 - 0.5, STARTS[horizontal] + width / 2 - 0.5)
    return [math.log(height * width), math.log(width / height), off_centre]


def _colour_features(cells: np.ndarray, original_cells: np.ndarray) -> list[float]:
    grey = cells @ GREY
    original_grey = original_cells @ GREY
    chroma = cells @ CHROMA
    original_chroma = original_cells @ CHROMA
    brightness = float(grey.mean() - original_grey.mean())
    contrast = math.log((grey.std() + NOISE_LEVELS) / (original_grey.std() + NOISE_LEVELS))
    saturation = math.log((np.abs(chroma).mean() + NOISE_LEVELS) / (np.abs(original_chroma).mean() + NOISE_LEVELS))
    hue = float(np.angle((chroma * original_chroma.conj()).mean() + HUE_NOISE))
    return [brightness, contrast, saturation, hue]


def _area_features(levels: np.ndarray) -> list[float]:
    row_stride = max(levels.shape[0] // SAMPLED_SIDE, 1)
    column_stride = max(levels.shape[1] // SAMPLED_SIDE, 1)
    pixels = levels[::row_stride, ::column_stride].reshape(-1, 3)
    # Photos have flat backgrounds in black and white, which would hide an erased patch, so these are counted apart.
    black_or_white = (pixels.max(axis=1) < BLACK_BELOW) | (pixels.min(axis=1) > WHITE_ABOVE)
    out_of_range = (np.abs(pixels - MID_LEVEL) > IN_RANGE).any(axis=1)
    return [
        _count_of_commonest(pixels[~black_or_white]) / len(pixels),
        _count_of_commonest(pixels[black_or_white]) / len(pixels),
        float(out_of_range.mean()),
    ]


def differences(first: np.ndarray, second: np.ndarray) -> list[str]:
    """Returns the names of the features in which two sets differ, the clearest difference first.

    Each set has a row of features for each image, and both have the same number of rows.
    """
    scores = {}
    for column, (name, tolerance) in enumerate(TOLERANCES.items()):
        one = first[:, column]
        other = second[:, column]
        limits = np.quantile(np.concatenate([one, other]), QUANTILES, method="lower")[:, None]
        scores[name] = np.maximum(_excess(one, other, limits, tolerance), _excess(other, one, limits, tolerance))
    differing = [name for name, score in scores.items() if score > SURE]
    return sorted(differing, key=lambda name: -scores[name])


def _excess(higher: np.ndarray, lower: np.ndarray, limits: np.ndarray, tolerance: float) -> float:
    """Returns the largest z-score, over the limits, by which more of `higher` than of `lower` exceeds a limit.

    A value of `higher` must exceed the limit by `tolerance` to count.
    """
    higher_share = (higher > limits + tolerance).mean(axis=1)
    lower_share = (lower > limits).mean(axis=1)
    pooled = (higher_share + lower_share) / 2
    standard_error = np.sqrt(2 * pooled * (1 - pooled) / len(higher) + 1e-12)
    return float(((higher_share - lower_share) / standard_error).max())


def _count_of_commonest(pixels: np.ndarray) -> int:
    """Returns how many of the pixels have the commonest colour."""
    colours = pixels.clip(-256, 511).round().astype(np.int64) @ [1 << 20, 1 << 10, 1]  # ten bits for each channel
    _, counts = np.unique(colours, return_counts=True)
    return int(counts.max(initial=0))


def _as_grid(plane: np.ndarray) -> np.ndarray:
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize((CELLS, CELLS), Image.Resampling.BOX))


def _standardised(rows: np.ndarray) -> np.ndarray:
    """Centres and scales each row, so that the product of two is their correlation. A flat row stays near zero."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    sums_of_squares = np.einsum("ij,ij->i", rows, rows)
    return rows / np.sqrt(sums_of_squares + CELLS**2)[:, None]
