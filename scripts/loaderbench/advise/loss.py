"""The job that measures what shrinking loses, on a race's sample and through its transform.

One seed doesn't give the same crop of two images of different sizes. So a shrunk image is first brought back to the
size of its original, which adds no detail, and then any transform draws the same crop from both.
"""

import math
import random
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np
from PIL import Image

from loaderbench.advise import clip_loss
from loaderbench.advise.advice import Loss, LossResult
from loaderbench.advise.crops import Pair, difference_of, draw_pairs
from loaderbench.audits.pixels import to_levels
from loaderbench.audits.reference import seeded
from loaderbench.host.disk import empty_folder
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import LossJob
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.image.boxes import random_crop_keeping
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.decoding import open_image
from loaderkit.media.image.shrinking import shrink_image
from loaderkit.media.image.steps import CentreCrop, Normalise, RandomCrop, Stretch
from loaderkit.media.image.targets import scaled_target
from loaderkit.media.image.transform import prepare

# How many crops are compared. Huge images get fewer, up to MOST_PIXELS in all, as the job uses the race's budget.
MOST_CROPS = 64
FEWEST_CROPS = 8
MOST_PIXELS = 1.5e8
# The filter that brings a shrunk image back to its original size. With this filter the PSNR is nearest to that of a
# crop cut from the small image.
RESTORING = Image.Resampling.BICUBIC
DRAWS = 4000  # the number of random crop regions from which the share of enlarged crops is estimated
TRIES = 9  # how often the transform is applied to each test image, with different seeds
# The threshold for the ratio in `_infer_cutting_at_own_scale`. That ratio is 1 if crops scale with the image, and 2 if
# they have a fixed size in pixels.
SCALE_MATTERS = 1.4
ROUNDING = 1e-9

KnownCrop = RandomCrop | CentreCrop | Stretch


class ProbedTransform:
    """The race's transform. Where its steps are not known, they are inferred by applying it to test images.

    `cuts_at_own_scale` is true if its crops have a fixed size in pixels. A crop of a shrunk image then shows a wider
    view than a crop of the original.
    """

    def __init__(self, transform: Any, detection: bool) -> None:
        self._transform = transform
        self._detection = detection
        self._side = max(transform.shape[1:])  # the longer side of what it returns
        self.crop = transform.steps.crop
        self.normalise = transform.steps.normalise or self._infer_normalising()
        self.cuts_at_own_scale = not self.crop and self._infer_cutting_at_own_scale()

    def apply(self, image: Image.Image, target: Target, seed: int) -> np.ndarray:
        """Returns the transformed image, as C×H×W."""
        with seeded(seed):
            return np.asarray(self._transform(seed, np.array(image), target)["image"], np.float32)

    def to_levels(self, planes: np.ndarray) -> np.ndarray:
        """Returns the image as H×W×C in levels of 0 to 255, by undoing the normalisation.

        If the normalisation is not known, the values are stretched to that range, which is fit only for display.
        """
        if not self.normalise:
            return (planes - planes.min()).transpose(1, 2, 0) * 255 / (np.ptp(planes) or 1)
        channels = len(planes)
        return to_levels(planes, self.normalise.mean[:channels], self.normalise.std[:channels])

    def _apply_to_made_up(self, image: Image.Image, seed: int) -> np.ndarray:
        if not self._detection:
            return self.apply(image, {"label": 0}, seed)
        middle = [0.25 * image.width, 0.25 * image.height, 0.75 * image.width, 0.75 * image.height]
        return self.apply(image, {"labels": [0], "boxes": [middle]}, seed)

    def _infer_normalising(self) -> Normalise | None:
        """Finds the mean and the deviation from what becomes of a black and of a white image."""
        black = self._channels_of_flat("black")
        white = self._channels_of_flat("white")
        if any(white == black):
            return None
        return Normalise(list(-black / (white - black)), list(1 / (white - black)))

    def _channels_of_flat(self, colour: str) -> np.ndarray:
        image = Image.new("RGB", (2 * self._side, 2 * self._side), colour)
        return np.median([self._apply_to_made_up(image, seed) for seed in range(TRIES)], axis=(0, 2, 3))

    def _infer_cutting_at_own_scale(self) -> bool:
        """Whether crops have a fixed size in pixels. If so, a gradient twice as large comes out half as steep."""
        ramp = Image.linear_gradient("L")
        small = ramp.resize((2 * self._side, 2 * self._side)).convert("RGB")
        large = ramp.resize((4 * self._side, 4 * self._side)).convert("RGB")
        ratios = []
        for seed in range(TRIES):
            large_steepness = self._steepness(large, seed)
            if large_steepness:
                ratios.append(self._steepness(small, seed) / large_steepness)
        return bool(ratios and median(ratios) > SCALE_MATTERS)

    def _steepness(self, ramp: Image.Image, seed: int) -> float:
        lower, upper = np.percentile(self._apply_to_made_up(ramp, seed)[0], (25, 75))
        return upper - lower


@dataclass
class Crops:
    pairs: dict[str, list[Pair]]  # by shrink
    repeatable: bool = True  # the same seed gave the same crop twice


@dataclass
class Enlarged:
    """The shares of crops that are enlarged along either side."""

    from_originals: float
    from_copy: float


def run(job: LossJob) -> LossResult:
    dataset = open_dataset(job.dataset)
    folder = empty_folder(job.data)
    if not dataset.traits.is_still:
        return clip_loss.measure(dataset, job.shrinks, folder)

    transform = ProbedTransform(prepare(load_transform(job.transform, dataset), dataset, False), dataset.detection)
    entries = list(dataset.entries())
    shrinks = {name: Shrink.named(name) for name in job.shrinks}
    crops = _crops(dataset, _to_compare(entries), transform, shrinks)
    losses = {}
    for name, shrink in shrinks.items():
        pairs = crops.pairs[name]
        pixels_kept = shrink.pixels_kept([(entry.width, entry.height) for entry in entries])
        view_widens = transform.cuts_at_own_scale and pixels_kept < 1
        same_crops = crops.repeatable and not view_widens
        difference = difference_of(pairs, comparable=same_crops and transform.normalise is not None)
        enlarged = _enlarged(transform.crop, entries, shrink) if isinstance(transform.crop, KnownCrop) else None
        losses[name] = Loss(
            pixels_kept=pixels_kept,
            enlarged=enlarged.from_copy if enlarged else None,
            enlarged_before=enlarged.from_originals if enlarged else None,
            crops=len(pairs),
            psnr_db=difference.psnr_db,
            worst_psnr_db=difference.worst_psnr_db,
            unchanged=difference.unchanged,
            wider_view=_mean_shrinkage(entries, shrink) if view_widens else None,
        )
        picture = draw_pairs(pairs, name, same_crops, with_psnr=difference.psnr_db is not None)
        picture.save(folder / LossResult.picture(name))
    return LossResult(losses=losses)


def _to_compare(entries: list[Entry]) -> list[Entry]:
    affordable = int(MOST_PIXELS / fmean(entry.width * entry.height for entry in entries))
    count = min(max(affordable, FEWEST_CROPS), MOST_CROPS, len(entries))
    return random.Random(0).sample(entries, count)


def _crops(dataset: Dataset, entries: list[Entry], transform: ProbedTransform, shrinks: dict[str, Shrink]) -> Crops:
    """Takes each entry through the transform, from its original and from each copy."""
    crops = Crops({name: [] for name in shrinks})
    for entry in entries:
        encoded = dataset.read(entry)
        original = open_image(encoded)
        before = transform.apply(original, entry.target, seed=entry.id)
        if not np.array_equal(before, transform.apply(original, entry.target, seed=entry.id)):
            crops.repeatable = False
        for name, shrink in shrinks.items():
            shrunk = open_image(shrink_image(encoded, shrink))
            if transform.cuts_at_own_scale:  # no crop of the original is like it, so show what the model would get
                after = transform.apply(shrunk, scaled_target(entry, shrunk.size), seed=entry.id)
            else:
                after = transform.apply(shrunk.resize(original.size, RESTORING), entry.target, seed=entry.id)
            crops.pairs[name].append(Pair(transform.to_levels(before), transform.to_levels(after)))
    return crops


def _mean_shrinkage(entries: list[Entry], shrink: Shrink) -> float:
    """Returns how many times as wide the originals are as their copies."""
    return fmean(entry.width / shrink.size_for(entry.width, entry.height)[0] for entry in entries)


def _enlarged(crop: KnownCrop, entries: list[Entry], shrink: Shrink) -> Enlarged:
    chosen = random.Random(0).sample(entries, min(len(entries), DRAWS)) * math.ceil(DRAWS / len(entries))
    from_originals = 0
    from_copy = 0
    with seeded(0):
        for entry in chosen:
            zoom = _zoom(crop, entry)
            shrinkage = max(min(entry.width, entry.height) / shrink.side, 1)
            from_originals += zoom > 1
            from_copy += zoom * shrinkage > 1 + ROUNDING
    return Enlarged(from_originals / len(chosen), from_copy / len(chosen))


def _zoom(crop: KnownCrop, entry: Entry) -> float:
    """Draws one crop of the original, and returns how many times it is enlarged."""
    if isinstance(crop, CentreCrop):
        return crop.shorter_side / min(entry.width, entry.height)
    if isinstance(crop, RandomCrop):
        left, top, right, bottom = draw_region(crop, entry.width, entry.height)
    else:
        boxes = entry.target.get("boxes", []) if crop.keep_boxes else []
        left, top, right, bottom = random_crop_keeping(boxes, entry.width, entry.height)
    return max(crop.size[0] / (bottom - top), crop.size[1] / (right - left))
