"""Running a transform on one image.

The default recipe runs the transform unchanged. Where it can, the tuned recipe *defers* normalising: the image stays in
uint8, and its whole batch is normalised later (see batching.py).
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.randomness import Draws, seeded
from loaderkit.media.image.batching import ImageBatching
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.cropping import draw_erased_region, draw_region
from loaderkit.media.image.decoding import SCALED_NOTE, Encoded, Photo, open_image
from loaderkit.media.image.seeded_steps import SeededSteps
from loaderkit.media.image.steps import CentreCrop, Size, Steps, flatten, names, run, take_apart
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
        entry, encoded = next(dataset.samples())
        with seeded(0):  # trying the transform must not use up the script's random numbers
            planes, _ = self.plain(open_image(encoded), entry.target)
            self.steps = self._known_steps(dataset, encoded)
        self.shape = planes.shape
        self.deferred = self.steps.normalise if tuned and can_defer(self.steps) else None
        # Resizing a tensor and a Pillow image can differ in the last bit, and a later step such as Equalize would
        # amplify that. So tensors are used only if no step comes between the crop or flip and normalising.
        self.on_tensors = bool(self.deferred and self.steps.crop and not self.steps.early)
        self._before_normalising = SeededSteps(self.steps.head + self.steps.early)
        self.eraser = Eraser(self.steps) if self.deferred and self.steps.erasing else None
        self.where = self._describe(dataset)
        if self.on_tensors:
            import torchvision.io  # noqa: F401  (before workers fork)

    def _known_steps(self, dataset: Dataset, encoded: bytes) -> Steps:
        if dataset.detection or self.plain.albumentations:
            return Steps()
        steps = take_apart(self.given)
        if steps.normalise and as_pixels(run(steps.head + steps.early, open_image(encoded))) is None:
            return replace(steps, normalise=None)  # what it normalises is not 8-bit RGB
        return steps

    def _describe(self, dataset: Dataset) -> str:
        if self.deferred:
            per_sample = [*self.steps.head, *self.steps.early]
            if self.steps.erasing:
                per_sample.append(self.steps.erasing)
        elif self.plain.albumentations:
            per_sample = self.given.transforms
        else:
            per_sample = flatten(self.given)
        way = "on tensors" if self.on_tensors else "as given"
        words = f"per sample, {way}: {', '.join(names(per_sample)) or 'nothing'}"
        if self.deferred:
            words += "; per batch: normalising"
        if self.on_tensors:
            words += scaled_note(dataset, self.steps)
        return words

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        draws = self.draws(sample_id)
        if not self.deferred:
            planes, target = self.plain(open_image(source), target, draws)
            return {"id": int(sample_id), "image": planes, **target}
        pixels = self._on_tensors(source, draws) if self.on_tensors else self._as_given(source, draws)
        if self.eraser:
            pixels = self.eraser(pixels, draws)
        return {"id": int(sample_id), "image": pixels, "label": int(target["label"])}

    def _as_given(self, source: Encoded, draws: Draws) -> Any:
        """Runs the steps that come before normalising on a Pillow image, with the same result as given."""
        return as_pixels(self._before_normalising(open_image(source), draws))

    def _on_tensors(self, source: Encoded, draws: Draws) -> np.ndarray:
        """Crops and flips. It draws the crop before it decodes, so that it can decode less."""
        photo = Photo(source)
        crop: Any = self.steps.crop
        if isinstance(crop, CentreCrop):
            cropped = _resize_and_centre_crop(photo, crop)
        else:
            region = draw_region(crop, photo.width, photo.height, draws.torch_generator)
            cropped = resize(photo.crop(region, crop.size), crop.size)
        if self.steps.flip and draws.chance(self.steps.flip):
            cropped = cropped.flip(1)
        return cropped.contiguous().numpy()


def _resize_and_centre_crop(photo: Photo, crop: CentreCrop) -> torch.Tensor:
    """Resizes first, as torchvision does. Its crop doesn't lie on whole pixels of the original."""
    shorter_side = min(photo.height, photo.width)
    height = crop.shorter_side * photo.height // shorter_side
    width = crop.shorter_side * photo.width // shorter_side
    whole = photo.crop((0, 0, photo.width, photo.height), (height, width))
    pixels = resize(whole, (height, width))
    crop_height, crop_width = crop.size
    top = round((height - crop_height) / 2)
    left = round((width - crop_width) / 2)
    return pixels[top : top + crop_height, left : left + crop_width]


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
        erased = pixels.copy()  # the array may share memory with pixels that the library keeps
        erased[top:bottom, left:right] = np.tile(self.fill, (right - left, 1))  # whole rows are far quicker to copy
        return erased


def scaled_note(dataset: Dataset, steps: Steps) -> str:
    """Returns the words to add to `where` if any JPEG is large enough to be decoded at a smaller scale."""
    if dataset.encoding not in ("jpeg", "mixed"):
        return ""
    height, width = steps.crop.size if steps.crop else (0, 0)
    entries = islice(dataset.entries(), IMAGES_LOOKED_AT)
    if any(entry.height >= 2 * height and entry.width >= 2 * width for entry in entries):
        return f"; {SCALED_NOTE}"
    return ""


def can_defer(steps: Steps) -> bool:
    """Returns whether normalising can come last with the same result."""
    if not steps.normalise or steps.late:
        return False
    return not steps.erasing or all(0 <= mean <= 1 for mean in steps.normalise.mean)


def resize(pixels: torch.Tensor, size: Size) -> torch.Tensor:
    """Resizes H×W×3 pixels with torchvision's bilinear, antialiased filter."""
    if pixels.shape[:2] == size:
        return pixels
    planes = pixels[None].permute(0, 3, 1, 2)
    resized = interpolate(planes, size, mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0)


def as_pixels(image: Any) -> np.ndarray | None:
    """Returns a Pillow image or a C×H×W tensor as H×W×3 uint8, or None if it holds anything else."""
    pixels = image.permute(1, 2, 0).contiguous().numpy() if torch.is_tensor(image) else np.array(image)
    return pixels if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) else None
