"""What a transform did to an image, as a few numbers, and whether two sets of such numbers differ.

They are estimates, and need not be right: both sets go through the same code. They are taken from coarse
grids, as libraries' resampling filters differ in fine detail.
"""

import math

import numpy as np
from PIL import Image

# What each tells of, and by how much it may differ without meaning anything.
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
SURE = 5.3  # standard errors; over all comparisons, equal sets reach it about once in 50,000 times
CANVAS, CELLS = 64, 8
GREY = np.array([0.299, 0.587, 0.114], np.float32)
CHROMA = np.array([0.596 + 0.211j, -0.274 - 0.523j, -0.322 + 0.312j], np.complex64)  # YIQ's I and Q


def _spans() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The crops to try along one side: starts and lengths as shares, and the weights that average their cells."""
    lengths = np.geomspace(0.2, 1, 10)
    spans = [(start, each) for each in lengths for start in np.linspace(0, 1 - each, math.ceil(6 / each - 6.001) + 1)]
    starts, lengths = np.array(spans).T
    edges = CANVAS * (starts[:, None] + lengths[:, None] * np.linspace(0, 1, CELLS + 1))
    weights = np.diff(np.clip(edges[..., None] - np.arange(CANVAS), 0, 1), axis=1)
    return starts, lengths, (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


STARTS, LENGTHS, WEIGHTS = _spans()


class Original:
    """An image as it is stored, with every crop of it that is tried."""

    def __init__(self, image: Image.Image) -> None:
        self.pixels = np.asarray(image.resize((CANVAS, CANVAS), Image.Resampling.BOX), np.float32)
        flat, count = WEIGHTS.reshape(-1, CANVAS), len(WEIGHTS)
        crops = (flat @ (self.pixels @ GREY) @ flat.T).reshape(count, CELLS, count, CELLS)
        self.patterns = _standardised(crops.transpose(0, 2, 1, 3).reshape(count * count, -1))

    def features(self, levels: np.ndarray) -> list[float]:
        """Of an H×W×C image in levels of 0 to 255 that was made from this one, in the order of TOLERANCES."""
        levels = levels if levels.shape[2] == 3 else levels[..., :1].repeat(3, 2)
        cells = np.stack([_shrunk(levels[..., colour]) for colour in range(3)], axis=-1)
        grey = cells @ GREY
        likeness = self.patterns @ _standardised(np.stack([grey.ravel(), grey[:, ::-1].ravel()])).T
        row, column, flipped = np.unravel_index(likeness.argmax(), (len(WEIGHTS), len(WEIGHTS), 2))
        crop = np.tensordot(WEIGHTS[column], np.tensordot(WEIGHTS[row], self.pixels, 1), (1, 1)).swapaxes(0, 1)
        crop = crop[:, ::-1] if flipped else crop
        chroma, original_chroma = cells @ CHROMA, crop @ CHROMA
        some = levels[:: max(len(levels) // 48, 1), :: max(levels.shape[1] // 48, 1)].reshape(-1, 3)
        # Photos have flat backgrounds in black and white, which would hide an erased patch.
        extreme = (some.max(axis=1) < 32) | (some.min(axis=1) > 223)
        return [
            math.log(LENGTHS[row] * LENGTHS[column]),
            math.log(LENGTHS[column] / LENGTHS[row]),
            math.hypot(*(STARTS[side] + LENGTHS[side] / 2 - 0.5 for side in (row, column))),
            float(flipped),
            float(likeness.max()),
            float(grey.mean() - (crop @ GREY).mean()),
            # The constants keep a flat or grey image's noise from counting.
            math.log((grey.std() + 8) / ((crop @ GREY).std() + 8)),
            math.log((np.abs(chroma).mean() + 8) / (np.abs(original_chroma).mean() + 8)),
            float(np.angle((chroma * original_chroma.conj()).mean() + 25)),
            _commonest(some[~extreme]) / len(some),
            _commonest(some[extreme]) / len(some),
            float((np.abs(some - 127.5) > 132).any(axis=1).mean()),
        ]


def differences(first: np.ndarray, second: np.ndarray) -> list[str]:
    """The features in which two equally long sets of rows differ, the clearest first."""
    scores = {}
    for column, (name, tolerance) in enumerate(TOLERANCES.items()):
        a, b = first[:, column], second[:, column]
        limits = np.quantile(np.concatenate([a, b]), np.linspace(0.025, 0.975, 20), method="lower")[:, None]
        # More of one lies above a limit than of the other, even when the tolerance is counted against that.
        shares = [((one > limits + tolerance).mean(1), (other > limits).mean(1)) for one, other in ((a, b), (b, a))]
        more, fewer = np.concatenate(shares, axis=1)
        pooled = (more + fewer) / 2
        scores[name] = ((more - fewer) / np.sqrt(2 * pooled * (1 - pooled) / len(a) + 1e-12)).max()
    return sorted((name for name in scores if scores[name] > SURE), key=lambda name: -scores[name])


def _commonest(pixels: np.ndarray) -> int:
    """How many have the commonest colour."""
    colours = pixels.clip(-256, 511).round().astype(np.int64) @ [1 << 20, 1 << 10, 1]
    return int(np.unique(colours, return_counts=True)[1].max(initial=0))


def _shrunk(plane: np.ndarray) -> np.ndarray:
    return np.asarray(
        Image.fromarray(np.ascontiguousarray(plane, np.float32)).resize((CELLS, CELLS), Image.Resampling.BOX)
    )


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + CELLS**2)[:, None]
