"""Finding masks of classes that were resized or rotated as if they were photos.

That leaves a *seam* where two regions meet: a line of pixels whose values lie between those of the regions.
"""

from dataclasses import dataclass

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import MOST_CHANNELS, flat_share
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault, remark
from loaderbench.profile.checks.values.pixels import class_masks
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MASK_INTERPOLATED
FEWEST_MASKS = 3
MOST_MASKS = 64
FEWEST_SEAM_PIXELS = 24
LEAST_FLAT = 0.6  # the share of equal neighbours in a mask that has regions
MANY_SEAMS = 0.25  # of the crossings from a region to another whose class is not the next
SOME_SEAMS = 0.04  # which is enough if there are values that only seams have
NEARLY_WHITE = 250  # as the strokes of scanned digits are
REMEDY = (
    "resize and rotate masks with nearest-neighbour interpolation: `cv2.INTER_NEAREST`, `InterpolationMode.NEAREST`, "
    "`mode='nearest'` or `order=0`"
)


@dataclass
class Crossings:
    """The counts of the ways in which one mask goes from a region to another, along its rows and columns."""

    regions: set[float]  # the values that fill an area
    seam_values: set[float]  # those that come almost only in seams
    seams: int = 0
    uneven_seams: int = 0  # that skip a class, which nested layers would not
    jumps: int = 0  # straight to a class that is not the next
    bands: int = 0  # through a class between, which is two pixels wide


def check(loader: Loader) -> Outcome:
    masks = class_masks(loader.fields)
    if masks is None:
        return None
    planes = [plane for plane in _planes(masks) if np.ptp(plane) and flat_share(plane) > LEAST_FLAT]
    counted = [crossings for crossings in map(_count_crossings, planes) if len(crossings.regions) >= 2]
    if len(counted) < FEWEST_MASKS:
        return Unchecked(CODE, "too few masks with two regions were seen")
    seams = sum(crossings.seams for crossings in counted)
    jumps = sum(crossings.jumps for crossings in counted)
    bands = sum(crossings.bands for crossings in counted)
    if seams < FEWEST_SEAM_PIXELS:
        return CODE
    share = seams / (seams + jumps + bands)
    has_seam_values = sum(len(crossings.seam_values) >= 2 for crossings in counted) >= len(counted) / 2
    if share < (SOME_SEAMS if has_seam_values else MANY_SEAMS):
        return CODE

    evidence = f"In `batch{masks.name}`, {share:.0%} of the edges between regions have values between those of the "
    evidence += f"two sides, in {len(counted)} masks that were looked at"
    place = dataset_line(loader.settings)
    regions = set().union(*(crossings.regions for crossings in counted))
    if _may_be_soft(masks, regions):
        return remark(CODE, evidence, place, f"that is fine if the masks are meant to be soft; if not, {REMEDY}")
    if jumps + sum(crossings.uneven_seams for crossings in counted) < 0.2 * seams and not has_seam_values:
        return remark(CODE, evidence, place, f"that is fine if the classes are thin layers; if not, {REMEDY}")
    return fault(CODE, evidence, place, REMEDY)


def _may_be_soft(masks: Field, regions: set[float]) -> bool:
    """Returns whether the values may be shares or measures, and not the numbers of classes."""
    is_black_and_white = all(value == 0 or NEARLY_WHITE <= value <= 255 for value in regions)
    if masks.is_float:
        are_whole = all(value == round(value) for value in regions)
        # A map of distances that is clipped has regions only at its two limits.
        return not are_whole or max(regions) <= 1 or is_black_and_white or len(regions) == 2
    is_colour = 3 in masks.row_shape
    is_a_matte = masks.dtype == "uint8" and (is_colour or is_black_and_white)
    return is_a_matte or masks.dtype == "uint16" or len(regions) > MOST_MASKS or max(regions) > 255


def _planes(masks: Field) -> list[np.ndarray]:
    """Returns the masks of which most detail was kept. Of a volume or of several planes, it takes the busiest."""
    rows = list(masks.first_rows)
    for snapshot, batch in zip(masks.snapshots[1:], masks.rows_by_batch[1:], strict=True):
        if snapshot.stride <= max(masks.first_stride, 2):
            rows += batch
    planes = []
    for row in rows[:MOST_MASKS]:
        if row.ndim > 2 and row.shape[-1] <= MOST_CHANNELS:
            row = np.moveaxis(row, -1, 0)
        if row.ndim >= 2 and row.size and min(row.shape[-2:]) > MOST_CHANNELS:
            stack = np.nan_to_num(row.reshape(-1, *row.shape[-2:]).astype(float)).round(4)
            planes.append(min(stack, key=flat_share))
    return planes


def _count_crossings(mask: np.ndarray) -> Crossings:
    centre = mask[1:-1, 1:-1]
    left = mask[1:-1, :-2]
    right = mask[1:-1, 2:]
    above = mask[:-2, 1:-1]
    below = mask[2:, 1:-1]
    is_inside = (centre == left) & (centre == right) & (centre == above) & (centre == below)
    is_seam = _is_between(left, centre, right) | _is_between(above, centre, below)
    values, positions, counts = np.unique(centre.ravel(), return_inverse=True, return_counts=True)
    inside_counts = np.bincount(positions, is_inside.ravel())
    seam_counts = np.bincount(positions, is_seam.ravel())
    crossings = Crossings(
        regions=set(values[(inside_counts >= 4) & (inside_counts >= 0.2 * counts)].tolist()),
        seam_values=set(values[seam_counts >= 0.8 * counts].tolist()),
    )
    for lines in (mask, mask.T):
        first = lines[:-3]
        second = lines[1:-2]
        third = lines[2:-1]
        fourth = lines[3:]
        in_a_seam = _is_between(first, second, third)
        crossings.seams += int(in_a_seam.sum())
        crossings.uneven_seams += int(np.sum(in_a_seam & (np.abs(third - first) != 2)))
        crossings.jumps += int(np.sum((first == second) & (third == fourth) & (np.abs(third - second) >= 2)))
        crossings.bands += int(np.sum((second == third) & _is_between(first, second, fourth)))
    return crossings


def _is_between(before: np.ndarray, value: np.ndarray, after: np.ndarray) -> np.ndarray:
    return (value - before) * (after - value) > 0
