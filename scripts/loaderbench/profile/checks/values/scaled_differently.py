"""Finding validation inputs that are on another scale than the training inputs.

Means and spreads alone don't show that: training may be augmented, and the start of a sorted validation set has only
one class. So the signs are those that neither can give.
"""

from typing import NamedTuple

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, kinds_of, main_input
from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION, Loader
from loaderbench.profile.analysis.split_pairs import Pair, Split
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, dataset_line, fault, remark
from loaderbench.profile.checks.splits.source import Purpose, purpose_of
from loaderbench.profile.checks.values.pixels import COMMON_STATISTICS, level_step, values_by_channel
from loaderbench.profile.types import Fault, Remark, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SCALED_DIFFERENTLY
FEWEST_SIGNALS = 4  # images or waveforms
FEWEST_SHADES = 200
OTHER_UNIT = 50  # the ratio of spreads that only another unit explains, such as 0 to 255 against 0 to 1
OTHER_STEP = 1.08  # the ratio of the steps between pixels' levels
OTHER_STATISTICS = 1.5  # the ratio of the distances from black to white
FAR_SPREAD = 3  # a ratio of standard deviations
FAR_MEAN = 4  # in standard deviations
BEYOND_DRIFT = 10  # in standard deviations; a series may drift less far by itself
RARE_PEAK = 20  # in standard deviations
REMEDY = "give validation the same scaling and normalisation as training, with the statistics of the training set"


class Comparison(NamedTuple):
    differs: bool
    is_sure: bool = True


def check(loader: Loader, context: Context) -> Outcome:
    """Compares a validation loader with each training loader that has such inputs. One that matches is enough."""
    inputs = main_input(loader.fields)
    if loader.role != VALIDATION or inputs is None:
        return None
    kind = kinds_of(loader.fields)[inputs.name]
    outcomes = []
    for other in context.loaders:
        trained = main_input(other.fields)
        if other.role != TRAINING or trained is None or kind == Kind.TOKENS:
            continue
        has_the_same_columns = kind != Kind.OTHER or trained.row_shape[-1] == inputs.row_shape[-1]
        if kinds_of(other.fields)[trained.name] == kind and has_the_same_columns:
            outcome = _compare(loader, trained, inputs, kind)
            if not isinstance(outcome, Fault | Remark) or not _has_another_use(loader, other, context):
                outcomes.append(outcome)
    return CODE if CODE in outcomes else next(iter(outcomes), None)


def _has_another_use(loader: Loader, training: Loader, context: Context) -> bool:
    """Returns whether the loader may not be for validation, like one that finds the mean to normalise with."""
    pair = Pair(Split(training, training.settings.instance), Split(loader, loader.settings.instance))
    return pair.training.instance == pair.validation.instance or purpose_of(pair, context) == Purpose.OTHER


def _compare(loader: Loader, trained: Field, validated: Field, kind: Kind) -> Outcome:
    if min(len(trained.rows), len(validated.rows)) < (FEWEST_SAMPLES if kind == Kind.OTHER else FEWEST_SIGNALS):
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    for field in (trained, validated):
        if np.isfinite(field.values).mean() < 0.9 or all(np.array_equal(row, field.rows[0]) for row in field.rows):
            return Unchecked(CODE, "the inputs of training or validation are constant or not finite")
    compare = {Kind.IMAGES: _compare_images, Kind.WAVEFORMS: _compare_waveforms}.get(kind, _compare_tables)
    comparison = compare(trained, validated)
    if not comparison.differs:
        return CODE if comparison.is_sure else Unchecked(CODE, "no column has more than two values")
    evidence = f"`batch{validated.name}` {_describe(validated)} in validation, but {_describe(trained)} in training"
    place = dataset_line(loader.settings)
    if trained.is_float != validated.is_float:
        return remark(CODE, evidence, place, f"that is fine if the loop scales the integers itself; if not, {REMEDY}")
    if not comparison.is_sure:
        return remark(CODE, evidence, place, f"that is fine if the data itself differs so much; if not, {REMEDY}")
    return fault(CODE, evidence, place, REMEDY)


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)].astype(float)


def _describe(field: Field) -> str:
    values = _finite(field.values)
    return f"goes from {values.min():.3g} to {values.max():.3g} (mean {values.mean():.3g}, std {values.std():.3g})"


def _ratio(first: float, second: float) -> float:
    """Returns how many times the larger is the smaller, or 1 if one of them is 0."""
    return max(first, second) / min(first, second) if first and second else 1.0


def _is_standardised(values: np.ndarray) -> bool:
    return bool(abs(values.mean()) < 0.5 and 0.6 < values.std() < 1.5)


def _is_within_0_and_1(values: np.ndarray) -> bool:
    return bool(values.min() >= -0.001 and values.max() <= 1.001)


def _compare_images(trained: Field, validated: Field) -> Comparison:
    pairs = list(zip(values_by_channel(trained), values_by_channel(validated), strict=False))
    spans = [_span_by_common_statistics(channel) for channel in pairs[0] if channel.size]
    if len(spans) == 2 and _ratio(*spans) > OTHER_STATISTICS:
        return Comparison(differs=True)
    differing = [_channels_differ(first, second) for first, second in pairs if first.size and second.size]
    if sum(differing) <= len(pairs) / 2:
        return Comparison(differs=False)
    return Comparison(differs=True, is_sure=not all(map(_has_rare_peaks, pairs[0])))


def _has_rare_peaks(channel: np.ndarray) -> bool:
    """Returns whether a few values set the range, as in a power spectrum. It then says nothing of the unit."""
    return bool(channel.size and np.ptp(channel) > RARE_PEAK * channel.std())


def _span_by_common_statistics(channel: np.ndarray) -> float:
    """Returns the distance from black to white if the channel fills the range of common statistics, or else 0."""
    for statistics in COMMON_STATISTICS:
        black = statistics.apply(0)
        white = statistics.apply(1)
        margin = 0.02 * (white - black)
        is_inside = channel.min() > black - margin / 20 and channel.max() < white + margin / 20
        if is_inside and channel.min() < black + margin and channel.max() > white - margin:
            return white - black
    return 0.0


def _channels_differ(trained: np.ndarray, validated: np.ndarray) -> bool:
    if _ratio(np.ptp(trained), np.ptp(validated)) > OTHER_UNIT:
        return True
    trained_step = level_step(trained)
    validated_step = level_step(validated)
    if trained_step and validated_step:
        levels_apart = (trained.min() - validated.min()) / trained_step
        is_shifted = abs(levels_apart - round(levels_apart)) > 0.1 and abs(levels_apart) > 50
        is_out_of_range = max(trained.max(), validated.max()) - min(trained.min(), validated.min()) > 300 * trained_step
        return bool(_ratio(trained_step, validated_step) > OTHER_STEP or is_shifted or is_out_of_range)
    if _has_black_and_white(trained) and _has_black_and_white(validated):
        margin = 0.1 * max(np.ptp(trained), np.ptp(validated))
        if abs(trained.min() - validated.min()) > margin and abs(trained.max() - validated.max()) > margin:
            return True
    return _only_first_is_normalised(trained, validated) or _only_first_is_normalised(validated, trained)


def _has_black_and_white(channel: np.ndarray) -> bool:
    """Returns whether many values are at each end of the range, which are then those of black and white."""
    if len(np.unique(channel)) < FEWEST_SHADES:  # a drawing's darkest colour need not be black
        return False
    margin = 1e-4 * np.ptp(channel)
    at_the_ends = (np.sum(channel <= channel.min() + margin), np.sum(channel >= channel.max() - margin))
    return bool(min(at_the_ends) >= max(10, 2e-4 * channel.size))


def _only_first_is_normalised(first: np.ndarray, second: np.ndarray) -> bool:
    if _is_within_0_and_1(second) and second.max() > 0.5:
        # Added noise also gives negative values, but leaves the mean where it was.
        has_moved = abs(first.mean() - second.mean()) > 0.25 * second.std()
        return bool(np.mean(first < -0.2) > 0.15 and has_moved and first.std() > 1.5 * second.std())
    is_far = abs(second.mean()) > FAR_SPREAD or second.std() > FAR_SPREAD
    return _is_standardised(first) and bool(is_far)


def _compare_waveforms(trained: Field, validated: Field) -> Comparison:
    trained_peaks = _peaks(trained)
    validated_peaks = _peaks(validated)
    ratio = _ratio(np.median(trained_peaks), np.median(validated_peaks))
    if ratio > 10 * OTHER_UNIT:  # such as 16-bit integers against -1 to 1
        return Comparison(differs=True)
    if _each_is_standardised(trained) != _each_is_standardised(validated) and ratio > FAR_SPREAD:
        return Comparison(differs=True)
    are_at_full_scale = [np.ptp(peaks) < 0.02 * peaks.max() for peaks in (trained_peaks, validated_peaks)]
    if are_at_full_scale[0] != are_at_full_scale[1] and ratio > 2:
        return Comparison(differs=True, is_sure=bool(are_at_full_scale[0]))  # training may have a random gain
    if ratio > OTHER_UNIT:
        return Comparison(differs=True, is_sure=False)
    return Comparison(differs=False)


def _peaks(waveforms: Field) -> np.ndarray:
    return np.array([np.abs(_finite(row)).max(initial=0) for row in waveforms.rows])


def _each_is_standardised(waveforms: Field) -> bool:
    spreads = np.array([_finite(row[row != 0]).std() for row in waveforms.rows if np.count_nonzero(row) > 1])
    return bool(spreads.size and np.mean(np.abs(spreads - 1) < 0.35) > 0.9)


def _compare_tables(trained: Field, validated: Field) -> Comparison:
    """Compares the columns. Those with only two values are left out, as they are seldom scaled."""
    far = []
    sure = []
    for first, second in zip(_columns(trained), _columns(validated), strict=False):
        if min(len(np.unique(first)), len(np.unique(second))) <= 2:
            continue
        distance = abs(np.median(first) - np.median(second)) / first.std()
        is_outside = not first.min() <= np.median(second) <= first.max()
        is_wider = _middle_half(second) > FAR_SPREAD * max(_middle_half(first), first.std())
        is_only_standardised = _is_standardised(second) and max(first.std(), abs(first.mean())) > FAR_MEAN
        far.append((is_outside and distance > FAR_MEAN) or is_wider or is_only_standardised)
        one_is_scaled = any(_is_standardised(column) or _is_within_0_and_1(column) for column in (first, second))
        is_beyond_drift = abs(first.mean() - second.mean()) > BEYOND_DRIFT * first.std()
        is_clear = is_beyond_drift or is_wider or is_only_standardised
        # A rising series that was scaled as a whole has its small values in training.
        share_a_range = _is_within_0_and_1(first) and _is_within_0_and_1(second)
        goes_on = (
            min(abs(second.min() - first.max()), abs(first.min() - second.max())) < first.std()
        )  # as a series does
        sure.append(far[-1] and one_is_scaled and is_clear and not share_a_range and not goes_on)
    if sum(far) < len(far) / 2 or not far:
        return Comparison(differs=False, is_sure=bool(far))
    return Comparison(differs=True, is_sure=sum(sure) >= len(far) / 2)


def _middle_half(column: np.ndarray) -> float:
    return float(np.ptp(np.quantile(column, [0.25, 0.75])))


def _columns(table: Field) -> list[np.ndarray]:
    rows = [np.atleast_1d(row) for row in table.rows if row.size]
    if len({row.shape[-1] for row in rows}) > 1:  # the last axis is time
        return [_finite(table.values)]
    stacked = np.concatenate([row.reshape(-1, row.shape[-1]) for row in rows])
    return list(map(_finite, stacked.T))
