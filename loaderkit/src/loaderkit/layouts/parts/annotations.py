"""COCO's JSON, as loosely as tools write it.

Crowd boxes are dropped. So are boxes that are not four numbers, and those of no image. All are counted.
"""

import json
import math
from collections import Counter
from typing import Any, NamedTuple

from loaderkit.dataset.index import some_of
from loaderkit.dataset.manifest import Target, UserError


class Annotations(NamedTuple):
    classes: list[str]  # in the order of their ids
    images: list[tuple[str, Target]]  # likewise
    tally: Counter[str]
    warnings: list[str]


def parse(data: bytes, where: str) -> Annotations:
    def without_masks(item: dict[str, Any]) -> dict[str, Any]:
        item.pop("segmentation", None)  # nine tenths of the memory
        return item

    try:
        return _annotations(json.loads(data, object_hook=without_masks), where)
    except KeyError as error:
        raise UserError(f"{where} is not in COCO's format: an entry lacks {error}") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{where} is not in COCO's format: {error}") from None


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _by_id(items: list[Any], what: str, name_key: str, where: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in items:
        if (earlier := found.setdefault(key := _id(item["id"]), item))[name_key] != item[name_key]:
            raise UserError(
                f"{where}: the {what} id {key} is repeated, for {earlier[name_key]!r} and {item[name_key]!r}, "
                "so its boxes can't be told apart"
            )
    numbers = all(key.removeprefix("-").isdecimal() for key in found)
    return {key: found[key] for key in (sorted(found, key=int) if numbers else sorted(found))}


def _annotations(coco: Any, where: str) -> Annotations:
    categories = _by_id(coco["categories"], "category", "name", where)
    images = _by_id(coco["images"], "image", "file_name", where)
    labels, tally = {key: label for label, key in enumerate(categories)}, Counter[str]()
    targets: dict[str, Target] = {key: {"labels": [], "boxes": [], "size": _size(each)} for key, each in images.items()}
    for place, annotation in enumerate(given := coco.get("annotations") or []):
        if (target := targets.get(_id(annotation["image_id"]))) is None:
            tally["boxes dropped: of no image"] += 1
        elif (category := _id(annotation["category_id"])) not in labels:
            raise UserError(
                f"{where}: annotation {annotation.get('id', place)} has the unlisted category {category}; "
                f"`categories` has {some_of(labels) or 'none'}"
            )
        elif _id(annotation.get("iscrowd")).lower() in ("1", "true"):
            tally["boxes dropped: crowd"] += 1
        elif box := _box(annotation.get("bbox")):
            target["labels"].append(labels[category])
            target["boxes"].append(box)
        else:
            tally["boxes dropped: not four numbers"] += 1
    largest = max((max(box) for target in targets.values() for box in target["boxes"]), default=None)
    if largest is None and len(given) > tally["boxes dropped: crowd"]:
        raise UserError(f"{where} has no usable box; {some_of(f'{count:,} {what}' for what, count in tally.items())}")
    if largest is not None and largest <= 1.5:
        raise UserError(f"{where}: its boxes are fractions of their images, and COCO's are in pixels")
    files = Counter(str(each["file_name"]) for each in images.values())
    twice = some_of(name for name, count in files.items() if count > 1)
    warnings = [f"these are listed more than once, each time with its own boxes: {twice}"] * bool(twice)
    listed = [(str(each["file_name"]), targets[key]) for key, each in images.items()]
    return Annotations([str(each["name"]) for each in categories.values()], listed, +tally, warnings)


def _size(image: Any) -> list[int] | None:
    try:
        size = [round(float(image[side])) for side in ("width", "height")]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def _box(given: Any) -> list[float] | None:
    try:
        left, top, width, height = map(float, given.strip("[]() ").split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError, OverflowError):
        return None
    return [left, top, left + width, top + height] if math.isfinite(left + top + width + height) else None
