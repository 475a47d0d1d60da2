"""The layout `folder`: images in one folder per class, perhaps under splits or a wrapper; or images with no labels."""

from collections import Counter
from collections.abc import Iterable, Sequence

from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import CannotList, Tree, as_path, as_text
from loaderkit.layouts.class_folders import warnings
from loaderkit.layouts.class_folders.listing import Skipped, list_part_of_bucket, list_samples
from loaderkit.layouts.class_folders.structure import Structure, find_structure, no_samples_error
from loaderkit.layouts.common import schemas
from loaderkit.layouts.common.lost_folders import lost_folders
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import unread_format_warnings

ABOUT = {
    "title": "folders of images",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": {"labels": schemas.FOLDER_LABELS},
    "required": ["path"],
}


def recognise(tree: Tree) -> list[Reading]:
    try:
        classes = find_structure(tree, split="", labels=None, expected_classes=[]).classes
    except Unclear:
        return [Reading({"kind": "folder"}, "folders of images", Likely.FOR_WANT_OF_BETTER)]
    except CannotList:  # `index` then says why
        return [Reading({"kind": "folder"}, "folders of images", Likely.IF_NOTHING_ELSE)]
    except UserError:
        return []
    text = f"the class folders {some_of(classes, 3)}" if classes else "images with no labels"
    likely = Likely.PROBABLY if len(classes) > 1 else Likely.FOR_WANT_OF_BETTER
    return [Reading({"kind": "folder"}, text, likely)]


def index(tree: Tree, source: Source) -> Index:
    expected_classes = [as_path(name) for name in source.classes]
    structure = find_structure(tree, source.split, source.own.get("labels"), expected_classes)
    base = structure.base
    classes = _all_classes(structure)
    label_of_class = {name: label for label, name in enumerate(classes)}

    def label_of(file: str) -> int:
        if not structure.classes:
            return 0
        return label_of_class[file[len(base) : file.index("/", len(base))]]

    # Unless only some samples are wanted, their names are not kept: the folders are listed again on each pass.
    skipped = Skipped()
    chosen: Sequence[str] = []
    per_class = None
    counted = ""
    if tree.remote and source.samples:
        listed, count, counted = list_part_of_bucket(tree, structure, source.samples, source.seed, skipped)
        chosen = source.subset(listed)
    else:
        per_class = Counter(map(label_of, list_samples(tree, structure, base, skipped)))
        count = per_class.total()
        if source.samples:
            places = set(source.subset(range(count)))
            chosen = [file for place, file in enumerate(list_samples(tree, structure, base)) if place in places]
    if not count:
        raise no_samples_error(tree, base)

    def files() -> Iterable[str]:
        return chosen or list_samples(tree, structure, base)

    entered_a_wrapper = base not in ("", f"{structure.split}/")
    return Index(
        classes=[as_text(name) for name in classes],
        images=lambda: (Sample(file, {"label": label_of(file)}) for file in files()),
        files=files,
        count=count,
        counted=counted,
        split=structure.split,
        splits=structure.splits,
        per_class=per_class,
        notes=[f"it entered {base}"] if entered_a_wrapper else [],
        warnings=_class_warnings(tree, source, structure) + _file_warnings(tree, source, structure, skipped, count),
        lost_folders=lost_folders(tree, base, structure.split),
        tally=skipped.by_reason,
    )


def _all_classes(structure: Structure) -> list[str]:
    """Returns the classes in the order of their labels. Every split has the training split's classes first."""
    if not structure.classes:
        return [UNLABELLED]
    return structure.training_classes + _classes_not_in_training(structure)


def _classes_not_in_training(structure: Structure) -> list[str]:
    training_classes = set(structure.training_classes)
    return [name for name in structure.classes if name not in training_classes]


def _class_warnings(tree: Tree, source: Source, structure: Structure) -> list[str]:
    messages = list(structure.warnings)
    untrained_classes = _classes_not_in_training(structure)
    if structure.training_classes and untrained_classes:
        messages.append(f"the training split lacks these classes: {some_of(untrained_classes)}")
    classes = _all_classes(structure)
    if len(classes) == 1 and structure.classes:
        messages.append(f"there is only one class, {classes[0]}")
    if len(classes) == 1 and "labels" not in source.own and not structure.training_classes:
        messages += warnings.unread_tables(tree)
    return messages


def _file_warnings(tree: Tree, source: Source, structure: Structure, skipped: Skipped, count: int) -> list[str]:
    messages = unread_format_warnings(skipped.by_suffix, count) + warnings.circular_links(tree)
    if tree.wanted:  # the other warnings are only about images
        return messages
    messages += warnings.unread_annotations(skipped.by_suffix, count)
    if "labels" not in source.own:
        messages += warnings.unread_split_lists(tree, structure)
        messages += warnings.masks_among_images(tree, structure)
    return messages
