"""Telling what a tree's folders are: wrappers, splits or classes.

A *wrapper* is a folder that only adds a level above the splits or classes, as unpacking an archive often does. *Loose*
samples lie directly in a folder, and not in its subfolders.
"""

from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Options
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.sample_files import MOST_STRAY_FILES, has_samples, samples_directly_in, wanted_in

MOST_SPLITS = 8  # more folders than this are surely classes
MOST_WRAPPERS = 8
MOST_COUNTED = 1000  # samples that lie directly in a folder
MOST_REMOTE_CHECKS = 640  # subfolders in a bucket; it takes a request to see whether one has samples
_SUBFOLDERS_CACHE = WeakKeyDictionary[Tree, dict[str, list[str]]]()


class Structure(NamedTuple):
    """Where one split's class folders are."""

    base: str  # the folder that holds the class folders
    classes: list[str]  # the folders' names; empty if the samples have no labels
    training_classes: list[str]  # the training split's class folders; filled only if another split is read
    split: str
    splits: list[str]
    warnings: list[str]


def find_structure(tree: Tree, split: str, labels: str | None, expected_classes: list[str]) -> Structure:
    """Finds a split's class folders. Raises `Unclear` if the folders can be read in several ways.

    `split` and `labels` are the user's keys. A folder that is one of the `expected_classes` is a class, whatever its
    name suggests.
    """
    base = _past_wrappers(tree, "", expected_classes)
    subfolders = _subfolders_with_samples(tree, base)
    if not subfolders and not count_loose_samples(tree, base):
        raise no_samples_error(tree, "")

    all_splits: list[str] = []
    training_classes: list[str] = []
    are_splits = _are_splits(subfolders)
    if split or (are_splits and not set(subfolders) <= set(expected_classes)):
        if are_splits or split in subfolders:
            all_splits = subfolders
        split = splits.choose(all_splits or [""], split, tree.location(base))
        training = splits.with_role(all_splits, "train")
        if training is not None and training != split:
            training_base = _past_wrappers(tree, f"{base}{training}/", expected_classes)
            training_classes = _class_folders(tree, training_base, labels, expected_classes)
            expected_classes = training_classes
        base = _past_wrappers(tree, f"{base}{split}/", expected_classes)

    classes = _class_folders(tree, base, labels, expected_classes)
    warnings = []
    if labels == "none":
        folders = [f"{base}{name}/" for name in _subfolders_with_samples(tree, base)]
        warnings = splits.held_out_warnings(folders, split)
    elif not labels and 0 < len(classes) <= MOST_SPLITS:
        subfolders_by_class = {name: _subfolders_with_samples(tree, f"{base}{name}/") for name in classes}
        _require_likely_classes(tree, base, subfolders_by_class)
        warnings = _same_subfolders_warnings(subfolders_by_class)
    return Structure(base, classes, training_classes, split, all_splits, warnings)


def no_samples_error(tree: Tree, folder: str) -> UserError:
    noun = wanted_in(tree).noun
    return UserError(f"{tree.location(folder)} has no {noun}s; expected the layout <class>/<{noun}>")


def count_loose_samples(tree: Tree, folder: str) -> int:
    """Returns how many samples lie directly in a folder, but counts no further than `MOST_COUNTED`."""
    return len(list(islice(samples_directly_in(tree, folder), MOST_COUNTED)))


def _subfolders_with_samples(tree: Tree, folder: str) -> list[str]:
    cached = _SUBFOLDERS_CACHE.setdefault(tree, {})
    if folder not in cached:
        names = tree.subfolders(folder)
        cached[folder] = names
        if not tree.remote or len(names) <= MOST_REMOTE_CHECKS:
            answers = tree.each(lambda name: has_samples(tree, f"{folder}{name}/"), names)
            cached[folder] = [name for name, has_any in zip(names, answers, strict=True) if has_any]
    return cached[folder]


def _past_wrappers(tree: Tree, folder: str, expected_classes: list[str]) -> str:
    """Descends from a folder through any wrappers, and returns the folder that it ends in."""
    for _ in range(MOST_WRAPPERS):
        wrapper = _wrapper_in(tree, folder, expected_classes)
        if wrapper is None:
            break
        folder = wrapper
    return folder


def _wrapper_in(tree: Tree, folder: str, expected_classes: list[str]) -> str | None:
    """Returns the folder's only subfolder if that is neither a class nor a split, or else None."""
    subfolders = _subfolders_with_samples(tree, folder)
    if len(subfolders) != 1:
        return None
    [name] = subfolders
    if name in expected_classes or count_loose_samples(tree, folder) > MOST_STRAY_FILES:
        return None

    wrapper = f"{folder}{name}/"
    wrapped = _subfolders_with_samples(tree, wrapper)
    allowed_strays = MOST_STRAY_FILES if len(wrapped) > 1 else 0
    if not wrapped or count_loose_samples(tree, wrapper) > allowed_strays:
        return None

    if splits.is_only_a_split(name) and not splits.split_in(folder):
        # A folder such as training_data is a split, unless it holds the splits itself.
        innermost = _past_wrappers(tree, wrapper, expected_classes)
        if not _are_plainly_splits(_subfolders_with_samples(tree, innermost)):
            return None
    return wrapper


def _are_plainly_splits(names: list[str]) -> bool:
    """Returns whether these folders include a training split and a held-out one, with names such as train and val."""
    return len(names) <= MOST_SPLITS and splits.have_training_and_more(filter(splits.is_only_a_split, names))


def _are_splits(names: list[str]) -> bool:
    """Returns whether these folders are splits. One train among other names is not enough, as it may be a class."""
    if not names or len(names) > MOST_SPLITS:
        return False
    if all(map(splits.role_of, names)) and splits.have_training_and_more(names):
        return True
    return all(map(splits.is_only_a_split, names)) or _are_plainly_splits(names)


def _class_folders(tree: Tree, base: str, labels: str | None, expected_classes: list[str]) -> list[str]:
    """Returns the names of the class folders. A lone folder with a name such as images or train is not one."""
    if labels == "none":
        return []
    names = _subfolders_with_samples(tree, base)
    if labels == "folders" or len(names) != 1 or names[0] in expected_classes:
        return names
    is_only_a_container = names[0].lower() in wanted_in(tree).folders or splits.is_only_a_split(names[0])
    return [] if is_only_a_container else names


def _require_likely_classes(tree: Tree, base: str, subfolders_by_class: dict[str, list[str]]) -> None:
    """Raises `Unclear` if what seem to be class folders may well be the parts of some other layout."""
    names = list(subfolders_by_class)
    where = tree.location(base)
    noun = wanted_in(tree).noun
    usual_choices: list[tuple[Options, str]] = [
        ({"labels": "folders"}, f"the classes {some_of(names)}"),
        ({"labels": "none"}, f"all its {noun}s, with no labels"),
    ]

    for name in names:
        if name.lower() in wanted_in(tree).folders:
            choice = ({"path": tree.location(base + name)}, f"those {noun}s alone")
            raise Unclear(f"{where} has a folder called {name}, which is no likely class", [choice, *usual_choices])

    is_within_a_split = bool(splits.split_in(base))
    are_inner_splits = is_within_a_split and _are_plainly_splits(names)
    for name, subfolders in subfolders_by_class.items():
        if splits.is_only_a_split(name) and (are_inner_splits or len(subfolders) > 1):
            keys = {"path": where} if is_within_a_split else {"split": name}  # `split` names only the outer splits
            raise Unclear(f"{name} in {where} may be a split or a class", [(keys, "a split"), *usual_choices])

    paired_splits = splits.twins(names)
    if paired_splits:
        choice = ({"split": splits.choose(paired_splits, "", where)}, "a split")
        raise Unclear(f"{some_of(paired_splits)} in {where} may be splits or classes", [choice, *usual_choices])

    if all(len(subfolders) > 1 and _are_splits(subfolders) for subfolders in subfolders_by_class.values()):
        raise Unclear(f"each folder of {where} has splits of its own, which would all be read as one", usual_choices)

    for name, subfolders in subfolders_by_class.items():
        if len(set(subfolders) & set(names)) > 1:
            choice = ({"path": tree.location(base + name)}, "that copy alone")
            raise Unclear(f"{name} in {where} holds the other folders again", [choice, *usual_choices])


def _same_subfolders_warnings(subfolders_by_class: dict[str, list[str]]) -> list[str]:
    """Returns a warning if several class folders have the same subfolders, which may be the real classes."""
    listings = list(subfolders_by_class.values())
    alike = [name for name, inner in subfolders_by_class.items() if len(inner) > 1 and listings.count(inner) > 1]
    if not alike:
        return []
    return [f"{some_of(alike)} have the same subfolders; if those are the classes, give one of them as the path"]
