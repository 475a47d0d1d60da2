"""The paper's transforms, one sample at a time, for libraries that leave transforms to their user."""

import io
import math
import random
from typing import Any

import numpy as np
from PIL import Image

from loaderbench.manifest import Dataset, Target

Example = dict[str, Any]  # "id", "image", and "label" or "labels" and "boxes"
Region = tuple[int, int, int, int]  # left, top, right, bottom


def cutout_side(size: int) -> int:
    return min(8, size // 4)


def centre_square(width: int, height: int) -> Region:
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


def random_crop_keeping(boxes: Any, width: int, height: int) -> Region:
    """A random region that holds every box whole. Without boxes, the whole image."""
    if not len(boxes):
        return 0, 0, width, height
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return (
        random.randint(0, math.floor(min(lefts))),
        random.randint(0, math.floor(min(tops))),
        random.randint(math.ceil(max(rights)), width),
        random.randint(math.ceil(max(bottoms)), height),
    )


def move_boxes(boxes: Any, region: Region, size: int, flip: bool) -> np.ndarray:
    """Where boxes end up once `region` is scaled to size × size, and perhaps mirrored."""
    left, top, right, bottom = region
    scale = np.array([size / (right - left), size / (bottom - top)] * 2)
    moved = (np.asarray(boxes, np.float64).reshape(-1, 4) - (left, top, left, top)) * scale
    if flip:
        moved[:, [0, 2]] = size - moved[:, [2, 0]]
    return moved.astype(np.float32)


class Transform:
    """Decode, crop and resize, flip, normalise, cut out. Pillow and float64, as in the paper."""

    def __init__(self, dataset: Dataset, augment: bool) -> None:
        self.size = dataset.size
        self.detection = dataset.detection
        self.mean, self.std = np.array(dataset.mean), np.array(dataset.std)
        self.augment = augment

    def draw(self, target: Target, width: int, height: int) -> tuple[Region, bool, Target]:
        """One sample's crop and flip, and its target under them."""
        flip = self.augment and random.random() < 0.5
        if not self.detection:
            return centre_square(width, height), flip, {"label": int(target["label"])}
        region = random_crop_keeping(target["boxes"] if self.augment else [], width, height)
        return region, flip, {"labels": target["labels"], "boxes": move_boxes(target["boxes"], region, self.size, flip)}

    def __call__(self, sample_id: int, source: bytes | np.ndarray, target: Target) -> Example:
        """`source` is the encoded image, or H×W×3 pixels from a library that decodes for itself."""
        image = Image.fromarray(source) if isinstance(source, np.ndarray) else Image.open(io.BytesIO(source))
        region, flip, target = self.draw(target, *image.size)
        if region != (0, 0, *image.size) or image.size != (self.size, self.size):
            image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box=region)
        if flip:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = (np.asarray(image) / 255 - self.mean) / self.std
        if self.augment and not self.detection:
            side = cutout_side(self.size)
            top, left = random.randint(0, self.size - side), random.randint(0, self.size - side)
            pixels[top : top + side, left : left + side] = 0
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
        return {"id": int(sample_id), "image": planes, **target}
