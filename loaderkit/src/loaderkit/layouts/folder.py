"""The layout `folder`: images in one folder per class, perhaps under splits or a wrapper; or images with no labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from loaderkit.dataset.index import UNLABELLED, Account, Index, NoSuchSplit, Sample, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import CannotList, Tree, as_path, as_text, suffix_of
from loaderkit.layouts.class_folders import split_lists
from loaderkit.layouts.class_folders.listing import Skipped, list_part_of_bucket, list_samples
from loaderkit.layouts.class_folders.structure import Structure, find_structure, no_samples_error
from loaderkit.layouts.common import schemas, splits
from loaderkit.layouts.common.lost_folders import lost_folders
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import is_sample, leaving_out, unread_format_warnings, wanted_in

ABOUT = {
    "title": "folders of images",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": schemas.FOLDER_KEYS,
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
    if "without" in source.own:
        tree = leaving_out(tree, source.own["without"])
    lists = split_lists.lists_by_split(tree, source)
    listed_split = _listed_split(tree, source, lists)
    expected_classes = [as_path(name) for name in source.classes]
    structure = find_structure(tree, "" if listed_split else source.split, source.own.get("labels"), expected_classes)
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
    list_warnings: list[str] = []
    if listed_split:
        all_files = list(list_samples(tree, structure, base, skipped))
        listed, list_warnings = split_lists.files_of_split(tree, lists, listed_split, all_files)
        per_class = Counter(map(label_of, listed))
        count = len(listed)
        chosen = source.subset(listed)
    elif tree.remote and source.samples:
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
        files=lambda: chain(lists.values(), files()),
        count=count,
        counted=counted,
        split=listed_split or structure.split,
        splits=_all_splits(structure, lists),
        account=_account(tree, structure, lists),
        per_class=per_class,
        notes=[f"it entered {base}"] if entered_a_wrapper else [],
        warnings=_class_warnings(structure) + list_warnings + _file_warnings(tree, skipped, count),
        lost_folders=lost_folders(tree, base, structure.split),
        tally=skipped.by_reason,
    )


def _listed_split(tree: Tree, source: Source, lists: dict[str, str]) -> str | None:
    """Returns the split to read if it is one of those that the lists make, and not a folder such as test/."""
    if not lists:
        return None
    try:
        return splits.choose(split_lists.split_names(lists), source.split, tree.root)
    except NoSuchSplit:
        if find_structure(tree, "", source.own.get("labels"), expected_classes=[]).splits:
            return None
        raise


def _all_splits(structure: Structure, lists: dict[str, str]) -> list[str]:
    if not lists:
        return structure.splits
    listed = split_lists.split_names(lists)
    listed_roles = set(map(splits.role_of, listed))
    return listed + [name for name in structure.splits if splits.role_of(name) not in listed_roles]


def _account(tree: Tree, structure: Structure, lists: dict[str, str]) -> Account:
    folders = tuple(f"{structure.base}{name}/" for name in structure.classes) or (structure.base,)
    suffixes = wanted_in(tree).suffixes
    return Account(
        reads=lambda file: suffix_of(file) in suffixes and file.startswith(folders) and is_sample(tree, file),
        suffixes=suffixes,
        lists=list(lists.values()),
        takes_every_file=True,
        is_of_folders=True,
        base=structure.base,
    )


def _all_classes(structure: Structure) -> list[str]:
    """Returns the classes in the order of their labels. Every split has the training split's classes first."""
    if not structure.classes:
        return [UNLABELLED]
    return structure.training_classes + _classes_not_in_training(structure)


def _classes_not_in_training(structure: Structure) -> list[str]:
    training_classes = set(structure.training_classes)
    return [name for name in structure.classes if name not in training_classes]


def _class_warnings(structure: Structure) -> list[str]:
    messages = list(structure.warnings)
    untrained_classes = _classes_not_in_training(structure)
    if structure.training_classes and untrained_classes:
        messages.append(f"the training split lacks these classes: {some_of(untrained_classes)}")
    classes = _all_classes(structure)
    if len(classes) == 1 and structure.classes:
        messages.append(f"there is only one class, {classes[0]}")
    return messages


def _file_warnings(tree: Tree, skipped: Skipped, count: int) -> list[str]:
    messages = unread_format_warnings(skipped.by_suffix, count)
    if tree.links_back:
        links = some_of(sorted(tree.links_back))
        messages.append(f"these links lead back to a folder that they are in, and are not followed: {links}")
    return messages
