"""Images in one folder per class, perhaps under splits or a wrapper; or images with no labels."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear, some_of
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import CannotList, Tree, as_path, as_text, suffix_of
from loaderkit.layouts.parts import splits
from loaderkit.layouts.parts.looking import (
    STRAY,
    Likely,
    Reading,
    files_near,
    is_image,
    of_unread_endings,
    stem_of,
    wanted_in,
)
from loaderkit.layouts.parts.lost_folders import lost_folders
from loaderkit.parallel import batched

ABOUT = {
    "title": "folders of images",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": {"labels": {"enum": ["folders", "none"]}},
    "required": ["path"],
}

MOST_SPLITS = 8
MOST_WRAPPERS = 8
TABLES = (".csv", ".json", ".tsv", ".jsonl", ".parquet", ".xlsx", ".mat")
ANNOTATIONS = (".xml", ".txt", ".json")
MASK_NAME = re.compile(r"(.+)[-_. ](masks?|seg|segmentation|gt|label)", re.IGNORECASE)
# For a sample of a bucket: so many folders at a time, so many names of each, and enough to stop at.
FOLDERS_AT_ONCE, OF_ONE_FOLDER, ENOUGH_NAMES, ENOUGH_FOLDERS = 8, 2100, 5000, 64
WITH_IMAGES = WeakKeyDictionary[Tree, dict[str, list[str]]]()  # the subfolders that have any, once asked for


class Layout(NamedTuple):
    base: str  # which holds the class folders
    classes: list[str]  # that have a folder there; none if the images have no labels
    known: list[str]  # the training split's
    split: str
    splits: list[str]
    entered: str
    doubts: list[str]


class Passed(NamedTuple):
    """The files that are not read."""

    tally: Counter[str]  # by the reason
    endings: Counter[str]  # of those that are of another kind


def recognise(tree: Tree) -> list[Reading]:
    try:
        layout = _layout(tree, "", "", [])
    except Unclear:
        return [Reading({"kind": "folder"}, "folders of images", Likely.FOR_WANT_OF_BETTER)]
    except CannotList:  # `index` then says why
        return [Reading({"kind": "folder"}, "folders of images", Likely.IF_NOTHING_ELSE)]
    except UserError:
        return []
    text = f"the class folders {some_of(layout.classes, 3)}" if layout.classes else "images with no labels"
    likely = Likely.PROBABLY if len(layout.classes) > 1 else Likely.FOR_WANT_OF_BETTER
    return [Reading({"kind": "folder"}, text, likely)]


def _with_images(tree: Tree, folder: str) -> list[str]:
    def has_one(name: str) -> bool:
        return tree.holds(f"{folder}{name}/", lambda file: is_image(tree, file))

    if folder not in (known := WITH_IMAGES.setdefault(tree, {})):
        names = known[folder] = tree.subfolders(folder)
        if not tree.remote or len(names) <= 10 * ENOUGH_FOLDERS:  # it takes a request for each
            known[folder] = [name for name, has in zip(names, tree.each(has_one, names), strict=True) if has]
    return known[folder]


def _loose(tree: Tree, folder: str) -> int:
    """The images directly in it, as far as that matters."""
    return len(list(islice((name for name in tree.glimpse(folder).files if is_image(tree, folder + name)), 1000)))


def _entered(tree: Tree, folder: str, known: list[str]) -> str:
    """Past folders that only wrap another."""
    for _ in range(MOST_WRAPPERS):
        inner = _with_images(tree, folder)
        if len(inner) != 1 or inner[0] in known or _loose(tree, folder) > STRAY:
            break
        wrapper = f"{folder}{inner[0]}/"
        if not (within := _with_images(tree, wrapper)) or (_loose(tree, wrapper) > STRAY * (len(within) > 1)):
            break
        if splits.is_only_a_split(inner[0]) and not (splits.split_in(folder) or _holds_splits(tree, wrapper, known)):
            break
        folder = wrapper
    return folder


def _holds_splits(tree: Tree, folder: str, known: list[str]) -> bool:
    """As a folder called training_data may."""
    return _are_plainly_splits(_with_images(tree, _entered(tree, folder, known)))


def _are_plainly_splits(names: list[str]) -> bool:
    """Training and another split are among them, with names that say nothing else."""
    return len(names) <= MOST_SPLITS and splits.have_training_and_more(filter(splits.is_only_a_split, names))


def _are_splits(names: list[str]) -> bool:
    """A class may be called train, too."""
    if not names or len(names) > MOST_SPLITS:
        return False
    all_have_roles = all(map(splits.role_of, names)) and splits.have_training_and_more(names)
    return all_have_roles or all(map(splits.is_only_a_split, names)) or _are_plainly_splits(names)


def _layout(tree: Tree, split: str, labels: str, known: list[str]) -> Layout:
    """`known` are classes that the caller expects, whatever they are called."""
    base = _entered(tree, "", known)
    names, parts, trained_on = _with_images(tree, base), list[str](), list[str]()
    if not (names or _loose(tree, base)):
        raise _empty(tree, "")
    if split or (_are_splits(names) and not set(names) <= set(known)):
        parts = names if _are_splits(names) or split in names else []
        split = splits.choose(parts or [""], split, tree.location(base))
        if (training := splits.with_role(parts, "train")) not in (None, split):
            known = trained_on = _classes(tree, _entered(tree, f"{base}{training}/", known), labels, known)
        base = _entered(tree, f"{base}{split}/", known)
    classes = _classes(tree, base, labels, known)
    doubts = [] if labels else _require_classes(tree, base, classes)
    if labels == "none":
        doubts = splits.doubts([f"{base}{name}/" for name in _with_images(tree, base)], split)
    return Layout(base, classes, trained_on, split, parts, "" if base == f"{split}/" else base, doubts)


def _empty(tree: Tree, folder: str) -> UserError:
    noun = wanted_in(tree).noun
    return UserError(f"{tree.location(folder)} has no {noun}s; expected the layout <class>/<{noun}>")


def _classes(tree: Tree, base: str, labels: str, known: list[str]) -> list[str]:
    names = [] if labels == "none" else _with_images(tree, base)
    if labels != "folders" and len(names) == 1 and names[0] not in known:  # noqa: SIM102
        if names[0].lower() in wanted_in(tree).folders or splits.is_only_a_split(names[0]):
            return []
    return names


def _require_classes(tree: Tree, base: str, names: list[str]) -> list[str]:
    """Folders may also hold the parts of some other layout. Returns what is only a doubt."""
    if not names or len(names) > MOST_SPLITS:
        return []
    where, others = tree.location(base), [({"labels": "folders"}, f"the classes {some_of(names)}")]
    noun = wanted_in(tree).noun
    others.append(({"labels": "none"}, f"all its {noun}s, with no labels"))
    inner = {name: _with_images(tree, f"{base}{name}/") for name in names}
    if own := [name for name in names if name.lower() in wanted_in(tree).folders]:
        readings = [({"path": tree.location(base + own[0])}, f"those {noun}s alone"), *others]
        raise Unclear(f"{where} has a folder called {own[0]}, which is no likely class", readings)
    are_inner_splits = splits.split_in(base) and _are_plainly_splits(names)
    if own := [name for name in names if splits.is_only_a_split(name) and (are_inner_splits or len(inner[name]) > 1)]:
        keys = {"path": where} if splits.split_in(base) else {"split": own[0]}  # `split` names only the outer ones
        raise Unclear(f"{own[0]} in {where} may be a split or a class", [(keys, "a split"), *others])
    if twins := splits.twins(names):
        training = splits.choose(twins, "", where)
        readings = [({"split": training}, "a split"), *others]
        raise Unclear(f"{some_of(twins)} in {where} may be splits or classes", readings)
    if all(len(each) > 1 and _are_splits(each) for each in inner.values()):
        raise Unclear(f"each folder of {where} has splits of its own, which would all be read as one", others)
    if (loose := _loose(tree, base)) > STRAY and len(names) == 1:
        raise Unclear(f"{where} has {loose:,} or more {noun}s beside its one folder", others)
    if own := [name for name in names if len(set(inner[name]) & set(names)) > 1]:
        readings = [({"path": tree.location(base + own[0])}, "that copy alone"), *others]
        raise Unclear(f"{own[0]} in {where} holds the other folders again", readings)
    alike = [name for name in names if len(inner[name]) > 1 and list(inner.values()).count(inner[name]) > 1]
    doubt = f"{some_of(alike)} have the same subfolders; if those are the classes, give one of them as the path"
    return [doubt] * bool(alike)


def index(tree: Tree, source: Source) -> Index:
    layout = _layout(tree, source.split, source.own.get("labels", ""), [*map(as_path, source.classes)])
    further = [name for name in layout.classes if name not in layout.known]
    classes = [*layout.known, *further] if layout.classes else [UNLABELLED]
    labels = {name: label for label, name in enumerate(classes)}
    found = Index([*map(as_text, classes)], list, list, 0, split=layout.split, splits=layout.splits)
    found.warnings += layout.doubts
    found.notes += [f"it entered {layout.entered}"] * bool(layout.entered)
    if layout.known and further:
        found.warnings.append(f"the training split lacks these classes: {some_of(further)}")
    found.warnings += [f"there is only one class, {classes[0]}"] * (len(layout.classes) == len(classes) == 1)

    expected = "labels" not in source.own and len(classes) == 1 and not layout.known
    if expected and (tables := files_near(tree, TABLES)):
        how = " beside names of these files" * bool(tree.wanted)
        found.warnings.append(f"no labels were found{how} in {some_of(tables)}, so those are not read")

    def label_of(name: str) -> int:
        return labels[name[len(layout.base) : name.index("/", len(layout.base))]] if layout.classes else 0

    passed = Passed(found.tally, Counter())
    if tree.remote and source.samples:
        listed = _some_of_a_bucket(tree, layout, source, found, passed)
        chosen = source.subset(listed)
    else:
        found.per_class = Counter(map(label_of, _images(tree, layout, layout.base, passed)))
        found.count = found.per_class.total()
        wanted = set(source.subset(range(found.count))) if source.samples else None
        everything = enumerate(_images(tree, layout, layout.base))
        chosen = [name for place, name in everything if place in wanted] if wanted else []
    if not found.count:
        raise _empty(tree, layout.base)
    _note_other_files(found, tree, passed.endings)
    found.lost_folders = lost_folders(tree, layout.base, layout.split)
    if not tree.wanted and "labels" not in source.own:
        found.warnings += _of_split_lists(tree, layout) + _of_masks(tree, layout)
    found.files = lambda: chosen or _images(tree, layout, layout.base)
    found.images = lambda: (Sample(name, {"label": label_of(name)}) for name in found.files())
    return found


def _images(tree: Tree, layout: Layout, folder: str, passed: Passed | None = None) -> Iterator[str]:
    classes, start = set(layout.classes), len(layout.base)
    tally, endings = passed or Passed(Counter(), Counter())
    for name, hidden in tree.walk(folder):
        if hidden:
            tally["passed over: hidden"] += 1
        elif not is_image(tree, name):
            tally[f"passed over: not {f'a {tree.wanted.noun}' if tree.wanted else 'an image'}"] += 1
            endings[suffix_of(name)] += 1
        elif classes and name[start : name.find("/", start)] not in classes:
            tally["passed over: outside the class folders"] += 1
        else:
            yield name


def _note_other_files(found: Index, tree: Tree, endings: Counter[str]) -> None:
    found.warnings += of_unread_endings(endings, found.count)
    if tree.links_back:
        links = some_of(sorted(tree.links_back))
        found.warnings.append(f"these links lead back to a folder that they are in, and are not followed: {links}")
    for suffix in () if tree.wanted else ANNOTATIONS:
        if (count := endings[suffix]) > max(found.count / 2, STRAY):
            found.warnings.append(f"{count:,} {suffix} files among the images are not read; boxes need COCO or YOLO")


def _of_split_lists(tree: Tree, layout: Layout) -> list[str]:
    """Returns a warning if files such as train.txt and test.txt divide images that are all read as one split."""
    lists = [] if layout.split else [name for name in files_near(tree, (".txt",)) if splits.role_of(stem_of(name))]
    if not splits.have_training_and_more(map(stem_of, lists)):
        return []
    return [f"no splits are taken from {some_of(lists, 3)}, so the held-out images are read too"]


def _of_masks(tree: Tree, layout: Layout) -> list[str]:
    """Returns a warning if many images in the first folder are named as the masks of others."""
    folder = f"{layout.base}{layout.classes[0]}/" if layout.classes else layout.base
    names = tree.glimpse(folder).files
    stems = set(map(stem_of, names))
    masks = [name for name in names if (found := MASK_NAME.fullmatch(stem_of(name))) and found[1] in stems]
    if 4 * len(masks) <= len(names):
        return []
    how_many = f"{len(masks):,} of the {len(names):,} files"
    return [f"{how_many} look like masks, such as {folder}{masks[0]}, but are read as images"]


def _some_of_a_bucket(tree: Tree, layout: Layout, source: Source, found: Index, passed: Passed) -> list[str]:
    """The first names of some of its folders. Listing a million objects takes minutes."""
    inner = layout.classes or ([] if _loose(tree, layout.base) else tree.subfolders(layout.base))
    folders = [f"{layout.base}{name}/" for name in inner] or [layout.base]
    random.Random(source.seed).shuffle(folders)
    wanted, names, visited, cut_short = source.samples or 0, list[str](), 0, False
    most = max(OF_ONE_FOLDER, wanted, ENOUGH_NAMES // len(folders))

    def first_of(folder: str) -> tuple[list[str], Passed]:
        return list(islice(_images(tree, layout, folder, own := Passed(Counter(), Counter())), most)), own

    for some in batched(folders, lambda: FOLDERS_AT_ONCE):
        for own, (tally, endings) in tree.each(first_of, some):
            names, cut_short = names + own, cut_short or len(own) == most
            passed.tally.update(tally)
            passed.endings.update(endings)
        visited += len(some)
        if len(names) >= wanted and (len(names) >= ENOUGH_NAMES or visited >= ENOUGH_FOLDERS):
            break
    found.count = round(len(names) * len(folders) / visited)
    found.counted = "at least" if cut_short else "about" if visited < len(folders) else ""
    return sorted(names)
