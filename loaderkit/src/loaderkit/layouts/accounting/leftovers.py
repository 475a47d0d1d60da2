"""Comparing a reading's `Account` with the files that are there, for every layout and medium.

Only the first files of the folders near the root are looked at, so this is quick for any dataset, and in a bucket.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape

from loaderkit.dataset.index import UNLABELLED, Account, Index
from loaderkit.dataset.source import Options, Source
from loaderkit.errors import some_of
from loaderkit.files.trees import CannotList, Tree, suffix_of
from loaderkit.layouts.accounting import lists, pairs
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.nearby import folders_near
from loaderkit.layouts.common.paths import basename_of, parent_of, stem_of
from loaderkit.layouts.common.sample_files import HARMLESS_SUFFIXES, MOST_STRAY_FILES, is_left_out

MOST_OF_A_KIND = 2000  # files of one folder that are looked at, of those with the same first word and suffix
MOST_OF_A_SUFFIX = 6000
FIRST_WORD = re.compile(r"[A-Za-z]+[-_. ]")
FEW_CLASSES = 3
HOLDOUT = re.compile(r"h[oe]ld[-_ ]?out", re.IGNORECASE)
STRAY_SHARE = 0.02  # unread files are only strays up to this share of the samples
EXAMPLES = 3

Choice = tuple[Options, str]


@dataclass
class Leftover:
    """A group of files that a reading doesn't account for."""

    text: str
    choices: list[Choice] = field(default_factory=list)  # keys that would account for them


@dataclass
class Look:
    """A reading, with the files near the root divided by whether it reads them."""

    tree: Tree
    keys: Options  # that the user set for the layout
    index: Index
    account: Account
    samples: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    @cached_property
    def sample_stems(self) -> set[str]:
        return set(map(stem_of, self.samples))

    @cached_property
    def unread_samples(self) -> list[str]:
        return [file for file in self.others if suffix_of(file) in self.account.suffixes]

    @cached_property
    def roles_with_a_folder(self) -> set[str]:
        """The roles of the splits that have their own folder of samples, apart from what is read."""
        folders = set(map(parent_of, self.unread_samples))
        return set(map(splits.role_in_path, folders)) - {""}

    @property
    def other_splits(self) -> set[str]:
        return set(self.index.splits) - {self.index.split}

    @property
    def is_of_training(self) -> bool:
        """Whether what is read is named as training data, which implies that the held-out data is elsewhere."""
        return splits.role_of(self.index.split or self.keys.get("file", "")) == "train"

    @property
    def lacks_labels(self) -> bool:
        return self.account.is_of_folders and self.index.classes == [UNLABELLED] and "labels" not in self.keys


def find_leftovers(tree: Tree, source: Source, index: Index) -> list[Leftover]:
    """Returns what the index leaves over that could matter."""
    account = index.account
    is_held_out = splits.role_of(index.split) in splits.HELD_OUT
    if account is None or (is_held_out and not account.takes_every_file):
        return []
    look = Look(tree, source.own, index, account)
    with suppress(CannotList):  # a folder that the reading doesn't need must not stop it
        _divide_files(look)
    if is_held_out:  # all else is said of the training split
        return _paired_samples(look)
    leftovers = _paired_samples(look) + _held_out_folders(look) + _held_out_names(look)
    leftovers += _unread_lists(look) + _unread_files(look)
    if account.joined_labels:
        leftovers.append(Leftover(account.joined_labels, [({"labels": "none"}, "reads no labels")]))
    return leftovers


def coverage_notes(tree: Tree, index: Index) -> list[str]:
    """Returns a note if the search for leftovers did not see all that is there."""
    if index.account is None:
        return []
    try:
        listings = {folder: tree.glimpse(folder) for folder in folders_near(tree)}
    except CannotList:
        return ["a folder could not be listed, so leftover files may be missed"]
    limits = []
    subfolders = sum(len(listing.folders) for listing in listings.values())
    if subfolders >= len(listings):  # the root is no subfolder
        limits.append(f"in {len(listings)} folders near the top")
    if any(len(listing.files) > MOST_OF_A_KIND or not listing.whole for listing in listings.values()):
        limits.append("among the first files of large folders")
    return [f"leftover files were looked for only {', and '.join(limits)}"] if limits else []


def leftover_warnings(tree: Tree, source: Source, index: Index) -> list[str]:
    """Returns the leftovers as warnings, for a study or an export, which has nobody to ask."""
    if "leftovers" in source.own:
        return []
    warnings = []
    for leftover in find_leftovers(tree, source, index):
        warnings.append(f"{leftover.text}; `loaderbench inspect` gives the choices, and `leftovers: ignore` accepts it")
    return warnings


def _divide_files(look: Look) -> None:
    left_out = look.keys.get("without", "")
    for folder in folders_near(look.tree):
        for name in _first_of_each_kind(look.tree.glimpse(folder).files):
            file = folder + name
            if is_left_out(file, left_out):
                continue
            if look.account.reads(file):
                look.samples.append(file)
            else:
                look.others.append(file)


def _first_of_each_kind(names: list[str]) -> list[str]:
    """Returns some of a folder's names. Its first alone won't do, as mask_1.png and test.txt follow all img_*.jpg."""
    if len(names) <= MOST_OF_A_KIND:
        return names
    chosen = []
    of_suffix = Counter[str]()
    of_kind = Counter[tuple[str, str]]()
    for name in names:
        suffix = name.rpartition(".")[2] if "." in name else ""
        if of_suffix[suffix] == MOST_OF_A_SUFFIX:
            continue
        kind = (_first_word(name), suffix)
        if of_kind[kind] < MOST_OF_A_KIND:
            of_kind[kind] += 1
            of_suffix[suffix] += 1
            chosen.append(name)
    return chosen


def _first_word(name: str) -> str:
    """Returns the word that starts a name, with the sign that ends it, or an empty text."""
    match = FIRST_WORD.match(name)
    return match[0] if match else ""


def _also_without(look: Look, *patterns: str) -> Options:
    """Returns the key that leaves out these files as well as those that the user has left out."""
    earlier = [look.keys["without"]] if "without" in look.keys else []
    added = [pattern.replace(",", "?") for pattern in patterns]  # a comma would separate two patterns
    return {"without": ",".join(earlier + added)}


def _paired_samples(look: Look) -> list[Leftover]:
    """Returns the samples that seem to belong to other samples. A file that a table names is surely a sample."""
    if not look.account.takes_every_file:
        return []
    leftovers = []
    pairings = pairs.find_pairings(
        look.tree,
        look.samples,
        across_folders=look.keys.get("labels") != "folders",
        has_few_classes=look.account.is_of_folders and 1 < len(look.index.classes) <= FEW_CLASSES,
    )
    for pairing in pairings:
        first, second = pairing.example
        if look.account.label_suffixes and stem_of(first) != stem_of(second):  # each has its own label file
            continue
        text = f"{pairing.count:,} pairs such as {first} and {second} are all read, though half may be masks or copies"
        choices = [(_also_without(look, pattern), "leaves those files out") for pattern in pairing.patterns]
        leftovers.append(Leftover(text, choices))
    return leftovers


def _held_out_folders(look: Look) -> list[Leftover]:
    """Returns the folders such as test/ that are read as a class, or as a part of one."""
    if not look.account.is_of_folders or "labels" in look.keys:
        return []
    base = look.account.base
    held_out = set()
    for folder in set(map(parent_of, look.samples)):
        path = base
        for name in folder.removeprefix(base).split("/"):
            path += f"{name}/"
            is_a_held_out_split = splits.is_only_a_split(name) and splits.role_of(name) in splits.HELD_OUT
            if is_a_held_out_split or HOLDOUT.fullmatch(name):
                held_out.add(path)
                break
    if not held_out:
        return []
    choices: list[Choice] = [({"labels": "folders"}, f"the classes {some_of(look.index.classes, EXAMPLES)}")]
    if len(held_out) == 1:
        choices.insert(0, (_also_without(look, f"{escape(min(held_out))}*"), "leaves that folder out"))
    return [Leftover(f"{some_of(sorted(held_out), EXAMPLES)} may be held out, but is read with the rest", choices)]


def _held_out_names(look: Look) -> list[Leftover]:
    """Returns the samples such as test_1.jpg that are read together with others such as train_1.jpg."""
    if not look.account.is_of_folders or look.index.split:
        return []
    example_by_word = {_first_word(basename_of(file)): file for file in reversed(look.samples)}
    if not splits.have_training_and_more(example_by_word):
        return []
    words = sorted(word for word in example_by_word if splits.role_of(word) in splits.HELD_OUT)
    patterns = []
    for word in words:
        example = example_by_word[word]
        patterns.append(f"*/{word}*" if parent_of(example) else f"{word}*")
    text = f"files such as {example_by_word[words[0]]} may be held out, but are read with the rest"
    return [Leftover(text, [(_also_without(look, *patterns), "leaves those files out")])]


def _unread_lists(look: Look) -> list[Leftover]:
    """Returns the lists and tables that may divide the samples, or may label samples that have no labels."""
    unread_lists = [file for file in look.others if file not in look.account.lists]
    all_stems = look.sample_stems | set(map(stem_of, look.unread_samples))
    stems = look.sample_stems - set(look.index.classes)  # a list of the classes says nothing of the samples
    unread = [file for file in lists.find_lists(unread_lists, all_stems) if _list_matters(look, file, stems)]
    if not unread:
        return []
    leftover = Leftover(f"no splits or labels are taken from {some_of(unread, EXAMPLES)}")
    if any(lists.role_of_list(file) in splits.HELD_OUT for file in unread):
        leftover.text += ", so held-out samples may be trained on"
    split_lists = lists.usable_as_splits(look.tree, unread, stems) if look.account.is_of_folders else []
    if split_lists:
        leftover.choices.append(({"split_lists": ",".join(split_lists)}, "takes the splits from them"))
    return [leftover]


def _list_matters(look: Look, file: str, stems: set[str]) -> bool:
    """Returns whether a list that isn't read may say something that the reading doesn't know."""
    role = lists.role_of_list(file)
    is_of_another_split = file in look.account.other_lists
    if is_of_another_split and look.is_of_training:
        return False
    if role in splits.HELD_OUT:
        if role in look.roles_with_a_folder:  # it is about that folder, even if the training files have the same names
            return False
        is_about_the_samples = not (look.is_of_training or is_of_another_split or "file" in look.keys)
        return is_about_the_samples or lists.read_list(look.tree, file, stems).named > 0  # it may have its own ids
    if look.lacks_labels:
        return suffix_of(file) in lists.BINARY_SUFFIXES or lists.read_list(look.tree, file, stems).named > 0
    if look.is_of_training and (role == "train" or look.other_splits or "file" in look.keys):
        return False  # the reading has its splits already
    content = lists.read_list(look.tree, file, stems)
    return content.named > 0 and content.divides_them


def _unread_files(look: Look) -> list[Leftover]:
    """Returns the files that may be samples or the samples' labels and are not read, in one group for each suffix."""
    if "file" in look.keys or "images" in look.keys:  # the user has said which files are meant
        return []
    other_splits = look.other_splits
    folders = {folder for folder in set(map(parent_of, look.others)) if not _is_of_a_split(folder, other_splits)}
    all_splits_have_a_folder = set(map(splits.role_of, other_splits)) <= look.roles_with_a_folder
    shared_folders = () if all_splits_have_a_folder else look.account.other_folders
    by_suffix: dict[str, list[str]] = {}
    for file in look.others:
        if parent_of(file) in folders and _file_matters(look, file, shared_folders):
            by_suffix.setdefault(suffix_of(file), []).append(file)

    leftovers = []
    can_be_read_too = look.account.is_of_folders and not look.index.split and "labels" not in look.keys
    for suffix, files in by_suffix.items():
        if len(files) <= max(MOST_STRAY_FILES, STRAY_SHARE * len(look.samples)):
            continue
        leftover = Leftover(f"{len(files):,} or more {suffix} files are not read, such as {files[0]} and {files[-1]}")
        if can_be_read_too and suffix in look.account.suffixes:
            leftover.choices.append(({"labels": "none"}, "all of them, with no labels"))
        leftovers.append(leftover)
    return leftovers


def _file_matters(look: Look, file: str, shared_folders: tuple[str, ...]) -> bool:
    """Returns whether an unread file may be a sample or belong to one. Other splits may lie in `shared_folders`."""
    suffix = suffix_of(file)
    if file in look.account.other_lists:
        return False
    if suffix in look.account.suffixes:
        return not file.startswith(shared_folders) or not look.sample_stems.isdisjoint(pairs.ids_of(file))
    if stem_of(file) in look.sample_stems:
        return suffix not in look.account.label_suffixes and "labels" not in look.keys
    return suffix not in HARMLESS_SUFFIXES


def _is_of_a_split(folder: str, other_splits: set[str]) -> bool:
    """Returns whether a folder is of one of these splits, or is named as held out, as Kaggle's unlabelled test/ is."""
    return splits.role_in_path(folder) in splits.HELD_OUT or not other_splits.isdisjoint(folder.split("/"))
