"""Fitting annotated boxes to their image, and scaling them with it."""

from collections import Counter

from loaderkit.dataset.manifest import Entry, Target

SMALLEST_SIDE = 0.1  # pixels; a thinner box has no area left once it is scaled down in float32
FAR_OUTSIDE = 0.02  # of the image's side; more than rounding or a slip of the hand


def fitted(target: Target, size: tuple[int, int], tally: Counter[str]) -> tuple[Target, int]:
    """Returns the target with its boxes in pixels and inside the image, and how many boxes were far outside it."""
    kept: Target = {"labels": [], "boxes": []}
    sides = (*size, *size)  # for x0, y0, x1 and y1
    outside = 0
    for label, box in zip(target["labels"], target["boxes"], strict=True):
        if target.get("relative"):
            box = [value * side for value, side in zip(box, sides, strict=True)]
        clipped = [min(max(value, 0), side) for value, side in zip(box, sides, strict=True)]
        if any(abs(old - new) > FAR_OUTSIDE * side for old, new, side in zip(box, clipped, sides, strict=True)):
            outside += 1
        left, top, right, bottom = clipped
        if min(right - left, bottom - top) < SMALLEST_SIDE:
            tally["boxes dropped: no area"] += 1
        else:
            kept["labels"].append(label)
            kept["boxes"].append([round(float(value), 2) for value in clipped])
    if not kept["boxes"]:
        tally["kept: images with no box"] += 1
    return kept, outside


def scaled_target(entry: Entry, size: tuple[int, int]) -> Target:
    """Returns the entry's target for its image at another size."""
    if "boxes" not in entry.target:
        return entry.target
    old_sides = (entry.width, entry.height, entry.width, entry.height)
    new_sides = (*size, *size)
    boxes = []
    for box in entry.target["boxes"]:
        corners = zip(box, old_sides, new_sides, strict=True)
        boxes.append([min(value * new / old, new) for value, old, new in corners])
    return entry.target | {"boxes": boxes}
