"""Finding pixels that were scaled or normalised twice, or normalised with statistics of another scale.

An unusual range alone is no fault, as scans and spectrograms have any range. Each sign here is the range or the
spacing that one mistake gives to pixels of 8 bits.
"""

from itertools import permutations

import numpy as np

from loaderbench.profile.analysis.field_kinds import Kind, of_kind
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault
from loaderbench.profile.checks.values.pixels import COMMON_STATISTICS, level_step, values_by_channel
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SCALED_TWICE
WHITE = 255


def check(loader: Loader) -> Outcome:
    outcome: Outcome = None
    for images in of_kind(loader.fields, Kind.IMAGES):
        if not images.is_float or not images.values.size:
            continue
        channels = values_by_channel(images)
        if not all(channel.size and np.ptp(channel) for channel in channels):
            outcome = outcome or Unchecked(CODE, "its images are blank or not finite")
            continue
        mistake = _mistake_in(channels)
        if mistake:
            cause, remedy = mistake
            lowest = min(channel.min() for channel in channels)
            highest = max(channel.max() for channel in channels)
            evidence = f"`batch{images.name}` goes from {lowest:.4g} to {highest:.4g}, as pixels do that {cause}"
            return fault(CODE, evidence, dataset_line(loader.settings), remedy)
        outcome = CODE
    return outcome


def _mistake_in(channels: list[np.ndarray]) -> tuple[str, str] | None:
    """Returns what was done to the pixels, and the remedy."""
    if _is_divided_twice(channels):
        return "are divided by 255 twice", "divide only once; `ToTensor` and `ToDtype(scale=True)` divide by themselves"
    if all(_is_squeezed(channel, is_colour=len(channels) == 3) for channel in channels):
        cause = "are already between 0 and 1 when they are divided by 255, or normalised with statistics for 0 to 255"
        remedy = "drop one division by 255; `ToTensor` and Albumentations' `Normalize` each divide by themselves"
        return cause, remedy
    if _is_stretched(channels):
        cause = "are between 0 and 255 when they are normalised with statistics for 0 to 1"
        return cause, "divide by 255 before normalising; `ToTensor` does so only for uint8"
    if _is_normalised_twice(channels):
        return "are normalised twice", "normalise only once, in the Dataset or in its transform"
    return None


def _is_divided_twice(channels: list[np.ndarray]) -> bool:
    values = np.concatenate(channels) * WHITE**2
    if values.min() < -0.1 * WHITE or not 0.1 * WHITE < values.max() < 1.1 * WHITE:
        return False
    are_whole = np.mean(np.abs(values - values.round())[values > 0] < 0.01) > 0.9
    return bool(are_whole or abs(values.max() - WHITE) < 0.01 or (len(channels) == 3 and values.mean() > 0.1 * WHITE))


def _is_squeezed(channel: np.ndarray, is_colour: bool) -> bool:
    """Returns whether nearly all values lie just above what black becomes by normalising."""
    low, high = np.quantile(channel, [0.01, 0.8])  # erasing may have set some to 0
    is_black = -3 < low < -0.15 or (is_colour and -130 < low < -90)
    is_spread = np.mean((channel > low) & (channel != 0)) > 0.05  # a dark background alone has one value
    others = channel[(channel > low + 0.04 * abs(low)) & (channel != 0)]
    return bool(is_black and is_spread and high - low < 0.04 * abs(low) and others.size < 0.001 * channel.size)


def _is_stretched(channels: list[np.ndarray]) -> bool:
    if not all(channel.min() > -3.5 and 260 < channel.max() < 1400 for channel in channels):
        return False
    starts_below_zero = all(channel.min() < -0.3 for channel in channels)
    if len(channels) == 3 and starts_below_zero and min(channel.max() for channel in channels) > 500:
        return True
    step = level_step(channels[0])
    return step is not None and 1.9 < step < 6 and abs(channels[0].min() / step % 1 - 0.5) < 0.45


def _is_normalised_twice(channels: list[np.ndarray]) -> bool:
    first = channels[0]
    step = level_step(first)
    for statistics in COMMON_STATISTICS:
        black = statistics.apply(statistics.apply(0))
        white = statistics.apply(statistics.apply(1))
        if first.min() < black - 0.01 or first.max() > white + 0.01:
            continue
        starts_at_black = abs(first.min() - black) < 0.002
        has_the_step = step is not None and abs(step * WHITE / (white - black) - 1) < 0.001
        is_off_centre = first.std() > 1.8 or first.mean() < -0.5 or starts_at_black
        is_on_a_level = step is not None and abs((first.min() - black) / step % 1 - 0.5) > 0.45
        if has_the_step and is_on_a_level and is_off_centre:
            return True
        # One channel may be a spectrogram, whose floor lies at black by chance.
        lowest_top = (black + white) / 2 if len(channels) == 3 else white - 0.03 * (white - black)
        if starts_at_black and first.max() > lowest_top:
            return True
    for earlier, later in permutations(COMMON_STATISTICS, 2):
        black = later.apply(earlier.apply(0))
        white = later.apply(earlier.apply(1))
        if abs(first.min() - black) < 0.01 and abs(first.max() - white) < 0.01:
            return True
    # With any other statistics, the values spread far more than the 1 that normalising aims at.
    are_wide = all(-20 < channel.min() < -5 and channel.max() < 20 and channel.std() > 2.5 for channel in channels)
    return len(channels) == 3 and are_wide and step is not None and not np.array_equal(first, channels[1])
