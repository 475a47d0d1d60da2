"""COCO detection: from its own archives, or from a folder as COCO, Roboflow, CVAT, Label Studio or FiftyOne has it."""

import zipfile
from dataclasses import replace
from itertools import chain

from loaderkit.dataset.index import Index, Sample
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.dataset.scanning import Importer
from loaderkit.files.trees import Tree
from loaderkit.layouts.parts import splits
from loaderkit.layouts.parts.annotations import parse
from loaderkit.layouts.parts.finding import Finder
from loaderkit.layouts.parts.looking import (
    IMAGE_FOLDERS,
    TEXT,
    Likely,
    Reading,
    files_near,
    folders_near,
    is_image,
    parent_of,
    require_file,
    stem_of,
)
from loaderkit.layouts.parts.tabular import decoded

ABOUT = {
    "title": "COCO annotations",
    "keys": [
        *("path", "split", "skip_unreadable", "encoding"),
        *("url", "checksum", "annotations_url", "annotations_checksum"),
    ],
    "own": {"file": TEXT, "images": TEXT, "exif": {"enum": ["obey", "ignore"]}},
    "defaults": {"task": "detection", "size": 64},
}

SUFFIXES = (".json",)
USUAL_NAMES = ("_annotations.coco.json", "annotations.json", "labels.json", "result.json")
MOST_OPENED, SNIFFED_BYTES = 16, 64_000


def recognise(tree: Tree) -> list[Reading]:
    files = list(_annotation_files(tree).values())
    return [Reading({"kind": "coco"}, f"the boxes in {files[0]}", Likely.SURELY)] if files else []


def _annotation_files(tree: Tree) -> dict[str, str]:
    """By their split."""
    near = files_near(tree, SUFFIXES, USUAL_NAMES)
    if official := {stem_of(file)[10:]: file for file in near if stem_of(file).startswith("instances_")}:
        # Both splits' annotations come in one download, and their images in two.
        paths = folders_near(tree)
        folders = {part for folder in paths for part in folder.split("/")}
        wrappers = set.intersection(*(set(file.split("/")) for file in official.values()))  # such as training_data
        roles = set(map(splits.role_of, folders - wrappers)) - {""}
        roles |= {"train"} if roles and _has_images_of_no_split(tree, paths, wrappers) else set()
        there = {split: file for split, file in official.items() if split in folders}
        roles -= set(map(splits.role_of, there))
        return there | {split: file for split, file in official.items() if splits.role_of(split) in roles} or official
    near.sort(key=lambda file: not file.endswith(USUAL_NAMES))
    found = [file for file in near[:MOST_OPENED] if _looks_like_coco(tree, file)]
    names = [splits.split_in(file.removesuffix(".json")) or stem_of(file) * (len(found) > 1) for file in found]
    return {name if names.count(name) == 1 else file: file for name, file in zip(names, found, strict=True)}


def _has_images_of_no_split(tree: Tree, folders: list[str], wrappers: set[str]) -> bool:
    """As images/ beside val_images/ has. They are for training."""
    own = (folder for folder in folders if folder.rstrip("/").rpartition("/")[2].lower() in IMAGE_FOLDERS)
    plain = (folder for folder in own if not any(map(splits.role_of, set(folder.split("/")) - wrappers)))
    return any(is_image(tree, folder + name) for folder in plain for name in tree.glimpse(folder).files)


def _looks_like_coco(tree: Tree, name: str) -> bool:
    """From its two ends, as it may be a gigabyte."""
    with tree.open(name, SNIFFED_BYTES) as file:
        start = file.read(SNIFFED_BYTES)
        file.seek(max(tree.size(name) - SNIFFED_BYTES, len(start)))
        text = decoded(start + file.read(SNIFFED_BYTES), name, "replace")
    signs = (('"file_name"', '"image_id"'), ('"categories"', '"category_id"'))
    return text.lstrip().startswith("{") and all(any(key in text for key in either) for either in signs)


def index(tree: Tree, source: Source) -> Index:
    if named := source.own.get("file"):
        files = {splits.split_in(stem_of(named).removeprefix("instances_")): require_file(tree, named)}
    elif not (files := _annotation_files(tree)):
        raise UserError(f"{tree.root} has no COCO annotations, such as annotations/instances_train.json; set `file`")
    split = splits.choose(files, source.split, tree.root)
    file = files[split]
    classes, listed, tally, warnings = parse(tree.read(file), where := tree.location(file))
    if not listed:
        raise UserError(f"{where} lists no image")
    finder = Finder(tree, parent_of(file), split or splits.split_in(file), source.own.get("images", ""))
    way = finder.require_way([name for name, _ in listed], where)
    chosen = [Sample(finder.file(name, way), target) for name, target in source.subset(listed)]
    return Index(
        classes,
        images=lambda: chosen,
        files=lambda: chain([file], (sample.name for sample in chosen)),
        count=len(listed),
        split=split,
        splits=[*filter(None, files)],
        boxes=sum(len(target["boxes"]) for _, target in listed),
        notes=[f"the boxes are in {file}, and the images in {way.folder or 'the same folder'}"],
        warnings=warnings,
        tally=tally,
    )


def build(source: Source, importer: Importer) -> list[str]:
    def member(archive: zipfile.ZipFile, name: str) -> bytes:
        if name not in archive.NameToInfo:
            raise UserError(f"{archive.filename} has no {name}")
        return archive.read(name)

    with zipfile.ZipFile(source.archives["annotations"]) as archive:
        classes, listed, tally, _ = parse(member(archive, name := f"annotations/instances_{source.split}.json"), name)
    importer.source, importer.tally = replace(source, own={"exif": "ignore"} | source.own), tally  # as COCO drew them
    with zipfile.ZipFile(source.archives["images"]) as archive:
        named = ((f"{source.split}/{name}", target) for name, target in source.subset(listed))
        importer.take(Sample(name, target, member(archive, name)) for name, target in named)
    return classes
