"""Which split of a user's data is read for training, and which for validation. Neither may stand in for the other.

`measured` is the source that the recipe names: the data that `advise` benchmarked. A script may pass another `root`,
which is then read with the same settings. A source's `own` holds its layout's settings, such as the annotations `file`.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from loaderkit.dataset.index import NoSuchSplit
from loaderkit.dataset.source import Options, Source
from loaderkit.dataset.stores import Store
from loaderkit.errors import UserError
from loaderkit.files.trees import located, open_tree
from loaderkit.layouts.common import splits

MOST_SEARCHED = 8  # top-level folders whose subfolders are searched for a validation folder

OpenStore = Callable[[Source], Store]


def source_at(measured: Source, root: str) -> Source:
    """Returns the source at `root`, with the layout settings of `measured`.

    The measured `file` setting is dropped if `root` names a file itself, or is another folder that lacks that file.
    """
    source = located(replace(measured, own={}), root)
    keys = measured.own
    root_names_a_file = "file" in source.own
    if root_names_a_file or (source.path != measured.path and not _has_file(source.path, keys.get("file"))):
        keys = _without_file(keys)
    return replace(source, own=keys | source.own)


def without_absent_lists(source: Source, measured: Source) -> Source:
    """Returns the source without `split_lists` if it is another folder, which has none of those lists.

    This is only for validation. A copy of the training data that has lost its lists must not be trained on whole.
    """
    if "split_lists" not in source.own or source.path == measured.path:
        return source
    if any(_has_file(source.path, file.strip()) for file in source.own["split_lists"].split(",")):
        return source
    return replace(source, own={key: value for key, value in source.own.items() if key != "split_lists"})


def is_the_measured_data(source: Source, measured: Source) -> bool:
    return source.path == measured.path and source.own == measured.own


def named_split(open_store: OpenStore, source: Source, split: str) -> Store:
    """Returns the store of that split. If the source's `file` lacks the split, it looks in the whole folder."""
    source = replace(source, split=split)
    if "file" in source.own:
        with suppress(NoSuchSplit):
            return open_store(source)
        source = replace(source, own=_without_file(source.own))
    return open_store(source)


def training_split(open_store: OpenStore, measured: Source, root: str) -> Store:
    """Returns the store to train on: the measured split, or the layout's default split if other data lacks that.

    It raises UserError rather than train on a validation or test split that the user did not ask for.
    """
    source = source_at(measured, root)
    store = _measured_or_usual_split(open_store, source)
    is_measured = is_the_measured_data(source, measured)
    if is_measured and measured.split and store.split != measured.split:
        raise UserError(
            f"the split {measured.split!r} of {source.path}, which was trained on, is gone or empty. "
            "Restore it, or give another as `split`"
        )
    names_its_file = "file" in located(replace(measured, own={}), root).own
    if names_its_file or (is_measured and not store.split):
        return store
    name = store.split or store.common_folder()
    role = splits.role_of(splits.split_in(name))
    if role in ("val", "test") and role != splits.role_of(measured.split):
        remedy = f"give split={name!r}" if store.split else f"give {source.path}/{name} as the root"
        raise UserError(f"{source.path} has no training split, only {name!r}. To train on that, {remedy}")
    return store


def validation_split(open_store: OpenStore, source: Source, measured: Source) -> Store:
    """Returns the split that is named for validation, or else all the data if it has only one."""
    with suppress(NoSuchSplit):
        return named_split(open_store, source, "val")
    store = _measured_or_usual_split(open_store, source)
    if len(store.splits) > 1:
        raise UserError(f"{source.path} has no one split to validate on; give `split` as one of {store.splits}")
    is_training_split = splits.role_of(store.split) == "train"
    empty_folder = _validation_folder(source) if is_training_split else None
    if empty_folder:
        raise UserError(
            f"{empty_folder} has nothing to validate on. To use the training data, give split={store.split!r}"
        )
    if is_training_split or is_the_measured_data(source, measured):
        noun = source.traits.noun
        print(f"{source.path} has no validation split, so these are the training {noun}s", file=sys.stderr)
    return store


def _measured_or_usual_split(open_store: OpenStore, source: Source) -> Store:
    with suppress(NoSuchSplit):
        return open_store(source)
    return open_store(replace(source, split=""))


def _validation_folder(source: Source) -> str | None:
    """Returns a folder near the top that is named for validation, such as an empty mount point."""
    tree = open_tree(source.path)
    outer = tree.glimpse("").folders
    inner = []
    for folder in outer[:MOST_SEARCHED]:
        inner += [f"{folder}/{name}" for name in tree.glimpse(f"{folder}/").folders]
    for folder in outer + inner:
        name = folder.rpartition("/")[2]
        if splits.is_only_a_split(name) and splits.role_of(name) == "val":
            return tree.location(folder)
    return None


def _has_file(root: str, file: str | None) -> bool:
    return file is not None and open_tree(root).is_file(file)


def _without_file(keys: Options) -> Options:
    """Returns a layout's settings without those that name one split's files."""
    return {key: value for key, value in keys.items() if key not in ("file", "images")}
