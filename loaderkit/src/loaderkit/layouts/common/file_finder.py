"""Finding the files that a table or annotations name.

A name may be a path on another machine, or may lack its folder or its suffix. So the finder first tries a few names
to learn a `Rule`, and then applies that rule to every name.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

from loaderkit.dataset.index import Unclear
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, as_path, as_text, suffix_of
from loaderkit.layouts.common.nearby import folders_near
from loaderkit.layouts.common.paths import basename_of, parent_of, parts_of, without_suffix
from loaderkit.layouts.common.sample_files import wanted_in
from loaderkit.layouts.common.splits import role_in_path, role_of

PROBES = 20  # names that each rule is tried on
REMOTE_PROBES = 4
MOST_PARTS = 6  # a rule keeps at most this many trailing components of a name's path
MOST_NAMES = 0.7  # a rule that finds this share of the names is good enough, and the other files count as missing
CLIP_SECONDS = re.compile(r"(_\d{6})_\d{6}(?=\.\w+$)")  # Kinetics adds a clip's first and last second to the video's id
MOST_LISTED = 20_000  # objects of a bucket, to find names that say nothing of their folder
USUAL_SUFFIXES = (".jpg", ".jpeg", ".wav", ".flac", ".mp4")  # preferred, if a sample is there in several formats
ANY_DEPTH = 0  # as a rule's `kept_parts`: the file may lie in any folder below the rule's


class Rule(NamedTuple):
    """How a name leads to its file: the last `kept_parts` of the name are a path below `folder`."""

    folder: str
    kept_parts: int
    suffix: str = ""  # the file suffix to add to names that have none
    to_clips: bool = False  # the names are of whole videos, and the files are clips that were cut from them


class FileFinder:
    """Finds the files of one split. `home` is the folder of the table or annotation file that names them.

    Different splits often use the same file names. So the finder looks in another split's folder only if that split's
    role (train, val or test) is in `borrowed_roles`, and this split has no folder of its own.

    `images` is the user's `images` key. If it is set, no other folder is searched.
    """

    def __init__(
        self, tree: Tree, home: str, split: str, images: str = "", borrowed_roles: tuple[str, ...] = ()
    ) -> None:
        self.tree = tree
        self.home = home
        self.split = split
        self.noun = wanted_in(tree).noun
        self.suffixes = wanted_in(tree).suffixes
        # A caller sets this if `split` is a folder's name; any folder below that one may then have the files, even if
        # it is named like another split.
        self.split_is_a_folder = False
        self._files_by_key: dict[tuple[str, bool, bool], dict[str, str | None]] = {}

        role = role_of(split)
        roles_with_a_folder = {role_in_path(folder) for folder in folders_near(tree)}
        self._searched_roles = {"", role or "train", role_in_path(home)}
        if not role or role not in roles_with_a_folder:
            self._searched_roles.update(borrowed_roles)

        self._given_folder = "".join(f"{part}/" for part in parts_of(images)) if images else None
        if self._given_folder:
            listing = tree.glimpse(self._given_folder)
            if not (listing.files or listing.folders):
                raise UserError(f"no such folder of {self.noun}s, or an empty one: {tree.location(self._given_folder)}")

    def learn_rule(self, names: Sequence[str]) -> Rule | None:
        """Returns the rule that finds the most of a few of these names, or None if no rule finds any."""
        rule = self._learn_rule(names, to_clips=False)
        if rule is None and self.noun == "video":
            return self._learn_rule(names, to_clips=True)
        return rule

    def require_rule(self, names: Sequence[str], where: str) -> Rule:
        """Returns the rule for these names. Raises if there is none, or if it leads two of them to one file."""
        rule = self.learn_rule(names)
        if rule is None:
            raise UserError(
                f"the {self.noun}s that {where} names, such as {names[0]!r}, are not under {self.tree.root}, or only "
                "in another split's folder; give a path that holds both, or set `images` to their folder"
            )
        kept_parts = max(rule.kept_parts, 1)
        name_by_kept_path: dict[str, str] = {}
        for name in names:
            parts = parts_of(name)
            if len(parts) <= kept_parts:
                continue
            other = name_by_kept_path.setdefault("/".join(parts[-kept_parts:]), name)
            if parts_of(other) != parts:
                raise UserError(
                    f"{where} names both {other} and {name}, and those folders are not there to tell them apart"
                )
        return rule

    def file_for(self, name: str, rule: Rule) -> str:
        """Returns the name's file, or else where that should be, so that the scan can report it as missing."""
        expected = rule.folder + "/".join(parts_of(name)[-rule.kept_parts :])
        if suffix_of(name) not in self.suffixes:
            expected += rule.suffix
        if rule.kept_parts == ANY_DEPTH or rule.to_clips:
            is_as_expected = False
        elif self.tree.remote:  # a bucket is not asked about the file now, as it will be when the sample is read
            is_as_expected = not self.tree.glimpse(rule.folder).whole
        else:
            is_as_expected = self.tree.is_file(expected)
        file = expected if is_as_expected else (self.find(name, rule) or expected)
        return file if self.tree.remote else as_path(file)

    def find(self, name: str, rule: Rule) -> str | None:
        """Returns the name's file, or None if it isn't there."""
        parts = parts_of(name)[-rule.kept_parts :]
        if not parts:
            return None
        basename = parts[-1]
        if rule.kept_parts == ANY_DEPTH:
            return self._files_in(rule.folder, at_any_depth=True, to_clips=rule.to_clips).get(_key_of(basename))

        folder = self._descend(rule.folder, parts[:-1])
        if folder is None:
            return None
        if not self.tree.remote and suffix_of(name) in self.suffixes and self.tree.is_file(folder + basename):
            return folder + basename
        file = self._files_in(folder, at_any_depth=False, to_clips=rule.to_clips).get(_key_of(basename))
        if file or self.tree.glimpse(folder).whole:
            return file
        unlisted = self.tree.starting_with(folder + basename)
        return _index_by_key(unlisted, self.suffixes, rule.to_clips).get(_key_of(basename))

    def find_all(self, names: list[str], rule: Rule) -> list[str]:
        """Returns the files of those names that are there."""
        files = (self.find(name, rule) for name in names)
        return [file for file in files if file]

    def is_named_by(self, names: Iterable[str], rule: Rule) -> Callable[[str], bool]:
        """Returns a test of whether one of these names leads to a file, or to its copy in another format."""

        @cache
        def keys() -> set[str]:
            return {_key_of("".join(parts_of(name)[-1:])) for name in names}

        def is_named(file: str) -> bool:
            if suffix_of(file) not in self.suffixes or not file.startswith(rule.folder):
                return False
            return not keys().isdisjoint(_keys_of_file(file, rule.to_clips))

        return is_named

    def folders_with(self, names: list[str], rule: Rule) -> list[tuple[str, ...]]:
        """Returns, for each name, the folders of any split that have such a file.

        If a name states its folder and the tree has folders of that name, only those count.
        """
        folders_by_key: dict[str, tuple[str, ...]] = {}
        for name in names:
            parts = parts_of(name) or [""]
            folders_by_key[_key_of(parts[-1])] = ()
        # The cache lets the names share their tuples, as most names have the same folders.
        with_one_more = cache(lambda folders, folder: (*folders, folder))
        folder_names: set[str] = set()
        for file, hidden in self.tree.walk():
            if hidden or suffix_of(file) not in self.suffixes:
                continue
            folder_names.update(file.split("/")[-2:-1])
            for key in _keys_of_file(file, rule.to_clips) & folders_by_key.keys():
                folders_by_key[key] = with_one_more(folders_by_key[key], parent_of(file))

        def folders_of(name: str) -> tuple[str, ...]:
            *stated_folders, basename = parts_of(name) or [""]
            folders = folders_by_key[_key_of(basename)]
            if stated_folders and stated_folders[-1] in folder_names:
                return tuple(folder for folder in folders if f"/{folder}".endswith(f"/{stated_folders[-1]}/"))
            return folders

        return [folders_of(name) for name in names]

    def is_of_another_split(self, folder: str) -> bool:
        return role_in_path(folder) not in ("", role_of(self.split) or "train")

    def _learn_rule(self, names: Sequence[str], to_clips: bool) -> Rule | None:
        """Tries each folder and each number of kept parts on the probes, which are a few evenly spread names.

        If no such rule finds most of the probes, it also searches at any depth. Returns the best rule, or None.
        """
        step = max(len(names) // (REMOTE_PROBES if self.tree.remote else PROBES), 1)
        probes = list(dict.fromkeys(names[::step]))
        longest = max((len(parts_of(name)) for name in probes), default=0)
        lengths = range(min(longest, MOST_PARTS), 0, -1)

        files_by_rule: dict[Rule, list[str]] = {}
        complete_folder = None  # the first folder that has all the probes
        for folder, kept_parts in product(self._folders_to_search(), lengths):
            if complete_folder is not None and self._unlikeliness(folder) > self._unlikeliness(complete_folder):
                break
            rule = Rule(folder, kept_parts, to_clips=to_clips)
            files = self.find_all(probes, rule)
            if files:
                files_by_rule[rule] = files
            if complete_folder is None and len(files) == len(probes):
                complete_folder = folder

        most_found = max(map(len, files_by_rule.values()), default=0)
        if longest and most_found < MOST_NAMES * len(probes):
            rule = Rule(self._given_folder or "", ANY_DEPTH, to_clips=to_clips)
            files = self.find_all(probes, rule)
            if files:
                files_by_rule[rule] = files
        return self._best_rule(files_by_rule, probes) if files_by_rule else None

    def _folders_to_search(self) -> list[str]:
        """Returns the folders that may have the files, the likeliest first."""
        if self._given_folder is not None:
            return [self._given_folder]
        return sorted(filter(self._may_have_the_files, folders_near(self.tree)), key=self._unlikeliness)

    def _may_have_the_files(self, folder: str) -> bool:
        if self._given_folder is not None:
            return True
        if self.split_is_a_folder and self.split in folder.split("/"):
            return True
        return role_in_path(folder) in self._searched_roles

    def _unlikeliness(self, folder: str) -> tuple[bool, ...]:
        """Returns a sort key, which is lowest for the folder that is likeliest to have the files."""
        return (
            folder != self.home,
            not folder.startswith(self.home),
            self.split not in folder.split("/")[:-1],
            self.is_of_another_split(folder),
            role_in_path(folder) != role_of(self.split),
            not re.search("image|img", folder, re.IGNORECASE),
        )

    def _best_rule(self, files_by_rule: dict[Rule, list[str]], probes: list[str]) -> Rule:
        """Returns the best of the rules that found some of the probes. Raises if two tie and find different files."""

        def rank(rule: Rule) -> tuple[object, ...]:
            count = len(files_by_rule[rule])
            return (
                -min(count, MOST_NAMES * len(probes)),  # all the rules that find most of the names tie here
                rule.kept_parts == ANY_DEPTH,
                -rule.kept_parts,
                -count,
                self._unlikeliness(rule.folder),
            )

        best, *others = sorted(files_by_rule, key=rank)
        files = files_by_rule[best]
        rivals = [rule for rule in others if rank(rule) == rank(best) and files_by_rule[rule] != files]
        if rivals:
            choices = [({"images": rule.folder.rstrip("/")}, "") for rule in (best, *rivals)]
            raise Unclear(f"several folders of {self.tree.root} have a file called {probes[0]}", choices)
        if suffix_of(probes[0]) in self.suffixes:
            return best
        suffixes = Counter(file[file.rfind(".") :] for file in files)
        commonest, _ = suffixes.most_common(1)[0]
        return best._replace(suffix=commonest)

    def _descend(self, folder: str, subfolders: list[str]) -> str | None:
        """Returns the folder that these names lead to, though they may be spelt a little differently, or None."""
        for name in subfolders:
            listing = self.tree.glimpse(folder)
            if name not in listing.folders and listing.whole:
                similar = [other for other in listing.folders if _key_of(other) == _key_of(name)]
                if not similar:
                    return None
                name = similar[0]
            folder += f"{name}/"
        return folder

    def _files_in(self, folder: str, at_any_depth: bool, to_clips: bool) -> dict[str, str | None]:
        """Returns the `_index_by_key` of a folder's files, which is built only once."""
        request = (folder, at_any_depth, to_clips)
        if request not in self._files_by_key:
            if at_any_depth:
                files = self._all_files_below(folder)
            else:
                files = [folder + name for name in self.tree.glimpse(folder).files]
            self._files_by_key[request] = _index_by_key(files, self.suffixes, to_clips)
        return self._files_by_key[request]

    def _all_files_below(self, folder: str) -> list[str]:
        entries = islice(self.tree.walk(folder), MOST_LISTED if self.tree.remote else None)
        may_have_the_files = cache(self._may_have_the_files)
        return [name for name, hidden in entries if not hidden and may_have_the_files(parent_of(name))]


def _key_of(name: str) -> str:
    """Returns the form in which names are compared.

    A spreadsheet drops leading zeros, Windows ignores letter case, and macOS decomposes accents.
    """
    name = unicodedata.normalize("NFC", as_text(name)).casefold()
    return name.lstrip("0") if name.isdecimal() else name


def _keys_of_file(file: str, to_clips: bool) -> set[str]:
    """Returns the keys of all that a table may call this file: its name, with and without its suffix."""
    basename = basename_of(file)
    names = [basename]
    if to_clips:  # a clip goes by its video's id, alone or with the clip's first second
        names = [CLIP_SECONDS.sub("", basename), CLIP_SECONDS.sub(r"\1", basename)]
    keys = set()
    for name in names:
        keys.add(_key_of(name))
        keys.add(_key_of(without_suffix(name)))
    return keys


def _index_by_key(files: Iterable[str], suffixes: Collection[str], to_clips: bool) -> dict[str, str | None]:
    """Returns the sample files by each of their `_keys_of_file`.

    A key that several files share maps to None, unless they differ only in their format. With `to_clips`, it maps to
    the first of those clips instead.
    """
    by_key: dict[str, str | None] = {}
    for file in files:
        if suffix_of(file) not in suffixes:
            continue
        for key in _keys_of_file(file, to_clips):
            if to_clips:
                by_key[key] = min(by_key.get(key) or file, file)
            elif key not in by_key:
                by_key[key] = file
            else:
                by_key[key] = _in_usual_format(by_key[key], file)
    return by_key


def _in_usual_format(one: str | None, other: str) -> str | None:
    """Returns the more usual of two files that differ only in their suffix, or None if they differ in more."""
    if one is None or without_suffix(one) != without_suffix(other):
        return None
    order = [*USUAL_SUFFIXES, suffix_of(one), suffix_of(other)]
    return min(one, other, key=lambda file: order.index(suffix_of(file)))
