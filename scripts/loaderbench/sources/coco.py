"""COCO detection, from a folder in its layout or from its archives.

Boxes are clipped to the image, crowd boxes and boxes left with no area are dropped, and an image with no box stays
in, with an empty list.
"""

import json
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from loaderbench.portable.dataset import Source, Target, UserError
from loaderbench.portable.importer import Importer
from loaderbench.portable.listing import walk

ABOUT = {
    "keys": [
        "path",
        "split",
        "url",
        "checksum",
        "annotations_url",
        "annotations_checksum",
        "skip_unreadable",
        "encoding",
    ],
    "defaults": {"task": "detection", "size": 64, "split": "train2017"},
    "needs": ["{split}", "annotations/instances_{split}.json"],
}

SMALLEST_SIDE = 0.1  # pixels; anything thinner has no area left once scaled down in float32


def annotations_name(source: Source) -> str:
    return f"annotations/instances_{source.split}.json"


def classes(source: Source) -> list[str]:
    """In the order of their labels, which is that of their ids."""
    with annotations(source, keep=("categories", "id", "name")) as coco:
        return list(_categories(coco).values())


def files(source: Source) -> Iterator[str]:
    """All whose change makes it another dataset."""
    yield annotations_name(source)
    yield from (name for name, hidden in walk(Path(source.path), f"{source.split}/") if not hidden)


@contextmanager
def annotations(source: Source, keep: tuple[str, ...] = ()) -> Iterator[Any]:
    """Without masks, which are nine tenths of the memory. With `keep`, only those keys."""

    def lean(item: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in item.items() if (key in keep if keep else key != "segmentation")}

    with ExitStack() as stack:
        file = _opener(source, "annotations", stack)(annotations_name(source))
    try:
        yield json.loads(file if isinstance(file, bytes) else file.read_bytes(), object_hook=lean)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{Path(source.path, annotations_name(source))} is not in COCO's format: {error!r}") from None


def build(source: Source, importer: Importer) -> list[str]:
    with annotations(source) as coco, ExitStack() as stack:
        categories, by_image = _categories(coco), defaultdict(list)
        labels = {key: label for label, key in enumerate(categories)}
        for annotation in coco["annotations"]:
            by_image[annotation["image_id"]].append(annotation)

        find, listed = _opener(source, "images", stack), sorted(coco["images"], key=lambda image: image["id"])
        named = ((f"{source.split}/{image['file_name']}", image) for image in source.subset(listed))
        # COCO's boxes refer to the pixels as stored, whatever the EXIF tag says.
        for name, picture, image in importer.load(((name, find(name), image) for name, image in named), False):
            stated = (image.get("width"), image.get("height"))
            if all(stated) and stated != picture.size:
                importer.unreadable.append(f"{name} (it is {picture.size} pixels, annotated as {stated})")
            else:
                target = _target(by_image[image["id"]], picture.size, labels, importer.tally)
                importer.add(picture, target, name if source.path else "")
    return list(categories.values())


def _categories(coco: Any) -> dict[int, str]:
    return {each["id"]: str(each["name"]) for each in sorted(coco["categories"], key=lambda each: each["id"])}


def _opener(source: Source, role: str, stack: ExitStack) -> Callable[[str], Path | bytes]:
    if source.path:
        return Path(source.path).joinpath
    archive = stack.enter_context(zipfile.ZipFile(source.archives[role]))

    def member(name: str) -> bytes:
        if name not in archive.NameToInfo:
            raise UserError(f"{archive.filename} has no {name}")
        return archive.read(name)

    return member


def _target(boxes: list[Any], size: tuple[int, int], labels: dict[int, int], tally: Counter[str]) -> Target:
    target: Target = {"labels": [], "boxes": []}
    for annotation in boxes:
        left, top, width, height = map(float, annotation["bbox"])
        box = [max(left, 0), max(top, 0), min(left + width, size[0]), min(top + height, size[1])]
        if annotation.get("iscrowd"):
            tally["boxes dropped: crowd"] += 1
        elif min(box[2] - box[0], box[3] - box[1]) < SMALLEST_SIDE:
            tally["boxes dropped: no area"] += 1
        else:
            target["labels"].append(labels[annotation["category_id"]])
            target["boxes"].append([round(float(value), 2) for value in box])
    if not target["boxes"]:
        tally["kept: images with no box"] += 1
    return target
