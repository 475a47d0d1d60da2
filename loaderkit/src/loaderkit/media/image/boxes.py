"""Crops that keep boxes, and where the boxes end up."""

import math
import random
from typing import Any

import numpy as np

Region = tuple[int, int, int, int]  # left, top, right, bottom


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
