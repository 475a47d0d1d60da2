"""YOLO detection: a text file of boxes for each image, and a data.yaml with the splits and the classes."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from loaderkit.dataset.index import Index, Sample, Unclear, some_of
from loaderkit.dataset.manifest import Source, Target, UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.parts import splits
from loaderkit.layouts.parts.finding import Finder, parts_of
from loaderkit.layouts.parts.looking import (
    TEXT,
    Likely,
    Reading,
    files_near,
    folders_near,
    is_image,
    parent_of,
    require_file,
)
from loaderkit.layouts.parts.lost_folders import lost_folders
from loaderkit.layouts.parts.tabular import decoded

ABOUT = {
    "title": "YOLO labels",
    "keys": ["path", "split", "skip_unreadable", "encoding"],
    "own": {"file": TEXT, "exif": {"enum": ["obey", "ignore"]}, "missing_labels": {"enum": ["background"]}},
    "defaults": {"task": "detection", "size": 224},
    "required": ["path"],
    "packages": ["pyyaml"],
}

SUFFIXES = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
LARGEST_YAML, MOST_CLASSES = 1_000_000, 100_000
LARGEST_FRACTION = 2  # a box may reach past the edge, but one in pixels is far beyond this
LISTED = 5000  # images of a bucket, for a sample
PROBED = 200  # of those, to see whether they have label files
USUAL_BACKGROUNDS = 0.1  # of the images; with more that have no label file, those files may have been lost
SPLIT_KEYS = ("train", "val", "valid", "validation", "test")


class Layout(NamedTuple):
    file: str  # that has the classes; empty if they have only numbers
    classes: list[str]
    places: dict[str, list[str]]  # of each split: folders, or text files that list images
    keypoints: bool = False
    warnings: tuple[str, ...] = ()


def recognise(tree: Tree) -> list[Reading]:
    text = next((f"the boxes of {file}" for file in _settings_files(tree)), "")
    text = text or next((f"the boxes in {_label_folder(each[0])}" for each in _labelled_folders(tree).values()), "")
    return [Reading({"kind": "yolo"}, text, Likely.SURELY)] * bool(text)


def _settings_files(tree: Tree) -> list[str]:
    def is_one(file: str) -> bool:
        text = decoded(tree.head(file, 64_000), file, "replace")
        keys = ["names|nc", "train|val|valid|validation"][
            : 1 if file.endswith("data.yaml") else 2
        ]  # a model's file has `nc` too
        return all(re.search(rf"\b({each})\W?\s*:", text) for each in keys)

    return list(filter(is_one, files_near(tree, SUFFIXES, ("data.yaml",))[:16]))


def _label_folder(folder: str) -> str:
    """As Ultralytics has it: the last `images` becomes `labels`. Without one, they lie beside the images."""
    return re.sub(r"^(.*/|)images/", r"\1labels/", folder)


def _label_file(image: str) -> str:
    return _label_folder(parent_of(image)) + image.rpartition("/")[2].rpartition(".")[0] + ".txt"


def _labelled_folders(tree: Tree) -> dict[str, list[str]]:
    """By their split, for an export with no data.yaml."""
    found: dict[str, list[str]] = {}
    has_names = bool(files_near(tree, NAME_LISTS))
    for folder in (folder for folder in folders_near(tree) if has_names or _label_folder(folder) != folder):
        images = islice((folder + name for name in tree.glimpse(folder).files if is_image(tree, folder + name)), 20)
        for file in (file for file in map(_label_file, images) if tree.is_file(file)):
            if re.match(r"\s*\d+(\.0*)?(\s+[-\d.,eE]+){4}", decoded(tree.head(file, 1000), file, "replace")):
                found.setdefault(splits.split_in(folder), []).append(folder)
                break
    return found


def _layout(tree: Tree, named: str) -> Layout:
    files = [require_file(tree, named)] if named else _settings_files(tree)
    if len(files := [file for file in files if file.rpartition("/")[2] == "data.yaml"] or files) > 1:
        raise Unclear(f"{tree.root} has several YOLO settings", [({"file": file}, "") for file in files])
    if files:
        return _from_settings(tree, files[0])
    if not (places := _labelled_folders(tree)):
        raise UserError(f"{tree.root} has no data.yaml, and no labels/ beside an images/")
    file = next(iter(files_near(tree, NAME_LISTS)), "")
    lines = decoded(tree.read(file), tree.location(file)).splitlines() if file else []
    return Layout(file, [line.strip() for line in lines if line.strip()], places)


def _from_settings(tree: Tree, file: str) -> Layout:
    import yaml

    where = tree.location(file)
    if tree.size(file) > LARGEST_YAML:
        raise UserError(f"{where} may be at most 1 MB")
    try:
        # All as text, or a class called `no` or `1e3` would become something else.
        settings = {**yaml.load(decoded(tree.read(file), where), yaml.BaseLoader)}
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise UserError(f"{where} is not a YAML mapping: {' '.join(str(error).split())[:200]}") from None
    places, missing, warnings = dict[str, list[str]](), [], []
    for split in SPLIT_KEYS:
        typed = settings.get(split) or []
        for path in (path for path in (typed if isinstance(typed, list) else [typed]) if isinstance(path, str)):
            if place := _place(tree, parent_of(file), str(settings.get("path", ""))[:1000], path):
                places.setdefault(split, []).append(place)
            elif split == "train":
                missing.append(path)
            elif split != "test":  # Roboflow names one even where there is none
                warnings.append(f"the images of `{split}` in {file} ({path}) are not there")
    base = os.path.normpath(f"{tree.root}/{parent_of(file)}{settings.get('path', '')}"[:4000])
    if not tree.remote and Path(base).is_dir() and os.path.commonpath([base, tree.root]) not in (base, tree.root):
        warnings.append(f"`path` in {file} is {base}, but the images under {tree.root} are read")
    if missing or not (places := places or _labelled_folders(tree)):
        raise UserError(f"{where}: the images of `train` ({', '.join(missing) or 'not set'}) are not under {tree.root}")
    return Layout(file, _classes(settings, where), places, "kpt_shape" in settings, tuple(warnings))


def _classes(settings: dict[str, Any], where: str) -> list[str]:
    names, count = settings.get("names") or [], str(settings.get("nc", ""))[:9]
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{where}: `names` must be a list of names, or be numbered from 0 with no gap")
    if count and not (count.isdecimal() and int(count) <= MOST_CLASSES and len(names) in (0, int(count))):
        raise UserError(f"{where}: `nc` is {count}, and `names` has {len(names)}")
    return names or [str(label) for label in range(int(count or 0))]


def _place(tree: Tree, home: str, base: str, path: str) -> str | None:
    """The longest end of the path that is there. Its start is often another machine's, or a stray `..`."""
    parts = parts_of(base) + parts_of(path)
    named = [place for place, part in enumerate(parts) if place >= len(parts_of(base)) and splits.is_only_a_split(part)]
    for start in range(named[-1] + 1 if named else len(parts) + (not parts_of(path))):  # the split's own name stays
        for folder in dict.fromkeys((home, "")):
            if path.endswith(".txt"):
                if tree.is_file(file := folder + "/".join(parts[start:])):
                    return file
                continue
            for part in parts[start:]:
                if part not in (listing := tree.glimpse(folder)).folders and listing.whole:
                    break
                folder += f"{part}/"
            else:
                if tree.holds(folder, lambda name: is_image(tree, name)):
                    return folder
    return None


def index(tree: Tree, source: Source) -> Index:
    layout = _layout(tree, source.own.get("file", ""))
    split = splits.choose(layout.places, source.split, tree.root)
    most = max(LISTED, source.samples) if tree.remote and source.samples else None
    places = layout.places[split]
    listed = list(islice(chain.from_iterable(_images(tree, place, split) for place in places), most))
    chosen = source.subset(listed)
    probed = listed[:: len(listed) // PROBED + 1] if most else listed
    label_warnings = _check_label_files(tree, probed, source, tree.location(places[0]))
    if not layout.file.endswith(SUFFIXES):
        _refuse_keypoints(tree, listed)
    found = Index(list(layout.classes), list, list, len(listed), "at least" * (len(listed) == most), split)
    found.splits, found.learns_classes = [*filter(None, layout.places)], not layout.classes
    found.lost_folders = [link for place in places for link in lost_folders(tree, place, split)]
    found.warnings += [*layout.warnings, *label_warnings]
    found.notes.append(f"the images are those of {' and '.join(places) or 'this folder'}")
    found.notes.append(f"the classes are named in {layout.file}" if layout.classes else "no file names the classes")

    def read(name: str) -> tuple[Sample, Counter[str]]:
        tally, target = Counter[str](), {"labels": [], "boxes": [], "relative": True}
        try:
            _add_boxes(target, tree.read(file := _label_file(name)), tree.location(file), layout, tally)
        except FileNotFoundError:
            tally["kept: images with no label file"] += 1
        return Sample(name, target), tally

    def images() -> Iterator[Sample]:
        found.tally.clear()
        for sample, tally in tree.each(read, chosen):
            found.tally.update(tally)
            found.classes += map(str, range(len(found.classes), max(sample.target["labels"], default=-1) + 1))
            yield sample

    described_by = [*filter(None, [layout.file]), *(place for place in places if place.endswith(".txt"))]
    found.images, found.files = images, lambda: chain(described_by, chosen, map(_label_file, chosen))
    return found


def _check_label_files(tree: Tree, images: list[str], source: Source, where: str) -> list[str]:
    """An image with no label file is a background, unless there are too many. Returns a warning that names them."""
    files = list(map(_label_file, images))
    missing = [file for file, _, stamp in tree.stamps(files) if not stamp]
    if len(missing) == len(files):
        raise UserError(f"no image in {where} has a label file, such as {files[0] if files else '.txt'}")
    if broken := [file for file in missing if not tree.remote and Path(tree.location(file)).is_symlink()]:
        raise UserError(f"these label files in {tree.root} are broken links: {some_of(broken)}")
    if not missing:
        return []
    lacking = f"{len(missing):,} of {len(files):,} images in {where} have no label file, such as {some_of(missing, 3)}"
    if len(missing) > max(USUAL_BACKGROUNDS * len(files), 1) and "missing_labels" not in source.own:
        reading = ({"missing_labels": "background"}, "images that really show no object")
        raise Unclear(f"{lacking}, and those may have been lost", [reading])
    return [f"{lacking}; they are taken as backgrounds"]


def _images(tree: Tree, place: str, split: str) -> Iterator[str]:
    if not place.endswith(".txt"):
        return (name for name, hidden in tree.walk(place) if not hidden and is_image(tree, name))
    names = [line.strip() for line in decoded(tree.read(place), tree.location(place)).splitlines() if line.strip()]
    finder = Finder(tree, parent_of(place), split, borrows=("train",))
    way = finder.require_way(names or [""], tree.location(place))
    return (finder.file(name, way) for name in names)


def _refuse_keypoints(tree: Tree, images: list[str]) -> None:
    """With no settings to tell, a box and its keypoints would pass for an outline."""
    files = [file for file in map(_label_file, images[:50]) if tree.is_file(file)]
    lines = chain.from_iterable(decoded(tree.read(file), file, "replace").splitlines() for file in files)
    rows = []
    for words in (line.split()[1:] for line in lines):
        with suppress(ValueError):
            rows += [list(map(float, words))] * (len(words) > 5)
    if len(set(map(len, rows))) == 1 and sum(map(_has_keypoints, rows)) > len(rows) / 4:
        where = tree.location(parent_of(files[0]))
        raise UserError(f"the labels in {where} seem to have keypoints; add a data.yaml that has their `kpt_shape`")


def _has_keypoints(values: list[float]) -> bool:
    x, y, width, height, *rest = values

    def is_inside(point: tuple[float, float]) -> bool:
        return abs(point[0] - x) <= 0.6 * width and abs(point[1] - y) <= 0.6 * height

    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}:  # how visible each is
        return True
    seen = [point for point in zip(rest[::2], rest[1::2], strict=False) if any(point)]
    return all(map(is_inside, seen)) and not is_inside((width, height))  # an outline's second point is near its first


def _add_boxes(target: Target, data: bytes, where: str, layout: Layout, tally: Counter[str]) -> None:
    """A line is a class, and then a box's centre and size, or an outline."""
    for number, line in enumerate(decoded(data, where).splitlines(), 1):
        if not (words := line.split()):
            continue
        at, values = f"{where}, line {number}", list[float]()
        with suppress(ValueError):
            values = list(map(float, words))
        is_a_box = len(values) in (5, 6) or (layout.keypoints and len(values) > 5)  # a sixth is a confidence
        if not (is_a_box or (len(values) > 6 and len(values) % 2)) or not values[0].is_integer():
            raise UserError(f"{at}: expected a class and four numbers, as in `0 0.5 0.5 0.2 0.1`, not {line[:60]!r}")
        label, *values = values[:5] if is_a_box else values
        if not 0 <= label < (len(layout.classes) or MOST_CLASSES):
            known = f"{layout.file} has {len(layout.classes)} classes" if layout.classes else "they count from 0"
            raise UserError(f"{at}: there is no class {label:.0f}; {known}")
        if not math.isfinite(sum(values)):
            tally["boxes dropped: not four numbers"] += 1
            continue
        if max(values) > LARGEST_FRACTION:
            raise UserError(f"{at}: {max(values):g} is not a fraction of the image, as YOLO's numbers are")
        if is_a_box:
            x, y, width, height = values
            box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        target["labels"].append(int(label))
        target["boxes"].append(box)
