"""The transform of Ofeidis et al.: a centre square (for boxes, a crop that keeps them), flip, normalise, cut out."""

import random
from typing import Any

import numpy as np
from PIL import Image

from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.arrays import to_rgb
from loaderkit.media.image.batching import ImageBatching
from loaderkit.media.image.boxes import Region, move_boxes, random_crop_keeping
from loaderkit.media.image.cropping import centred
from loaderkit.media.image.decoded_part import DecodedPart, part_decoded_by
from loaderkit.media.image.decoding import Encoded, open_image
from loaderkit.media.image.photos import Photo, photo_of
from loaderkit.media.image.steps import CentreCrop, Normalise, Steps, Stretch
from loaderkit.media.image.transform import scaled_note
from loaderkit.media.transform import Transform

TASKS = ("classification", "detection")

FLIP = 0.5  # its probability
CUTOUT_SIDE = 8  # in pixels


def build(dataset: Dataset) -> "Paper":
    return Paper(dataset, augment=True)


def cutout_side(size: int) -> int:
    return min(CUTOUT_SIDE, size // 4)


def centre_square(width: int, height: int) -> Region:
    side = min(width, height)
    return centred(side, side, width, height)


class Paper(Transform):
    """The transform with Pillow and float64, as in the paper."""

    batching = ImageBatching()

    def __init__(self, dataset: Dataset, augment: bool) -> None:
        self.dataset = dataset
        self.augment = augment
        self.size = dataset.size
        self.detection = dataset.detection
        self.mean = np.array(dataset.mean)
        self.std = np.array(dataset.std)
        size = (self.size, self.size)
        self.shape = (3, *size)
        self.steps = Steps(
            crop=Stretch(size, keep_boxes=augment) if self.detection else CentreCrop(size, self.size),
            flip=FLIP if augment else 0.0,
            normalise=Normalise(dataset.mean, dataset.std),
            cutout=cutout_side(self.size) if augment and not self.detection else 0,
        )
        self.where = "per sample, in float64: all"

    def for_recipe(self, tuned: bool, options: Options) -> "Paper":
        form = TunedPaper if tuned else Paper
        return form(self.dataset, self.augment)

    def without_augmentation(self) -> "Paper":
        return type(self)(self.dataset, augment=False)

    def draw(self, target: Target, width: int, height: int, generator: Any = random) -> tuple[Region, bool, Target]:
        """Returns one sample's crop, whether it is flipped, and its target after both."""
        flip = self.augment and generator.random() < FLIP
        if not self.detection:
            return centre_square(width, height), flip, {"label": int(target["label"])}
        kept_boxes = target["boxes"] if self.augment else []
        region = random_crop_keeping(kept_boxes, width, height, generator)
        boxes = move_boxes(target["boxes"], region, self.size, flip)
        return region, flip, {"labels": target["labels"], "boxes": boxes}

    def cut_out(self, pixels: np.ndarray, fill: np.ndarray | int, generator: Any) -> None:
        side = self.steps.cutout
        top = generator.randint(0, self.size - side)
        left = generator.randint(0, self.size - side)
        pixels[top : top + side, left : left + side] = fill

    def __call__(self, sample_id: int, source: Encoded, target: Target) -> Example:
        generator = self.draws(sample_id).python_generator
        image = open_image(source)
        region, flip, target = self.draw(target, image.width, image.height, generator)
        if region != (0, 0, *image.size) or image.size != (self.size, self.size):
            image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box=region)
        if flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = (np.asarray(image) / 255 - self.mean) / self.std
        if self.steps.cutout:
            self.cut_out(pixels, 0, generator)
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
        return {"id": int(sample_id), "image": planes, **target}


class TunedPaper(Paper):
    """The same on arrays, in uint8 until the batch."""

    def __init__(self, dataset: Dataset, augment: bool) -> None:
        super().__init__(dataset, augment)
        self.deferred = self.steps.normalise
        self.where = "per sample, in faster forms: the rest; per batch: normalising" + scaled_note(dataset, self.steps)

    def decoded_part(self, entry: Entry, draws: Draws) -> DecodedPart | None:
        if not self.detection:
            return None
        region, _, _ = self.draw(entry.target, entry.width, entry.height, draws.python_generator)
        return part_decoded_by(lambda photo: photo.resized(region, (self.size, self.size)), entry.width, entry.height)

    def __call__(self, sample_id: int, source: Encoded | Photo, target: Target) -> Example:
        generator = self.draws(sample_id).python_generator
        photo = source if isinstance(source, Photo) else photo_of(source)
        size = (self.size, self.size)
        region, flip, target = self.draw(target, photo.width, photo.height, generator)
        pixels = photo.resized(region, size)
        image = to_rgb(pixels[:, ::-1] if flip else pixels)
        if self.steps.cutout:
            image = image.copy()  # the array may share memory with pixels that the library keeps
            self.cut_out(image, (255 * self.mean).round(), generator)
        return {"id": int(sample_id), "image": image, **target}
