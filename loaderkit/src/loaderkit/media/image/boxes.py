"""Crops that keep boxes, and where the boxes end up."""

import math
import random
from typing import Any

import numpy as np

Region = tuple[int, int, int, int]  # left, top, right, bottom


def random_crop_keeping(boxes: Any, width: int, height: int, generator: Any = random) -> Region:
    """Returns a random region that holds every box whole, or the whole image if there is no box."""
    if not len(boxes):
        return 0, 0, width, height
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    left = generator.randint(0, math.floor(min(lefts)))
    top = generator.randint(0, math.floor(min(tops)))
    right = generator.randint(math.ceil(max(rights)), width)
    bottom = generator.randint(math.ceil(max(bottoms)), height)
    return left, top, right, bottom


def move_boxes(boxes: Any, region: Region, size: int, flip: bool) -> np.ndarray:
    """Returns where the boxes end up once `region` is scaled to size × size, and perhaps mirrored."""
    left, top, right, bottom = region
    scale = np.array([size / (right - left), size / (bottom - top)] * 2)
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    moved = (corners - (left, top, left, top)) * scale
    if flip:
        moved[:, [0, 2]] = size - moved[:, [2, 0]]
    return moved.astype(np.float32)
