"""Finding masks that were flipped, turned or cropped otherwise than their images.

A mask's *fit* says how well its outlines lie on its image's edges, in standard deviations above what they get at a
random place. A mask is misplaced if it fits poorly as it is, and clearly once it has been moved.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
from PIL import Image

from loaderbench.profile.agent.events.snapshot_events import SeparateDraws
from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import MOST_CHANNELS, Kind, flat_share, of_kind, spatial_shape
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault, remark
from loaderbench.profile.checks.values.pixels import channels_first, class_masks
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MASK_MISALIGNED
FEWEST_PAIRS = 12
MOST_PAIRS = 96
LONGEST_SIDE = 64  # to which both are thinned out
LEAST_FLAT = 0.6  # the share of equal neighbours in a mask that has regions
MOST_CLASSES = 64
CLEAR_FIT = 4.5
CLEAR_SHIFTED_FIT = 6.0  # it is the best of thousands of places
BETTER = 1.6  # times the fit of the mask as it is
FEWEST_MISPLACED = 4
MANY_FLIPPED = 0.15  # of the masks, in one way
MANY_MOVED = 0.3  # in any way
ANGLES = [sign * degrees for degrees in (6, 12, 18, 24, 30, 37, 45) for sign in (1, -1)]
FITS = "fits"
UNCLEAR = "unclear"
SHIFTED = "shifted"
ROTATED = "rotated"
REMEDY = (
    "draw each random flip, crop or rotation once and apply it to both, as `transform(image=image, mask=mask)` does in "
    "Albumentations and `transform(image, tv_tensors.Mask(mask))` in torchvision's v2, and keep their axes in one order"
)


def check(loader: Loader, context: Context) -> Outcome:
    masks = class_masks(loader.fields)
    if masks is None:
        return None
    draws = _separate_draws(loader, context)
    if len(draws) >= FEWEST_MISPLACED and not any(draw.are_alike for draw in draws):
        evidence = f"The image and its mask each went through {draws[0].step} with random numbers of their own"
        return fault(CODE, evidence, draws[0].place, REMEDY)
    images = of_kind(loader.fields, Kind.IMAGES)[0]
    pairs = list(islice(_pairs(images, masks), MOST_PAIRS))
    if len(pairs) < FEWEST_PAIRS:
        return Unchecked(CODE, "too few flat images with masks of classes were seen")
    verdicts = Counter(_best_move(image, mask) for image, mask in pairs)
    fitting = verdicts.pop(FITS, 0)
    verdicts.pop(UNCLEAR, 0)
    place = dataset_line(loader.settings)
    if verdicts.total() >= FEWEST_MISPLACED:
        move, count = verdicts.most_common(1)[0]
        is_one_flip = move not in (SHIFTED, ROTATED) and count >= max(FEWEST_MISPLACED, MANY_FLIPPED * len(pairs))
        if is_one_flip or verdicts.total() >= MANY_MOVED * len(pairs):
            evidence = f"Of {len(pairs)} masks in `batch{masks.name}`, {verdicts.total()} lie on the edges of their "
            evidence += f"images only once they are moved, most often {move}, and {fitting} do as they are"
            return fault(CODE, evidence, place, REMEDY)
    if fitting >= MANY_MOVED * len(pairs):
        return CODE
    if fitting <= 0.1 * len(pairs):
        evidence = f"Only {fitting} of {len(pairs)} masks in `batch{masks.name}` lie on edges of their images"
        advice = f"that is fine if their regions are hard to see, so look at the page; if they are misplaced, {REMEDY}"
        return remark(CODE, evidence, place, advice)
    return Unchecked(CODE, "the masks' outlines are too faint in the images")


def _separate_draws(loader: Loader, context: Context) -> list[SeparateDraws]:
    """Returns what was seen while the loader's first batches were made."""
    draws = []
    for worker in loader.epochs[0].workers:
        for draw in context.recording.of_process(SeparateDraws, worker.pid):
            if any(fetch.began <= draw.at <= fetch.began + fetch.seconds for fetch in worker.fetches):
                draws.append(draw)
    return draws


def _pairs(images: Field, masks: Field) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each different image, channels first, with its mask on the same grid."""
    if len(images.snapshots) != len(masks.snapshots) or len(spatial_shape(images)) != 2:
        return
    seen = set()
    for position, (image_rows, mask_rows) in enumerate(zip(images.rows_by_batch, masks.rows_by_batch, strict=True)):
        of_images = images.snapshots[position]
        of_masks = masks.snapshots[position]
        if not of_masks.is_list and not of_images.is_list and of_masks.shapes[0][0] != of_images.shapes[0][0]:
            continue  # there is a mask for each object
        for image_row, mask_row in zip(image_rows, mask_rows, strict=False):
            if not image_row.size or not mask_row.size or not np.isfinite(image_row).all():
                continue
            image = channels_first(image_row).astype(float)
            mask = _classes(mask_row)
            content = image_row.tobytes(), mask_row.tobytes()
            if image.ndim != 3 or mask is None or content in seen:
                continue
            seen.add(content)
            # The coarser of the two gives the grid.
            grid = [min(pair) for pair in zip(image.shape[1:], mask.shape, strict=True)]
            step = -(-max(grid) // LONGEST_SIDE)
            grid = [length // step for length in grid]
            mask = _on_grid(mask, grid)
            image = _on_grid(image, grid)
            if min(grid) > 2 * MOST_CHANNELS and np.ptp(mask) and np.ptp(image):
                yield image, mask


def _classes(row: np.ndarray) -> np.ndarray | None:
    """Returns a number for the class at each position, or None if the row is no flat mask with regions."""
    mask = np.nan_to_num(row.squeeze().astype(float))
    if mask.ndim == 3:  # a plane for each class, object or colour
        planes = np.moveaxis(mask, -1, 0) if mask.shape[-1] <= MOST_CHANNELS else mask
        mask = np.tensordot(np.arange(1, len(planes) + 1), planes, axes=1)
    if mask.ndim != 2 or flat_share(mask) < LEAST_FLAT:
        return None
    values, classes = np.unique(mask, return_inverse=True)
    return classes.reshape(mask.shape).astype(np.uint8) if len(values) <= MOST_CLASSES else None


def _on_grid(array: np.ndarray, grid: list[int]) -> np.ndarray:
    rows = np.arange(grid[0]) * array.shape[-2] // grid[0]
    columns = np.arange(grid[1]) * array.shape[-1] // grid[1]
    return array[..., rows[:, None], columns]


def _best_move(image: np.ndarray, mask: np.ndarray) -> str:
    """Returns FITS, UNCLEAR, or how the mask must be moved to fit."""
    edges = [np.fft.rfft2(_edges(image, axis)) for axis in (0, 1)]
    fits = _fits_by_shift(edges, mask)
    as_it_is = _fit_in_place(fits)
    moved = [(_fit_in_place(_fits_by_shift(edges, flipped)), move) for move, flipped in _flips(mask)]
    fit, move = max(moved)
    if fit >= max(CLEAR_FIT, BETTER * as_it_is):
        return move
    if as_it_is < CLEAR_SHIFTED_FIT or fits.max() >= BETTER * as_it_is:
        picture = Image.fromarray(mask)
        turned = [np.asarray(picture.rotate(angle, fillcolor=int(mask[0, 0]))) for angle in ANGLES]
        best_turned = max(_fit_in_place(_fits_by_shift(edges, candidate)) for candidate in turned)
        fit, move = max((best_turned, ROTATED), (float(fits.max()), SHIFTED))
        if fit >= max(CLEAR_SHIFTED_FIT, BETTER * as_it_is):
            return move
    return FITS if as_it_is >= CLEAR_FIT - 1 else UNCLEAR


def _flips(mask: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "flipped left to right", mask[:, ::-1]
    yield "flipped upside down", mask[::-1]
    yield "turned by 180 degrees", mask[::-1, ::-1]
    transposed = _on_grid(mask.T, list(mask.shape))
    yield "transposed", transposed
    yield "turned to the left", transposed[::-1]
    yield "turned to the right", transposed[:, ::-1]
    yield "transposed the other way", transposed[::-1, ::-1]


def _edges(image: np.ndarray, axis: int) -> np.ndarray:
    """Returns by how much the change along an axis exceeds the changes nearby, so that texture doesn't count."""
    change = np.sqrt(np.abs(np.diff(image, axis=axis + 1)).sum(axis=0))
    change = np.concatenate([change, change.take([-1], axis)], axis)
    nearby = np.mean([np.roll(change, shift, axis) for shift in (-3, -2, 2, 3)], axis=0)
    return change - nearby


def _fits_by_shift(edges: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
    """Returns the mask's fit for each shift. `edges` are the Fourier transforms of the image's, along each axis."""
    products = []
    for axis in (0, 1):
        outlines = np.diff(mask, axis=axis, append=mask.take([-1], axis)) != 0
        products.append(edges[axis] * np.fft.rfft2(outlines).conj())
    overlaps = np.fft.irfft2(products[0] + products[1], mask.shape)
    return (overlaps - overlaps.mean()) / (overlaps.std() or 1)


def _fit_in_place(fits: np.ndarray) -> float:
    """Returns the best fit within one position, as thinning out may have moved the mask by that much."""
    return float(fits[np.ix_([-1, 0, 1], [-1, 0, 1])].max())
