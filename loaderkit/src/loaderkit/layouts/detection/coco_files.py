"""Finding the COCO annotation file of each split."""

from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import files_near, folders_near
from loaderkit.layouts.common.paths import basename_of, stem_of
from loaderkit.layouts.common.sample_files import IMAGE_FOLDERS, samples_directly_in
from loaderkit.layouts.common.unicode import decode_leniently

OFFICIAL_PREFIX = "instances_"  # as in instances_train2017.json
USUAL_NAMES = ("_annotations.coco.json", "annotations.json", "labels.json", "result.json")
MOST_OPENED = 16  # files, to see whether they are COCO's
SNIFFED_BYTES = 64_000


def find_annotation_files(tree: Tree) -> dict[str, str]:
    """Returns the annotation files by their split."""
    candidates = files_near(tree, (".json",), USUAL_NAMES)
    official = {}
    for file in candidates:
        if stem_of(file).startswith(OFFICIAL_PREFIX):
            official[stem_of(file).removeprefix(OFFICIAL_PREFIX)] = file
    if official:
        return _those_with_images(tree, official) or official

    candidates.sort(key=lambda file: not file.endswith(USUAL_NAMES))
    files = [file for file in candidates[:MOST_OPENED] if _looks_like_coco(tree, file)]
    if len(files) == 1:
        return {_split_of(files[0]): files[0]}
    return splits.keyed_by_split(files, [_split_of(file) or stem_of(file) for file in files])


def _split_of(file: str) -> str:
    return splits.split_in(file.removesuffix(".json"))


def _those_with_images(tree: Tree, files: dict[str, str]) -> dict[str, str]:
    """Returns the annotation files of the splits that have a folder, by the split's name or else by its role.

    COCO has the annotations of both splits in one download and their images in two, so a user may have only one.
    """
    folders = folders_near(tree)
    folder_names: set[str] = set()
    for folder in folders:
        folder_names.update(folder.split("/"))
    # A folder that all the files are in, such as training_data, says nothing about any one split.
    wrappers = set.intersection(*(set(file.split("/")) for file in files.values()))
    roles = {splits.role_of(name) for name in folder_names - wrappers} - {""}
    if roles and _has_images_of_no_split(tree, folders, wrappers):
        roles.add("train")

    by_name = {split: file for split, file in files.items() if split in folder_names}
    roles -= {splits.role_of(split) for split in by_name}
    by_role = {split: file for split, file in files.items() if splits.role_of(split) in roles}
    return by_name | by_role


def _has_images_of_no_split(tree: Tree, folders: list[str], wrappers: set[str]) -> bool:
    """Returns whether images lie in a folder that names no split, such as images/.

    Beside a folder such as val_images/, those are taken to be the training images.
    """
    for folder in folders:
        is_for_images = basename_of(folder.rstrip("/")).lower() in IMAGE_FOLDERS
        is_of_a_split = any(map(splits.role_of, set(folder.split("/")) - wrappers))
        if is_for_images and not is_of_a_split and any(samples_directly_in(tree, folder)):
            return True
    return False


def _looks_like_coco(tree: Tree, name: str) -> bool:
    """Judges a JSON file by its two ends, as it may be a gigabyte long."""
    with tree.open(name, SNIFFED_BYTES) as file:
        start = file.read(SNIFFED_BYTES)
        file.seek(max(tree.size(name) - SNIFFED_BYTES, len(start)))
        text = decode_leniently(start + file.read(SNIFFED_BYTES))
    has_images = '"file_name"' in text or '"image_id"' in text
    has_categories = '"categories"' in text or '"category_id"' in text
    return text.lstrip().startswith("{") and has_images and has_categories
