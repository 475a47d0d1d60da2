"""The work on one sample: plainly, or tuned, which leaves it in 8 bits for its batch to normalise."""

import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from loaderkit.dataset.manifest import Dataset, Options, Target
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.decoding import SCALED_NOTE, Encoded, Photo
from loaderkit.media.image.decoding import decode as decode
from loaderkit.media.image.decoding import open_image as open_image
from loaderkit.media.image.steps import CentreCrop, Normalise, Size, Steps, flatten, names, run, take_apart

Example = dict[str, Any]  # "id", "image", and "label" or "labels" and "boxes"


class Transform:
    """What a loader is handed."""

    steps: Steps
    shape: tuple[int, ...]  # of one image in a finished batch
    deferred: Normalise | None = None  # if set, examples are H×W×3 uint8, and this is left to their batch
    where: str  # which steps run where
    batching: Any = None  # a Batching, if its examples aren't images
    takes_paths = False  # it reads only a part of a local file, so it would rather open that itself

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        raise NotImplementedError


class Composed(Transform):
    """A user's transform, or a preset that is written like one."""

    def __init__(self, given: Any, dataset: Dataset, tuned: bool) -> None:
        self.given, self.plain = given, Plain(given)
        entry, encoded = next(dataset.samples())
        self.shape = self.plain(open_image(encoded), entry.target)[0].shape
        steps = Steps() if dataset.detection or self.plain.albumentations else take_apart(given)
        if steps.normalise and as_pixels(run(steps.head + steps.early, open_image(encoded))) is None:
            steps = replace(steps, normalise=None)
        self.steps = steps
        self.deferred = steps.normalise if tuned and can_defer(steps) else None
        # A step such as Equalize would blow up the last bit in which the two ways of resizing differ.
        self.on_tensors = bool(self.deferred and steps.crop and not steps.early)
        self.eraser = Eraser(steps) if self.deferred and steps.erasing else None
        each = names(given.transforms if self.plain.albumentations else flatten(given))
        if self.deferred:
            each = names([*steps.head, *steps.early, *filter(None, [steps.erasing])])
        self.where = f"per sample, {'on tensors' if self.on_tensors else 'as given'}: {', '.join(each) or 'nothing'}"
        self.where += "; per batch: normalising" if self.deferred else ""
        if self.on_tensors:
            self.where += scaled_note(dataset, steps)
            import torchvision.io  # noqa: F401  (before workers fork)

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        if not self.deferred:
            planes, target = self.plain(open_image(source), target)
            return {"id": int(sample_id), "image": planes, **target}
        if self.on_tensors:
            pixels: Any = self._crop_and_flip(Photo(source)).contiguous().numpy()
        else:
            pixels = as_pixels(run(self.steps.head + self.steps.early, open_image(source)))
        return {
            "id": int(sample_id),
            "image": self.eraser(pixels) if self.eraser else pixels,
            "label": int(target["label"]),
        }

    def _crop_and_flip(self, photo: Photo) -> torch.Tensor:
        crop: Any = self.steps.crop
        if isinstance(crop, CentreCrop):  # torchvision resizes first, so its crop doesn't lie on whole pixels
            sides = photo.height, photo.width
            height, width = (crop.shorter_side * side // min(sides) for side in sides)
            pixels = resize(photo.crop((0, 0, photo.width, photo.height), (height, width)), (height, width))
            top, left = round((height - crop.size[0]) / 2), round((width - crop.size[1]) / 2)
            pixels = pixels[top : top + crop.size[0], left : left + crop.size[1]]
        else:
            pixels = resize(photo.crop(draw_region(crop, photo.width, photo.height), crop.size), crop.size)
        return pixels.flip(1) if self.steps.flip and torch.rand(1) < self.steps.flip else pixels


class Eraser:
    """RandomErasing before normalising: with the colour that becomes 0, to the nearest of 256 levels."""

    def __init__(self, steps: Steps) -> None:
        assert steps.normalise
        self.step = copy.deepcopy(steps.erasing)
        self.step.value, self.step.inplace = [float(round(255 * mean)) for mean in steps.normalise.mean], True

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.step(torch.from_numpy(pixels.copy()).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def prepare(given: Any, dataset: Dataset, tuned: bool, options: Options | None = None) -> Transform:
    return given.for_recipe(tuned, options or {}) if hasattr(given, "for_recipe") else Composed(given, dataset, tuned)


def scaled_note(dataset: Dataset, steps: Steps) -> str:
    """For `where`, if any image is large enough for it."""
    height, width = steps.crop.size if steps.crop else (0, 0)
    scaled = dataset.encoding in ("jpeg", "mixed") and any(
        entry.height >= 2 * height and entry.width >= 2 * width for entry in islice(dataset.entries(), 1000)
    )
    return f"; {SCALED_NOTE}" * scaled


def can_defer(steps: Steps) -> bool:
    """Whether normalising can come last with the same result."""
    if not steps.normalise or steps.late:
        return False
    return not steps.erasing or all(0 <= mean <= 1 for mean in steps.normalise.mean)


def resize(pixels: torch.Tensor, size: Size) -> torch.Tensor:
    if pixels.shape[:2] == size:
        return pixels
    return interpolate(pixels[None].permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def as_pixels(image: Any) -> np.ndarray | None:
    """H×W×3 uint8, if that is what the image holds."""
    pixels = image.permute(1, 2, 0).contiguous().numpy() if torch.is_tensor(image) else np.array(image)
    return pixels if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) else None
