"""One table for the folders of several splits, such as train/ and test/."""

from collections import Counter
from collections.abc import Collection
from os.path import commonpath

from loaderkit.dataset.index import Unclear
from loaderkit.layouts.parts import splits
from loaderkit.layouts.parts.finding import Finder, Way, parts_of
from loaderkit.layouts.parts.looking import folders_near, parent_of

OUTSIDE = "none"  # the split of files that lie in no split's folder
PREFERRED = ("train", "val", "test", "")  # for a name that several folders have


def split_folders(finder: Finder) -> set[str]:
    """Their names, if there are several. A table that lies in a split's folder speaks only of what is below it."""
    top = finder.home if splits.split_in(finder.home) else ""
    below = (folder.removeprefix(top) for folder in folders_near(finder.tree) if folder.startswith(top))
    names = {name for folder in below for name in folder.split("/")}
    found = {*filter(splits.is_only_a_split, names), *splits.twins(names)}
    return found if len(set(map(splits.role_of, found))) > 1 else set()


def _splits_in(folder: str, known: set[str]) -> list[str]:
    return [name for name in folder.split("/") if name in known or splits.is_only_a_split(name)]


def splits_of(names: list[str], classes: Collection[str], finder: Finder, way: Way) -> list[str]:
    """The split in whose folder each lies; training's for a missing one. Empty unless there are several."""
    known = split_folders(finder)
    stated = {folder: ("/".join([*parts_of(folder), ""]),) for folder in set(map(_folder_in, names))}
    if len({splits.role_of(name) for (folder,) in stated.values() for name in _splits_in(folder, known)}) > 1:
        places: list[tuple[str, ...]] = [stated[_folder_in(name)] if name else () for name in names]
    elif finder.tree.remote:  # which would have to be listed whole
        return []
    elif way.parts and not finder.of_another_split(way.folder) and all(finder.find(name, way) for name in names):
        return []  # as with Kaggle's tables, beside an unlabelled test/
    else:
        places = finder.folders_with(names, way)
    chosen = _one_split_each(Counter(places), known)
    named = set(chosen.values()) - {"", OUTSIDE}
    if not splits.have_training_and_more(named) or all(name.casefold() in classes for name in named):
        return []
    training = splits.with_role(named, "train") or ""
    return [chosen[folders] or training for folders in places]


def _folder_in(name: str) -> str:
    return parent_of(name.replace("\\", "/"))


def _one_split_each(rows: Counter[tuple[str, ...]], known: set[str]) -> dict[tuple[str, ...], str]:
    """`rows` counts the names by their folders. A split that mostly has training's names is not the table's."""
    split_of = _by_folder({folder for folders in rows for folder in folders}, known)
    offered = {folders: {split_of[folder] for folder in folders} for folders in rows}
    lead = Counter[str]()
    for folders, own in offered.items():
        others = {split for split in own if splits.role_of(split) != "train"}
        lead.update(dict.fromkeys(others, rows[folders] * (1 if others == own else -1)))
    return {
        folders: min((split for split in own if lead[split] >= 0), key=_preference, default="")
        for folders, own in offered.items()
    }


def _preference(split: str) -> tuple[int, str]:
    return PREFERRED.index(splits.role_of(split)), split


def _by_folder(folders: set[str], known: set[str]) -> dict[str, str]:
    """The outermost split below what all have in common counts, as a class may be called train or valid too."""
    common, by_split = f"{commonpath(folders or [''])}/".lstrip("/"), dict[str, list[str]]()
    for folder in (each.removeprefix(common) for each in folders):
        named = _splits_in(folder, known) or [splits.split_in(folder) or OUTSIDE]
        by_split.setdefault(named[0], []).append(folder)
    return {common + folder: split for split, own in splits.unwrapped(by_split).items() for folder in own}


def doubts(rows: Counter[str], split: str, was_asked_for: bool, where: str) -> list[str]:
    """Of the rows that are in no split, by how many each split has. Many make it doubtful that there are splits."""
    if not rows[OUTSIDE] or splits.role_of(split) != "train":
        return []
    said = f"{rows[OUTSIDE]:,} file(s) that {where} names"
    if rows[OUTSIDE] > rows[split] and not was_asked_for:
        raise Unclear(
            f"{split} may be a split, but {said} lie in no split's folder",
            [({"split": split}, "that split alone"), ({"images": "."}, "all rows")],
        )
    return [f"{said} lie in no split's folder, and are not read; `images: .` reads all rows as one"]
