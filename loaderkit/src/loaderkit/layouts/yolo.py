"""The layout `yolo`: a text file of boxes for each image, and a data.yaml with the splits and the classes.

A split's *places* are where its images are: folders, or text files that list images. A *background* is an image that
shows no object.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from loaderkit.dataset.index import Account, Index, Sample, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common import schemas, splits
from loaderkit.layouts.common.file_finder import FileFinder
from loaderkit.layouts.common.lost_folders import lost_folders
from loaderkit.layouts.common.paths import parent_of
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import IMAGES, is_sample, leaving_out
from loaderkit.layouts.detection import yolo_labels, yolo_settings
from loaderkit.layouts.detection.yolo_settings import label_file_of

ABOUT = {
    "title": "YOLO labels",
    "keys": ["path", "split", "skip_unreadable", "encoding"],
    "own": {
        "file": schemas.TEXT,
        "exif": schemas.EXIF,
        "missing_labels": {"enum": ["background"]},
        "without": schemas.TEXT,
        "leftovers": schemas.LEFTOVERS,
    },
    "defaults": {"task": "detection", "size": 224},
    "required": ["path"],
    "packages": ["pyyaml"],
}
SUFFIXES = yolo_settings.YAML_SUFFIXES

LISTED_IN_BUCKET = 5000  # images that a subset is drawn from
PROBED_IN_BUCKET = 200  # of those, to see whether they have label files
USUAL_BACKGROUNDS = 0.1  # if a larger share of the images has no label file, those files may have been lost


def recognise(tree: Tree) -> list[Reading]:
    yaml_files = yolo_settings.find_yaml_files(tree)
    if yaml_files:
        return [Reading({"kind": "yolo"}, f"the boxes of {yaml_files[0]}", Likely.SURELY)]
    folders = list(chain.from_iterable(yolo_settings.find_labelled_folders(tree).values()))
    if folders:
        return [Reading({"kind": "yolo"}, f"the boxes in {yolo_settings.label_folder_of(folders[0])}", Likely.SURELY)]
    return []


def index(tree: Tree, source: Source) -> Index:
    if "without" in source.own:
        tree = leaving_out(tree, source.own["without"])
    settings = yolo_settings.read_settings(tree, source.own.get("file"))
    split = splits.choose(settings.places, source.split, tree.root)
    places = settings.places[split]

    limit = max(LISTED_IN_BUCKET, source.samples) if tree.remote and source.samples else None
    all_images = chain.from_iterable(_list_images(tree, place, split) for place in places)
    images = list(islice(all_images, limit))
    chosen = source.subset(images)
    probed = images[:: len(images) // PROBED_IN_BUCKET + 1] if limit else images
    label_warnings = _check_label_files(tree, probed, source, tree.location(places[0]))
    if not settings.is_from_yaml:
        yolo_labels.refuse_keypoints(tree, images)

    def read_sample(image: str) -> tuple[Sample, Counter[str]]:
        target, tally = yolo_labels.read_target(tree, image, settings)
        return Sample(image, target), tally

    def samples() -> Iterator[Sample]:
        result.tally.clear()
        for sample, tally in tree.each(read_sample, chosen):
            result.tally.update(tally)
            highest_label = max(sample.target["labels"], default=-1)
            while len(result.classes) <= highest_label:  # classes that no file names are called by their numbers
                result.classes.append(str(len(result.classes)))
            yield sample

    describing_files = [settings.file] if settings.file else []
    describing_files += [place for place in places if _is_a_list(place)]
    result = Index(
        classes=list(settings.classes),
        images=samples,
        files=lambda: chain(describing_files, chosen, map(label_file_of, chosen)),
        count=len(images),
        counted="at least" if len(images) == limit else "",
        split=split,
        splits=splits.named_splits(settings.places),
        account=_account(settings, split, images),
        learns_classes=not settings.classes,
        notes=[
            f"the images are those of {' and '.join(places) or 'this folder'}",
            f"the classes are named in {settings.file}" if settings.classes else "no file names the classes",
        ],
        warnings=[*settings.warnings, *label_warnings],
    )
    for place in places:
        result.lost_folders += lost_folders(tree, place, split)
    return result


def _account(settings: yolo_settings.Settings, split: str, images: list[str]) -> Account:
    places = settings.places[split]
    folders = tuple(place for place in places if not _is_a_list(place))
    listed = set(images) if len(folders) < len(places) else set()
    other_places = [place for place in chain.from_iterable(settings.places.values()) if place not in places]
    other_lists = list(filter(_is_a_list, other_places))
    return Account(
        reads=lambda file: file in listed or (file.startswith(folders) and suffix_of(file) in IMAGES.suffixes),
        suffixes=IMAGES.suffixes,
        lists=[*places, settings.file or ""],
        other_lists=other_lists,
        other_folders=("",) if other_lists else tuple(other_places),  # a list may name images anywhere
        label_suffixes=(".txt", ".npy"),  # Ultralytics caches decoded images as .npy
        takes_every_file=not listed,
    )


def _is_a_list(place: str) -> bool:
    """Returns whether a split's place is a text file that lists images, and not a folder."""
    return place.endswith(".txt")


def _list_images(tree: Tree, place: str, split: str) -> Iterator[str]:
    if not _is_a_list(place):
        return (name for name, hidden in tree.walk(place) if not hidden and is_sample(tree, name))
    names = yolo_settings.read_list(tree, place)
    finder = FileFinder(tree, parent_of(place), split, borrowed_roles=("train",))
    rule = finder.require_rule(names or [""], tree.location(place))
    return (finder.file_for(name, rule) for name in names)


def _check_label_files(tree: Tree, images: list[str], source: Source, where: str) -> list[str]:
    """Returns a warning if some images have no label file, and so are backgrounds. Raises if too many have none."""
    files = [label_file_of(image) for image in images]
    missing = [file for file, _, stamp in tree.stamps(files) if not stamp]
    if len(missing) == len(files):
        raise UserError(f"no image in {where} has a label file, such as {files[0] if files else '.txt'}")
    if not missing:
        return []
    if not tree.remote:
        broken_links = [file for file in missing if Path(tree.location(file)).is_symlink()]
        if broken_links:
            raise UserError(f"these label files in {tree.root} are broken links: {some_of(broken_links)}")

    finding = f"{len(missing):,} of {len(files):,} images in {where} have no label file, such as {some_of(missing, 3)}"
    if len(missing) > max(USUAL_BACKGROUNDS * len(files), 1) and "missing_labels" not in source.own:
        choice = ({"missing_labels": "background"}, "images that really show no object")
        raise Unclear(f"{finding}, and those may have been lost", [choice])
    return [f"{finding}; they are taken as backgrounds"]
