"""Finding a YOLO dataset's splits and classes: from its data.yaml, or else from its folders."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from loaderkit.dataset.index import Unclear
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near, folders_near
from loaderkit.layouts.common.paths import basename_of, parent_of, parts_of, require_file, without_suffix
from loaderkit.layouts.common.sample_files import has_samples, samples_directly_in
from loaderkit.layouts.common.unicode import decode_leniently, decode_text

YAML_SUFFIXES = (".yaml", ".yml")
USUAL_NAME = "data.yaml"
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
CLASSES_KEY = re.compile(r"\b(names|nc)\W?\s*:")
SPLIT_KEY = re.compile(r"\b(train|val|valid|validation)\W?\s*:")
BOX_LINE = re.compile(r"\s*\d+(\.0*)?(\s+[-\d.,eE]+){4}")
LARGEST_YAML = 1_000_000  # bytes
MOST_CLASSES = 100_000
MOST_OPENED = 16  # YAML files, to see whether they describe a dataset
SNIFFED_BYTES = 64_000
PROBED_IMAGES = 20  # of a folder, to see whether they have label files


class Settings(NamedTuple):
    file: str | None  # the YAML file or the list of classes, if there is one
    classes: list[str]  # empty if they have only numbers
    places: dict[str, list[str]]  # where each split's images are: folders, or text files that list images
    has_keypoints: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def is_from_yaml(self) -> bool:
        return self.file is not None and self.file.endswith(YAML_SUFFIXES)


def label_folder_of(image_folder: str) -> str:
    """Returns the folder of label files. As in Ultralytics, the last `images` on the path becomes `labels`.

    With no such part, the label files lie beside the images.
    """
    return re.sub(r"^(.*/|)images/", r"\1labels/", image_folder)


def label_file_of(image: str) -> str:
    return f"{label_folder_of(parent_of(image))}{without_suffix(basename_of(image))}.txt"


def read_settings(tree: Tree, given_file: str | None) -> Settings:
    """Returns the settings of the YAML file that the user gave or that is found, or else of the labelled folders."""
    files = [require_file(tree, given_file)] if given_file else find_yaml_files(tree)
    files = [file for file in files if basename_of(file) == USUAL_NAME] or files
    if len(files) > 1:
        raise Unclear(f"{tree.root} has several YOLO settings", [({"file": file}, "") for file in files])
    if files:
        return _settings_from_yaml(tree, files[0])

    places = find_labelled_folders(tree)
    if not places:
        raise UserError(f"{tree.root} has no data.yaml, and no labels/ beside an images/")
    class_lists = files_near(tree, CLASS_LISTS)
    if not class_lists:
        return Settings(file=None, classes=[], places=places)
    return Settings(file=class_lists[0], classes=read_list(tree, class_lists[0]), places=places)


def read_list(tree: Tree, file: str) -> list[str]:
    """Returns the lines of a text file that aren't blank."""
    lines = decode_text(tree.read(file), tree.location(file)).splitlines()
    return [line.strip() for line in lines if line.strip()]


def find_yaml_files(tree: Tree) -> list[str]:
    """Returns the YAML files that describe a dataset."""
    files = []
    for file in files_near(tree, YAML_SUFFIXES, (USUAL_NAME,))[:MOST_OPENED]:
        text = decode_leniently(tree.head(file, SNIFFED_BYTES))
        # The classes alone don't tell, as a model's file has `nc` too.
        if CLASSES_KEY.search(text) and (file.endswith(USUAL_NAME) or SPLIT_KEY.search(text)):
            files.append(file)
    return files


def find_labelled_folders(tree: Tree) -> dict[str, list[str]]:
    """Returns the folders whose images have label files, by their split. This is for an export with no data.yaml."""
    has_class_list = bool(files_near(tree, CLASS_LISTS))
    by_split: dict[str, list[str]] = {}
    for folder in folders_near(tree):
        labels_lie_beside = label_folder_of(folder) == folder
        if labels_lie_beside and not has_class_list:  # such text files may be anything
            continue
        images = islice(samples_directly_in(tree, folder), PROBED_IMAGES)
        if any(_starts_with_a_box(tree, label_file_of(image)) for image in images):
            by_split.setdefault(splits.split_in(folder), []).append(folder)
    return by_split


def _starts_with_a_box(tree: Tree, file: str) -> bool:
    return tree.is_file(file) and bool(BOX_LINE.match(decode_leniently(tree.head(file, 1000))))


def _settings_from_yaml(tree: Tree, file: str) -> Settings:
    where = tree.location(file)
    document = _load_yaml(tree, file)
    base = str(document.get("path", ""))

    places: dict[str, list[str]] = {}
    missing_for_training = []
    warnings = []
    for split in SPLIT_KEYS:
        for path in _paths_in(document.get(split)):
            place = _locate(tree, parent_of(file), base[:1000], path)
            if place:
                places.setdefault(split, []).append(place)
            elif split == "train":
                missing_for_training.append(path)
            elif split != "test":  # Roboflow names a test split even where there is none
                warnings.append(f"the images of `{split}` in {file} ({path}) are not there")
    warnings += _other_base_warnings(tree, file, base)

    if not places and not missing_for_training:
        places = find_labelled_folders(tree)
    if missing_for_training or not places:
        paths = ", ".join(missing_for_training) or "not set"
        raise UserError(f"{where}: the images of `train` ({paths}) are not under {tree.root}")
    classes = _classes_in(document, where)
    return Settings(file, classes, places, has_keypoints="kpt_shape" in document, warnings=tuple(warnings))


def _load_yaml(tree: Tree, file: str) -> dict[str, Any]:
    import yaml

    where = tree.location(file)
    if tree.size(file) > LARGEST_YAML:
        raise UserError(f"{where} may be at most 1 MB")
    try:
        # This loader leaves every value as text. Otherwise a class called `no` or `1e3` would become something else.
        return {**yaml.load(decode_text(tree.read(file), where), yaml.BaseLoader)}
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        on_one_line = " ".join(str(error).split())
        raise UserError(f"{where} is not a YAML mapping: {on_one_line[:200]}") from None


def _paths_in(value: Any) -> list[str]:
    """Returns the paths in a split's value, which is one path or a list of them."""
    if not value:
        return []
    values = value if isinstance(value, list) else [value]
    return [path for path in values if isinstance(path, str)]


def _other_base_warnings(tree: Tree, file: str, base: str) -> list[str]:
    """Returns a warning if the YAML's `path` is a folder that exists, and is neither in the tree nor above it."""
    folder = os.path.normpath(f"{tree.root}/{parent_of(file)}{base}"[:4000])  # a longer path is an OSError
    if tree.remote or not Path(folder).is_dir() or os.path.commonpath([folder, tree.root]) in (folder, tree.root):
        return []
    return [f"`path` in {file} is {folder}, but the images under {tree.root} are read"]


def _classes_in(document: dict[str, Any], where: str) -> list[str]:
    """Returns the classes from `names`, or else as many numbers as `nc` says."""
    names = document.get("names") or []
    if isinstance(names, dict):
        numbers = [str(number) for number in range(len(names))]
        if set(names) == set(numbers):
            names = [names[number] for number in numbers]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{where}: `names` must be a list of names, or be numbered from 0 with no gap")

    count = str(document.get("nc", ""))[:9]
    if not count:
        return names
    if not count.isdecimal() or int(count) > MOST_CLASSES or len(names) not in (0, int(count)):
        raise UserError(f"{where}: `nc` is {count}, and `names` has {len(names)}")
    return names or [str(number) for number in range(int(count))]


def _locate(tree: Tree, home: str, base: str, path: str) -> str | None:
    """Returns where a split's `path` from the YAML file is in the tree, or None. `base` is the YAML's key `path`.

    The start of `base`/`path` is often from another machine, or is a stray `..`. So leading folders are dropped one by
    one, until the rest is found in the YAML's folder `home` or in the root.
    """
    base_parts = parts_of(base)
    path_parts = parts_of(path)
    parts = base_parts + path_parts
    # At least the path's last part is kept. If the path has a split's name, all from that name on is kept.
    last_start = len(parts) - 1 if path_parts else len(parts)
    for place, part in enumerate(path_parts, start=len(base_parts)):
        if splits.is_only_a_split(part):
            last_start = place

    for start in range(last_start + 1):
        for top in dict.fromkeys((home, "")):
            if path.endswith(".txt"):
                file = top + "/".join(parts[start:])
                if tree.is_file(file):
                    return file
            else:
                folder = _descend(tree, top, parts[start:])
                if folder is not None and has_samples(tree, folder):
                    return folder
    return None


def _descend(tree: Tree, folder: str, subfolders: list[str]) -> str | None:
    """Returns the folder that these names lead to, or None if one of them is surely not there."""
    for name in subfolders:
        listing = tree.glimpse(folder)
        if name not in listing.folders and listing.whole:
            return None
        folder += f"{name}/"
    return folder
