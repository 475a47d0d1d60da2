"""Parsing COCO's JSON, as loosely as tools write it.

Crowd boxes are dropped. So are boxes that are not four numbers, and boxes of no image. All of those are counted.
"""

import json
import math
from collections import Counter
from typing import Any, NamedTuple

from loaderkit.dataset.manifest import Target
from loaderkit.errors import UserError, some_of

LARGEST_FRACTION = 1.5  # if no coordinate is larger, the boxes are not in pixels
CROWD = "boxes dropped: crowd"


class Annotations(NamedTuple):
    classes: list[str]  # in the order of their ids
    images: list[tuple[str, Target]]  # each file name with its target, in the order of their ids
    tally: Counter[str]
    warnings: list[str]


def parse_annotations(data: bytes, where: str) -> Annotations:
    try:
        return _annotations_of(json.loads(data, object_hook=_without_mask), where)
    except KeyError as error:
        raise UserError(f"{where} is not in COCO's format: an entry lacks {error}") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{where} is not in COCO's format: {error}") from None


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)  # the masks would take nine tenths of the memory
    return entry


def _annotations_of(document: Any, where: str) -> Annotations:
    categories = _by_id(document["categories"], noun="category", name_key="name", where=where)
    images = _by_id(document["images"], noun="image", name_key="file_name", where=where)
    label_of = {category_id: label for label, category_id in enumerate(categories)}
    targets: dict[str, Target] = {}
    for image_id, image in images.items():
        targets[image_id] = {"labels": [], "boxes": [], "size": _stated_size(image)}

    annotations = document.get("annotations") or []
    tally = _add_boxes(annotations, targets, label_of, where)
    _require_boxes_in_pixels(targets, len(annotations), tally, where)

    named_targets = [(str(image["file_name"]), targets[image_id]) for image_id, image in images.items()]
    mentions = Counter(name for name, _ in named_targets)
    repeated = some_of(name for name, count in mentions.items() if count > 1)
    warnings = [f"these are listed more than once, each time with its own boxes: {repeated}"] if repeated else []
    classes = [str(category["name"]) for category in categories.values()]
    return Annotations(classes, named_targets, tally, warnings)


def _as_id(value: Any) -> str:
    """Returns an id as text, so that 7, 7.0 and "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def _by_id(entries: list[Any], noun: str, name_key: str, where: str) -> dict[str, Any]:
    """Returns the entries by their id, in the order of the ids. Raises if entries with two names share an id."""
    by_id: dict[str, Any] = {}
    for entry in entries:
        entry_id = _as_id(entry["id"])
        first = by_id.setdefault(entry_id, entry)
        if first[name_key] != entry[name_key]:
            raise UserError(
                f"{where}: the {noun} id {entry_id} is repeated, for {first[name_key]!r} and {entry[name_key]!r}, "
                "so its boxes can't be told apart"
            )
    are_numbers = all(entry_id.removeprefix("-").isdecimal() for entry_id in by_id)
    ids = sorted(by_id, key=int) if are_numbers else sorted(by_id)
    return {entry_id: by_id[entry_id] for entry_id in ids}


def _add_boxes(annotations: Any, targets: dict[str, Target], label_of: dict[str, int], where: str) -> Counter[str]:
    """Adds each annotation's box to its image's target, and returns a tally of the boxes that were dropped."""
    tally = Counter[str]()
    for place, annotation in enumerate(annotations):
        target = targets.get(_as_id(annotation["image_id"]))
        if target is None:
            tally["boxes dropped: of no image"] += 1
            continue
        category_id = _as_id(annotation["category_id"])
        if category_id not in label_of:
            raise UserError(
                f"{where}: annotation {annotation.get('id', place)} has the unlisted category {category_id}; "
                f"`categories` has {some_of(label_of) or 'none'}"
            )
        if _as_id(annotation.get("iscrowd")).lower() in ("1", "true"):
            tally[CROWD] += 1
            continue
        box = _corners(annotation.get("bbox"))
        if box is None:
            tally["boxes dropped: not four numbers"] += 1
            continue
        target["labels"].append(label_of[category_id])
        target["boxes"].append(box)
    return tally


def _require_boxes_in_pixels(
    targets: dict[str, Target], annotation_count: int, tally: Counter[str], where: str
) -> None:
    """Raises if there were annotations and none gave a box, or if all the boxes are fractions."""
    largest_coordinates = [max(map(max, target["boxes"])) for target in targets.values() if target["boxes"]]
    if not largest_coordinates and annotation_count > tally[CROWD]:
        reasons = some_of(f"{count:,} {reason}" for reason, count in tally.items())
        raise UserError(f"{where} has no usable box; {reasons}")
    if largest_coordinates and max(largest_coordinates) <= LARGEST_FRACTION:
        raise UserError(f"{where}: its boxes are fractions of their images, and COCO's are in pixels")


def _stated_size(image: Any) -> list[int] | None:
    """Returns the width and height that an image's entry states, or None if it has no usable ones."""
    try:
        size = [round(float(image["width"])), round(float(image["height"]))]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def _corners(bbox: Any) -> list[float] | None:
    """Returns a `bbox` as its left, top, right and bottom, or None if it isn't four finite numbers."""
    if isinstance(bbox, str):
        bbox = bbox.strip("[]() ").split(",")
    try:
        left, top, width, height = map(float, bbox)
    except (TypeError, ValueError, OverflowError):
        return None
    if not math.isfinite(left + top + width + height):
        return None
    return [left, top, left + width, top + height]
