"""COCO detection, from the official archives or from a folder in their layout.

One rule for all loaders: boxes are clipped to the image, crowd boxes and boxes left with no area are
dropped, and an image with no box stays in, with an empty list.
"""

import json
import zipfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.images import ImageImporter, seeded_subset
from loaderbench.manifest import ManifestWriter, Target
from loaderbench.records import Json

SMALLEST_SIDE = 0.1  # pixels; anything thinner has no area left once scaled down in float32


def build(settings: Json, writer: ManifestWriter) -> list[str]:
    split = settings["split"]
    annotations_name = f"annotations/instances_{split}.json"
    with ExitStack() as stack:
        images: Path | zipfile.ZipFile
        if settings["path"]:
            images = Path(settings["path"])
            text = (images / annotations_name).read_bytes()
        else:
            images = stack.enter_context(zipfile.ZipFile(settings["archives"]["images"]))
            with zipfile.ZipFile(settings["archives"]["annotations"]) as archive:
                text = _member(archive, annotations_name)
        try:
            return _add_images(json.loads(text, object_hook=_without_masks), images, settings, writer)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{annotations_name} is not in COCO's format: {error!r}") from None


def _without_masks(item: Json) -> Json:
    item.pop("segmentation", None)  # nine tenths of the file, and of the memory
    return item


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.NameToInfo:
        raise UserError(f"{archive.filename} has no {name}")
    return archive.read(name)


def _add_images(coco: Json, images: Path | zipfile.ZipFile, settings: Json, writer: ManifestWriter) -> list[str]:
    categories = sorted(coco["categories"], key=lambda category: category["id"])
    labels = {category["id"]: label for label, category in enumerate(categories)}
    by_image = defaultdict(list)
    for annotation in coco["annotations"]:
        by_image[annotation["image_id"]].append(annotation)

    # COCO's boxes refer to the pixels as stored, whatever the EXIF tag says.
    importer = ImageImporter(writer, turn_upright=False, encoding=settings.get("encoding", "jpeg"))
    listed = sorted(coco["images"], key=lambda image: image["id"])
    for image in seeded_subset(listed, settings["samples"], settings["seed"]):
        name = f"{settings['split']}/{image['file_name']}"
        source = images / name if isinstance(images, Path) else _member(images, name)
        if picture := importer.load(name, source):
            stated = (image.get("width"), image.get("height"))
            if all(stated) and stated != picture.size:
                importer.unreadable.append(f"{name} (it is {picture.size} pixels, annotated as {stated})")
                continue
            target = _target(by_image[image["id"]], picture.size, labels, writer.tally)
            importer.add(name, picture, target, isinstance(images, Path))
    importer.finish(settings["skip_unreadable"])
    return [str(category["name"]) for category in categories]


def _target(annotations: list[Json], size: tuple[int, int], labels: dict[int, int], tally: Counter[str]) -> Target:
    target: Target = {"labels": [], "boxes": []}
    for annotation in annotations:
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
