"""Running a transform on one image.

The default recipe runs the transform unchanged. The tuned recipe runs its steps in their faster forms (see fast/).
Where it can, it also *defers* normalising: the image stays in uint8, and its whole batch is normalised later (see
batching.py).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.randomness import Draws, seeded
from loaderkit.media.image.batching import ImageBatching
from loaderkit.media.image.calling import Plain, as_pixels
from loaderkit.media.image.cropping import draw_erased_region
from loaderkit.media.image.decoded_part import DecodedPart, part_decoded_by
from loaderkit.media.image.decoding import SCALED_NOTE, Encoded, open_image
from loaderkit.media.image.photos import whole_reduction
from loaderkit.media.image.steps import Steps, flatten, names, run, take_apart
from loaderkit.media.transform import Transform

IMAGES_LOOKED_AT = 1000  # to see whether any is large enough to be decoded at a smaller scale


def prepare(given: Any, dataset: Dataset, tuned: bool, options: Options | None = None) -> Transform:
    """Returns the form of a preset, or of a user's transform, that a loader calls in this recipe."""
    if hasattr(given, "for_recipe"):
        return given.for_recipe(tuned, options or {})
    return Composed(given, dataset, tuned)


class Composed(Transform):
    """A user's transform, or a preset that is written like one."""

    batching = ImageBatching()

    def __init__(self, given: Any, dataset: Dataset, tuned: bool) -> None:
        self.given = given
        self.plain = Plain(given)
        self.detection = dataset.detection
        entry, encoded = next(dataset.samples())
        with seeded(0):  # trying the transform must not use up the script's random numbers
            planes, _ = self.plain(open_image(encoded), entry.target)
            self.steps = self._known_steps(dataset, encoded)
        self.shape = planes.shape
        self.dtype = planes.dtype
        self.deferred = self.steps.normalise if tuned and can_defer(self.steps) else None
        self.fast_steps = None
        if tuned and not (dataset.detection or self.plain.albumentations):
            from loaderkit.media.image.fast.seeded import FastSteps  # it imports torchvision

            self.fast_steps = FastSteps(self.steps.head + self.steps.early if self.deferred else flatten(given))
        self.eraser = Eraser(self.steps) if self.deferred and self.steps.erasing else None
        self.where = self._describe(dataset)

    def _known_steps(self, dataset: Dataset, encoded: bytes) -> Steps:
        if dataset.detection or self.plain.albumentations:
            return Steps()
        steps = take_apart(self.given)
        if steps.normalise and as_pixels(run(steps.head + steps.early, open_image(encoded))) is None:
            return replace(steps, normalise=None)  # what it normalises is not 8-bit RGB
        return steps

    def _describe(self, dataset: Dataset) -> str:
        if self.fast_steps is None:
            steps = self.given.transforms if self.plain.albumentations else flatten(self.given)
            return f"per sample, as given: {', '.join(names(steps)) or 'nothing'}"
        erasing = names([self.steps.erasing]) if self.eraser else []
        words = f"per sample, {self.fast_steps.describe(also_faster=erasing)}"
        if self.deferred:
            words += "; per batch: normalising"
        if self.steps.crop:
            return words + scaled_note(dataset, self.steps)
        return words + _note_if_any(dataset, self._is_decoded_smaller)

    def _is_decoded_smaller(self, entry: Entry) -> bool:
        if whole_reduction(entry.height, entry.width, (1, 1)) == 1:  # too small for that, whatever the steps are
            return False
        part = self.decoded_part(entry, Draws(entry.id))
        return part is not None and part.reduction > 1

    def decoded_part(self, entry: Entry, draws: Draws) -> DecodedPart | None:
        if self.fast_steps is None or self.steps.crop:
            return None
        return part_decoded_by(partial(self.fast_steps.run, draws=draws), entry.width, entry.height)

    def where_in_our_loader(self) -> str:
        if self.plain.albumentations:
            return self.where
        from loaderkit.media.image.fast import seeded as fast  # it imports torchvision

        words = self.where
        # With boxes, a step is called with two inputs, and then runs as it is written.
        if self.fast_steps is None and not self.detection and fast.is_sped_up(self.given):
            words = f"per sample, {fast.FastSteps([self.given]).describe(also_faster=[])}"
        holders = fast.steps_that_hold_others(self.given)
        if holders:
            words += f"; torchvision's steps inside {', '.join(holders)} may run in faster forms"
        return words

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        draws = self.draws(sample_id)
        if self.fast_steps is None:
            planes, target = self.plain(open_image(source), target, draws)
            return {"id": int(sample_id), "image": planes, **target}
        if self.deferred:
            image = self.fast_steps.pixels(source, draws)
            if self.eraser:
                image = self.eraser(image, draws)
        else:
            image = self.fast_steps.planes(source, draws)
        return {"id": int(sample_id), "image": image, "label": int(target["label"])}


class Eraser:
    """RandomErasing before normalising. It fills with the colour that becomes 0, to the nearest of 256 levels."""

    def __init__(self, steps: Steps) -> None:
        assert steps.normalise
        self.step = steps.erasing
        self.fill = np.array([round(255 * mean) for mean in steps.normalise.mean], np.uint8)

    def __call__(self, pixels: np.ndarray, draws: Draws) -> np.ndarray:
        height, width, _ = pixels.shape
        region = draw_erased_region(self.step, width, height, draws)
        if region is None:
            return pixels
        left, top, right, bottom = region
        erased = pixels.copy(order="K")  # the array may share memory with pixels that the library keeps
        erased[top:bottom, left:right] = np.tile(self.fill, (right - left, 1))  # whole rows are far quicker to copy
        return erased


def scaled_note(dataset: Dataset, steps: Steps, scale_of: Callable[..., int] = whole_reduction) -> str:
    """Returns the words to add to `where` if any JPEG is large enough to be decoded at a smaller scale.

    `scale_of` is for a library whose decoder has another rule for that.
    """
    size = steps.crop.size if steps.crop else (1, 1)
    return _note_if_any(dataset, lambda entry: scale_of(entry.height, entry.width, size) > 1)


def _note_if_any(dataset: Dataset, is_decoded_smaller: Callable[[Entry], bool]) -> str:
    if dataset.encoding not in ("jpeg", "mixed"):
        return ""
    if any(map(is_decoded_smaller, islice(dataset.entries(), IMAGES_LOOKED_AT))):
        return f"; {SCALED_NOTE}"
    return ""


def can_defer(steps: Steps) -> bool:
    """Returns whether normalising can come last with the same result."""
    if not steps.normalise or steps.late:
        return False
    return not steps.erasing or all(0 <= mean <= 1 for mean in steps.normalise.mean)
