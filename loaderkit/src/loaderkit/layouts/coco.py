"""The layout `coco`: COCO's own archives, or a folder as COCO, Roboflow, CVAT, Label Studio or FiftyOne has it."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from loaderkit.dataset.index import Account, Index, Sample
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import schemas, splits
from loaderkit.layouts.common.file_finder import FileFinder
from loaderkit.layouts.common.paths import parent_of, require_file, stem_of
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.detection.coco_files import OFFICIAL_PREFIX, find_annotation_files
from loaderkit.layouts.detection.coco_json import parse_annotations

ABOUT = {
    "title": "COCO annotations",
    "keys": [
        *("path", "split", "skip_unreadable", "encoding"),
        *("url", "checksum", "annotations_url", "annotations_checksum"),
    ],
    "own": {"file": schemas.TEXT, "images": schemas.TEXT, "exif": schemas.EXIF, "leftovers": schemas.LEFTOVERS},
    "defaults": {"task": "detection", "size": 64},
}
SUFFIXES = (".json",)


def recognise(tree: Tree) -> list[Reading]:
    files = list(find_annotation_files(tree).values())
    if not files:
        return []
    return [Reading({"kind": "coco"}, f"the boxes in {files[0]}", Likely.SURELY)]


def index(tree: Tree, source: Source) -> Index:
    files = _files_by_split(tree, source)
    split = splits.choose(files, source.split, tree.root)
    file = files[split]
    where = tree.location(file)
    annotations = parse_annotations(tree.read(file), where)
    if not annotations.images:
        raise UserError(f"{where} lists no image")

    finder = FileFinder(tree, parent_of(file), split or splits.split_in(file), images=source.own.get("images", ""))
    names = [name for name, _ in annotations.images]
    rule = finder.require_rule(names, where)
    samples = [Sample(finder.file_for(name, rule), target) for name, target in source.subset(annotations.images)]
    # COCO's captions and keypoints are of the same images as its boxes, and have the same split in their names.
    beside = [parent_of(file) + name for name in tree.glimpse(parent_of(file)).files if name.endswith(".json")]
    account = Account(
        reads=finder.is_named_by(names, rule),
        suffixes=finder.suffixes,
        lists=[name for name in beside if splits.role_of(stem_of(name)) == splits.role_of(stem_of(file))],
        other_lists=[*files.values(), *beside],
        other_folders=(rule.folder,) if len(files) > 1 else (),
    )
    return Index(
        classes=annotations.classes,
        images=lambda: samples,
        files=lambda: chain([file], (sample.name for sample in samples)),
        count=len(annotations.images),
        split=split,
        splits=splits.named_splits(files),
        boxes=sum(len(target["boxes"]) for _, target in annotations.images),
        account=account,
        notes=[f"the boxes are in {file}, and the images in {rule.folder or 'the same folder'}"],
        warnings=annotations.warnings,
        tally=annotations.tally,
    )


def _files_by_split(tree: Tree, source: Source) -> dict[str, str]:
    """Returns the annotation file that the user named, or else those that are found."""
    given = source.own.get("file")
    if given:
        split = splits.split_in(stem_of(given).removeprefix(OFFICIAL_PREFIX))
        return {split: require_file(tree, given)}
    files = find_annotation_files(tree)
    if not files:
        raise UserError(f"{tree.root} has no COCO annotations, such as annotations/instances_train.json; set `file`")
    return files


def build(source: Source, importer: Importer) -> list[str]:
    """Imports a split from COCO's downloaded archives, and returns the classes."""
    file = f"annotations/{OFFICIAL_PREFIX}{source.split}.json"
    with zipfile.ZipFile(source.archives["annotations"]) as archive:
        annotations = parse_annotations(_read_member(archive, file), file)
    # COCO's boxes were drawn on the pixels as they are stored, whatever a photo's EXIF says.
    importer.source = replace(source, own={"exif": "ignore"} | source.own)
    importer.tally = annotations.tally

    def samples(archive: zipfile.ZipFile) -> Iterator[Sample]:
        for name, target in source.subset(annotations.images):
            member = f"{source.split}/{name}"
            yield Sample(member, target, _read_member(archive, member))

    with zipfile.ZipFile(source.archives["images"]) as archive:
        importer.take(samples(archive))
    return annotations.classes


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.NameToInfo:
        raise UserError(f"{archive.filename} has no {name}")
    return archive.read(name)
