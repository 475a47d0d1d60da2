"""Which crop and flip, if any, take an image's annotated boxes to the delivered ones."""

from typing import NamedTuple

import numpy as np

from loaderbench.audits.pixels import Region

TOLERANCE = 0.1  # in output pixels
ROOM_TO_CROP = 20  # the fewest pixels around the boxes, in width and height together, that leave room for a crop


class View(NamedTuple):
    """The part of an image that is shown, and whether it is flipped."""

    crop: Region
    flipped: bool


def explain(annotated: list[list[float]], delivered: np.ndarray, width: int, height: int, size: int) -> list[View]:
    """Returns each view of a width × height image that gives the delivered boxes in a size × size output.

    With one box or none, the flipped view fits too, and only the pixels can tell which it is.
    """
    corners = np.array(annotated).reshape(-1, 2, 2)  # box, corner, axis
    if delivered.shape != (len(corners), 4):
        return []
    if len(corners) == 0:
        return [View((0, 0, width, height), flipped) for flipped in (False, True)]
    within_output = delivered.min() > -TOLERANCE and delivered.max() < size + TOLERANCE
    if not within_output:
        return []

    views = []
    for flipped in (False, True):
        boxes = delivered.astype(np.float64)
        if flipped:
            boxes[:, [0, 2]] = size - boxes[:, [2, 0]]
        crop = _crop_that_fits(corners, boxes.reshape(-1, 2, 2), width, height, size)
        if crop is not None:
            views.append(View(crop, flipped))
    return views


def _crop_that_fits(annotated: np.ndarray, delivered: np.ndarray, width: int, height: int, size: int) -> Region | None:
    """Returns the crop that takes the annotated corners to the delivered ones, or None if no crop of the image does."""
    # The outermost corners give the scale and the origin along each axis. All others must then agree.
    scale = np.ptp(delivered, axis=(0, 1)) / np.ptp(annotated, axis=(0, 1))
    if not scale.all():
        return None
    origin = annotated.min(axis=(0, 1)) - delivered.min(axis=(0, 1)) / scale
    corners_agree = np.abs((annotated - origin) * scale - delivered).max() < TOLERANCE
    crop = np.concatenate([origin, origin + size / scale])
    clipped = crop.clip(0, [width, height, width, height])
    within_image = np.abs(crop - clipped).max() < 1
    return tuple(clipped.tolist()) if corners_agree and within_image else None


def has_room_to_crop(annotated: list[list[float]], width: int, height: int) -> bool:
    """Returns whether a random crop that keeps these boxes would rarely be the whole image."""
    if not annotated:
        return False
    spans = np.ptp(np.array(annotated).reshape(-1, 2), axis=0)
    return bool(width + height - spans.sum() >= ROOM_TO_CROP)
