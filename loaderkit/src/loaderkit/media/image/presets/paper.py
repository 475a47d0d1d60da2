"""The transform of Ofeidis et al.: a centre square (for boxes, a crop that keeps them), flip, normalise, cut out."""

import random

import numpy as np
from PIL import Image

from loaderkit.dataset.manifest import Dataset, Options, Target
from loaderkit.media.image.boxes import Region, move_boxes, random_crop_keeping
from loaderkit.media.image.decoding import Encoded, Photo, open_image
from loaderkit.media.image.steps import CentreCrop, Normalise, Steps, Stretch
from loaderkit.media.image.transform import Example, Transform, resize, scaled_note

TASKS = ("classification", "detection")


def build(dataset: Dataset) -> "Paper":
    return Paper(dataset, augment=True)


def cutout_side(size: int) -> int:
    return min(8, size // 4)


def centre_square(width: int, height: int) -> Region:
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


class Paper(Transform):
    """Pillow and float64, as in the paper."""

    def __init__(self, dataset: Dataset, augment: bool) -> None:
        self.dataset, self.augment = dataset, augment
        self.size, self.detection = dataset.size, dataset.detection
        self.mean, self.std = np.array(dataset.mean), np.array(dataset.std)
        size = (self.size, self.size)
        self.shape = (3, *size)
        self.steps = Steps(
            crop=Stretch(size, keep_boxes=augment) if self.detection else CentreCrop(size, self.size),
            flip=0.5 * augment,
            normalise=Normalise(dataset.mean, dataset.std),
            cutout=cutout_side(self.size) if augment and not self.detection else 0,
        )
        self.where = "per sample, in float64: all"

    def for_recipe(self, tuned: bool, options: Options) -> "Paper":
        return (TunedPaper if tuned else Paper)(self.dataset, self.augment)

    def without_augmentation(self) -> "Paper":
        return type(self)(self.dataset, augment=False)

    def draw(self, target: Target, width: int, height: int) -> tuple[Region, bool, Target]:
        """One sample's crop and flip, and its target under them."""
        flip = self.augment and random.random() < 0.5
        if not self.detection:
            return centre_square(width, height), flip, {"label": int(target["label"])}
        region = random_crop_keeping(target["boxes"] if self.augment else [], width, height)
        return region, flip, {"labels": target["labels"], "boxes": move_boxes(target["boxes"], region, self.size, flip)}

    def cut_out(self, pixels: np.ndarray, fill: np.ndarray | int) -> None:
        side = self.steps.cutout
        top, left = random.randint(0, self.size - side), random.randint(0, self.size - side)
        pixels[top : top + side, left : left + side] = fill

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        image = open_image(source)
        region, flip, target = self.draw(target, *image.size)
        if region != (0, 0, *image.size) or image.size != (self.size, self.size):
            image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box=region)
        if flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = (np.asarray(image) / 255 - self.mean) / self.std
        if self.steps.cutout:
            self.cut_out(pixels, 0)
        return {"id": int(sample_id), "image": np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32), **target}


class TunedPaper(Paper):
    def __init__(self, dataset: Dataset, augment: bool) -> None:
        import torchvision.io  # noqa: F401  (before workers fork)

        super().__init__(dataset, augment)
        self.deferred, self.where = self.steps.normalise, "per sample, on tensors: the rest; per batch: normalising"
        self.where += scaled_note(dataset, self.steps)

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        photo, size = Photo(source), (self.size, self.size)
        region, flip, target = self.draw(target, photo.width, photo.height)
        pixels = resize(photo.crop(region, size), size)
        image = (pixels.flip(1) if flip else pixels).contiguous().numpy()
        if self.steps.cutout:
            image = image.copy()  # they may still be the pixels that the library keeps
            self.cut_out(image, (255 * self.mean).round())
        return {"id": int(sample_id), "image": image, **target}
