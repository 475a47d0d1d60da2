"""Finding each row's split, when one table names files in several splits' folders, such as train/ and test/."""

from collections import Counter
from collections.abc import Collection
from os.path import commonpath

from loaderkit.dataset.index import Unclear
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.file_finder import FileFinder, Rule
from loaderkit.layouts.common.nearby import folders_near
from loaderkit.layouts.common.paths import parent_of, parts_of

NO_SPLIT = "none"  # the split of the files that lie in no split's folder
PREFERRED_ROLES = ("train", "val", "test", "")  # in this order, for a name that several folders have

Folders = tuple[str, ...]  # the folders that have a file with the name that one row gives


def split_folder_names(finder: FileFinder) -> set[str]:
    """Returns the names of the folders that are splits, or nothing unless they have several roles (train, val, test).

    If the table itself lies in a split's folder, only the folders below the table count.
    """
    top = finder.home if splits.split_in(finder.home) else ""
    names: set[str] = set()
    for folder in folders_near(finder.tree):
        if folder.startswith(top):
            names.update(folder.removeprefix(top).split("/"))
    split_names = {*filter(splits.is_only_a_split, names), *splits.twins(names)}
    roles = {splits.role_of(name) for name in split_names}
    return split_names if len(roles) > 1 else set()


def split_of_each_row(names: list[str], classes: Collection[str], finder: FileFinder, rule: Rule) -> list[str] | None:
    """Returns the split in whose folder each named file lies, or None unless there are several such splits.

    A missing file is given to the training split. `classes` are the table's labels in lower case; folders that are
    named for those are not splits.
    """
    split_names = split_folder_names(finder)
    folders_by_row = _folders_by_row(names, split_names, finder, rule)
    if folders_by_row is None:
        return None
    split_of = _choose_splits(Counter(folders_by_row), split_names)
    used_splits = set(split_of.values()) - {"", NO_SPLIT}
    if not splits.have_training_and_more(used_splits) or all(name.casefold() in classes for name in used_splits):
        return None
    training = splits.with_role(used_splits, "train") or ""
    return [split_of[folders] or training for folders in folders_by_row]


def _folders_by_row(names: list[str], split_names: set[str], finder: FileFinder, rule: Rule) -> list[Folders] | None:
    """Returns the folders that each row's file may be in, or None if there is no point in looking."""
    stated_folders: dict[str, Folders] = {}
    stated_roles: set[str] = set()
    for as_written in set(map(_folder_as_written, names)):
        folder = "".join(f"{part}/" for part in parts_of(as_written))
        stated_folders[as_written] = (folder,)
        stated_roles.update(map(splits.role_of, _splits_on_path(folder, split_names)))
    if len(stated_roles) > 1:
        return [stated_folders[_folder_as_written(name)] if name else () for name in names]

    if finder.tree.remote:  # the bucket would have to be listed whole
        return None
    leads_to_this_split = rule.kept_parts and not finder.is_of_another_split(rule.folder)
    if leads_to_this_split and all(finder.find(name, rule) for name in names):
        return None  # as with Kaggle's tables, which lie beside an unlabelled test/
    return finder.folders_with(names, rule)


def _folder_as_written(name: str) -> str:
    return parent_of(name.replace("\\", "/"))


def _splits_on_path(folder: str, split_names: set[str]) -> list[str]:
    return [name for name in folder.split("/") if name in split_names or splits.is_only_a_split(name)]


def _choose_splits(row_counts: Counter[Folders], split_names: set[str]) -> dict[Folders, str]:
    """Returns the split for each tuple of folders. `row_counts` says how many rows have their file in those folders.

    Splits often reuse file names, so a row may match by chance. A held-out split is therefore ruled out if most of the
    rows that match it also match a training folder. If all of a tuple's splits are ruled out, it gets an empty text.
    """
    all_folders: set[str] = set().union(*row_counts)
    split_of_folder = _split_of_each_folder(all_folders, split_names)
    candidates_of = {folders: {split_of_folder[folder] for folder in folders} for folders in row_counts}

    votes = Counter[str]()
    for folders, candidates in candidates_of.items():
        held_out = {split for split in candidates if splits.role_of(split) != "train"}
        is_also_in_training = held_out != candidates
        for split in held_out:
            votes[split] += -row_counts[folders] if is_also_in_training else row_counts[folders]

    chosen = {}
    for folders, candidates in candidates_of.items():
        accepted = [split for split in candidates if votes[split] >= 0]
        chosen[folders] = min(accepted, key=_preference, default="")
    return chosen


def _preference(split: str) -> tuple[int, str]:
    return PREFERRED_ROLES.index(splits.role_of(split)), split


def _split_of_each_folder(folders: set[str], split_names: set[str]) -> dict[str, str]:
    """Returns each folder's split: the outermost split name on its path, below the folders' common parent.

    A split name further in doesn't count, as a class may be called train or valid too.
    """
    common = f"{commonpath(folders or [''])}/".lstrip("/")
    folders_by_split: dict[str, list[str]] = {}
    for folder in folders:
        below = folder.removeprefix(common)
        on_path = _splits_on_path(below, split_names)
        split = on_path[0] if on_path else (splits.split_in(below) or NO_SPLIT)
        folders_by_split.setdefault(split, []).append(below)

    split_of_folder = {}
    for split, folders_of_split in splits.unwrapped(folders_by_split).items():
        for below in folders_of_split:
            split_of_folder[common + below] = split
    return split_of_folder


def check_rows_of_no_split(rows_per_split: Counter[str], split: str, was_asked_for: bool, where: str) -> list[str]:
    """Returns a warning if some rows are in no split's folder. Raises if so many are that the splits are in doubt."""
    if not rows_per_split[NO_SPLIT] or splits.role_of(split) != "train":
        return []
    files = f"{rows_per_split[NO_SPLIT]:,} file(s) that {where} names"
    if rows_per_split[NO_SPLIT] > rows_per_split[split] and not was_asked_for:
        raise Unclear(
            f"{split} may be a split, but {files} lie in no split's folder",
            [({"split": split}, "that split alone"), ({"images": "."}, "all rows")],
        )
    return [f"{files} lie in no split's folder, and are not read; `images: .` reads all rows as one"]
