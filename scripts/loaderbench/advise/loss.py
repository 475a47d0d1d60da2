"""What shrinking loses, on a race's sample and through its transform.

One seed doesn't give the same crop of two images of unlike sizes. So a shrunk image is first brought back to the size
of its original, which adds no detail, and then any transform draws the same from both.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np
from PIL import Image

from loaderbench.advise import clip_loss
from loaderbench.advise.crops import Pair, draw_pairs, errors_of
from loaderbench.advise.types import Loss, LossResult
from loaderbench.audits.pixels import to_levels
from loaderbench.audits.reference import seeded
from loaderbench.host.disk import empty_folder
from loaderbench.manifest import Dataset, Entry, Target
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import LossJob
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.image.boxes import random_crop_keeping
from loaderkit.media.image.checking import scaled_target
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import CentreCrop, Normalise, RandomCrop, Stretch
from loaderkit.media.image.transform import open_image, prepare

CROPS, MOST_PIXELS = 64, 1.5e8  # that are compared; fewer of huge images, as this comes out of the budget
RESTORING = Image.Resampling.BICUBIC  # with which the PSNR is nearest to that of a crop cut from the small image
DRAWS = 4000  # of a crop's size alone
TRIES = 9  # on a made-up image
SCALE_MATTERS = 1.4  # where 1 means that it doesn't, and 2 that a crop has a fixed size

Draw = Callable[[Image.Image, Target, int], np.ndarray]  # with a seed


@dataclass
class Probe:
    """The transform, and what made-up images show of it."""

    draw: Draw
    crop: Any
    side: int  # the longer one of what it returns
    detection: bool

    def on(self, image: Image.Image, seed: int) -> np.ndarray:
        box = [share * side for share in (0.25, 0.75) for side in image.size]
        return self.draw(image, {"labels": [0], "boxes": [box]} if self.detection else {"label": 0}, seed)

    def normalising(self) -> Normalise | None:
        flat = (Image.new("RGB", (2 * self.side,) * 2, colour) for colour in ("black", "white"))
        black, white = (np.median([self.on(each, seed) for seed in range(TRIES)], (0, 2, 3)) for each in flat)
        return Normalise(list(-black / (white - black)), list(1 / (white - black))) if all(white != black) else None

    def cuts_at_own_scale(self) -> bool:
        """Then a ramp that is twice as large comes out half as steep."""
        ramps = [Image.linear_gradient("L").resize((times * self.side,) * 2).convert("RGB") for times in (2, 4)]
        spans = [
            [np.subtract(*np.percentile(self.on(ramp, seed)[0], (75, 25))) for ramp in ramps] for seed in range(TRIES)
        ]
        return median([small / large for small, large in spans if large] or [1]) > SCALE_MATTERS


def run(job: LossJob) -> LossResult:
    dataset, folder = Dataset.open(job.dataset), empty_folder(job.data)
    if dataset.medium == "video":
        return clip_loss.measure(dataset, job.shrinks, folder)
    transform, entries = prepare(load_transform(job.transform, dataset), dataset, False), list(dataset.entries())

    def draw(image: Image.Image, target: Target, seed: int) -> np.ndarray:
        with seeded(seed):
            return np.asarray(transform(seed, np.array(image), target)["image"], np.float32)

    probe = Probe(draw, transform.steps.crop, max(transform.shape[1:]), dataset.detection)
    normalise = transform.steps.normalise or probe.normalising()
    own_scale = not probe.crop and probe.cuts_at_own_scale()
    count = min(CROPS, max(int(MOST_PIXELS / fmean(each.width * each.height for each in entries)), 8), len(entries))
    hows, pairs = {name: Shrink.named(name) for name in job.shrinks}, {name: list[Pair]() for name in job.shrinks}
    repeats = True
    for entry in random.Random(0).sample(entries, count):
        original = open_image(encoded := dataset.read(entry))
        before = draw(original, entry.target, entry.id)
        repeats &= np.array_equal(before, draw(original, entry.target, entry.id))
        for name, how in hows.items():
            image, target = open_image(how.apply(encoded)), entry.target
            if own_scale:  # no crop of the original is like it, so this shows what the model would get
                target = scaled_target(entry, image.size)
            else:
                image = image.resize(original.size, RESTORING)
            pairs[name].append(Pair(*(_levels(each, normalise) for each in (before, draw(image, target, entry.id)))))

    losses = {}
    for name, how in hows.items():
        kept = how.pixels_kept([(each.width, each.height) for each in entries])
        widened = own_scale and kept < 1
        same_crops = repeats and not widened
        enlarged_before, enlarged = _enlarged(probe.crop, entries, how)
        losses[name] = loss = Loss(
            pixels_kept=kept,
            enlarged=enlarged,
            enlarged_before=enlarged_before,
            wider_view=fmean(e.width / how.size_for(e.width, e.height)[0] for e in entries) if widened else None,
            **errors_of(pairs[name], bool(same_crops and normalise)),
        )
        draw_pairs(pairs[name], name, same_crops, loss.psnr_db is not None).save(folder / LossResult.picture(name))
    return LossResult(losses=losses)


def _levels(planes: np.ndarray, normalise: Normalise | None) -> np.ndarray:
    if not normalise:  # only to look at
        return (planes - planes.min()).transpose(1, 2, 0) * 255 / (np.ptp(planes) or 1)
    return to_levels(planes, normalise.mean[: len(planes)], normalise.std[: len(planes)])


def _enlarged(crop: Any, entries: list[Entry], how: Shrink) -> tuple[float, float] | tuple[None, None]:
    """The shares of crops that are enlarged along either side, from the originals and from the copy."""
    if not isinstance(crop, RandomCrop | CentreCrop | Stretch):
        return None, None
    before = after = 0
    chosen = random.Random(0).sample(entries, min(len(entries), DRAWS)) * math.ceil(DRAWS / len(entries))
    with seeded(0):
        for entry in chosen:
            zoom = _zoom(crop, entry)
            before += zoom > 1
            after += zoom * max(min(entry.width, entry.height) / how.side, 1) > 1 + 1e-9
    return before / len(chosen), after / len(chosen)


def _zoom(crop: RandomCrop | CentreCrop | Stretch, entry: Entry) -> float:
    """Of one crop of the original."""
    if isinstance(crop, CentreCrop):
        return crop.shorter_side / min(entry.width, entry.height)
    if isinstance(crop, RandomCrop):
        left, top, right, bottom = draw_region(crop, entry.width, entry.height)
    else:
        boxes = entry.target.get("boxes", []) if crop.keep_boxes else []
        left, top, right, bottom = random_crop_keeping(boxes, entry.width, entry.height)
    return max(crop.size[0] / (bottom - top), crop.size[1] / (right - left))
