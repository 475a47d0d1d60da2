"""Which crop and flip, if any, take an image's annotated boxes to the delivered ones."""

import numpy as np

from loaderbench.audits.pixels import Region

TOLERANCE = 0.1  # output pixels


def explain(
    annotated: list[list[float]], delivered: np.ndarray, width: int, height: int, size: int
) -> list[tuple[Region, bool]]:
    """Each (crop, flipped) that fits. With one box or none both flips do, and only pixels can tell."""
    source = np.array(annotated).reshape(-1, 2, 2)  # box, corner, axis
    if delivered.shape != (len(source), 4):
        return []
    if not len(source):
        return [((0, 0, width, height), flipped) for flipped in (False, True)]
    if not (delivered.min() > -TOLERANCE and delivered.max() < size + TOLERANCE):
        return []

    fits: list[tuple[Region, bool]] = []
    for flipped in (False, True):
        boxes = delivered.astype(np.float64)
        if flipped:
            boxes[:, [0, 2]] = size - boxes[:, [2, 0]]
        corners = boxes.reshape(-1, 2, 2)
        scale = np.ptp(corners, axis=(0, 1)) / np.ptp(source, axis=(0, 1))
        if not scale.all():
            continue
        origin = source.min(axis=(0, 1)) - corners.min(axis=(0, 1)) / scale
        crop = np.concatenate([origin, origin + size / scale])
        inside = crop.clip(0, [width, height, width, height])
        if np.abs((source - origin) * scale - corners).max() < TOLERANCE and np.abs(crop - inside).max() < 1:
            fits.append((tuple(inside.tolist()), flipped))
    return fits


def has_room_to_crop(annotated: list[list[float]], width: int, height: int) -> bool:
    """Whether a random crop that keeps these boxes would rarely be the whole image."""
    if not annotated:
        return False
    spans = np.ptp(np.array(annotated).reshape(-1, 2), axis=0)
    return bool(width + height - spans.sum() >= 20)
