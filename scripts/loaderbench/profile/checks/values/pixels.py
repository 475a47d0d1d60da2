"""What several checks need to know of images and masks."""

import re
from typing import NamedTuple

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import MOST_CHANNELS, Kind, of_kind

FEWEST_LEVELS = 24  # from which the step between them is trusted
MOST_LEVELS = 260  # those of 8 bits, and a few that padding or erasing adds
NO_CLASSES_NAME = re.compile(r"depth|heat|dens|dist|alpha|matte|soft|weight|flow|attention|pixel_mask", re.IGNORECASE)


class Statistics(NamedTuple):
    """The mean and standard deviation of the first channel, as they are commonly given to `Normalize`."""

    mean: float
    std: float

    def apply(self, pixel: float) -> float:
        return (pixel - self.mean) / self.std


COMMON_STATISTICS = [
    Statistics(0.485, 0.229),  # ImageNet
    Statistics(0.48145466, 0.26862954),  # CLIP
    Statistics(0.4914, 0.2023),  # CIFAR-10
    Statistics(0.4914, 0.247),
    Statistics(0.1307, 0.3081),  # MNIST
    Statistics(0.286, 0.353),  # Fashion-MNIST
    Statistics(0.5, 0.5),
]


def channels_first(row: np.ndarray) -> np.ndarray:
    """Returns the row with one axis of channels, which comes first."""
    short_axes = [axis for axis, length in enumerate(row.shape) if 1 < length <= MOST_CHANNELS]
    colour_axes = [axis for axis in short_axes if row.shape[axis] == 3]
    if not short_axes:
        return row.squeeze()[None]
    return np.moveaxis(row, (colour_axes or short_axes)[0], 0).squeeze()


def values_by_channel(images: Field) -> list[np.ndarray]:
    """Returns the finite values of each channel, over all images that have as many channels as the first."""
    rows = [channels_first(row) for row in images.rows if row.size]
    rows = [row.reshape(len(row), -1) for row in rows if len(row) == len(rows[0])]
    channels = np.concatenate(rows, axis=1).astype(float)
    return [channel[np.isfinite(channel)] for channel in channels]


def level_step(channel: np.ndarray) -> float | None:
    """Returns what one level of an 8-bit pixel has become, or None if the values are no longer evenly spaced."""
    levels = np.unique(channel)
    if not FEWEST_LEVELS <= len(levels) <= MOST_LEVELS:
        return None
    gaps = np.diff(levels)
    step = float(np.median(gaps))
    return step if np.mean(np.abs(gaps / step - 1) < 0.02) > 0.8 else None


def class_masks(fields: list[Field]) -> Field | None:
    """Returns the first field of masks whose name doesn't say that it holds something other than classes."""
    return next((field for field in of_kind(fields, Kind.MASKS) if not NO_CLASSES_NAME.search(field.name)), None)
