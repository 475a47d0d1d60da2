"""Finding the images that a table or annotations name. They may name them as on another machine, or with no ending."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from loaderkit.dataset.index import Unclear
from loaderkit.dataset.manifest import UserError
from loaderkit.files.trees import Tree, as_path, as_text, suffix_of
from loaderkit.layouts.parts.looking import folders_near, parent_of, wanted_in
from loaderkit.layouts.parts.splits import role_of, split_in

PROBES, REMOTE_PROBES = 20, 4
MOST_PARTS = 6
MOSTLY = 0.7  # of the names; if one folder has so many, the rest are missing and not elsewhere
SECONDS = re.compile(r"(_\d{6})_\d{6}(?=\.\w+$)")  # Kinetics adds a clip's first and last to its video's id
MOST_LISTED = 20_000  # of a bucket, to find names that say nothing of their folder


class Way(NamedTuple):
    """From a name to its file."""

    folder: str
    parts: int  # that are kept of the name's end; 0 if it may lie in any folder below
    ending: str = ""  # that the names lack
    cut: bool = False  # the names are of whole videos, and the files are clips of them


def _loosely(name: str) -> str:
    """A spreadsheet drops leading zeros, Windows ignores case, and macOS decomposes accents."""
    name = unicodedata.normalize("NFC", as_text(name)).casefold()
    return name.lstrip("0") if name.isdecimal() else name


def parts_of(name: str) -> list[str]:
    name = unquote(name) if "://" in name or "?d=" in name else name  # Label Studio writes URLs
    return [part for part in re.split(r"[/\\]|\?d=", name) if part not in ("", ".", "..")]


class Finder:
    """`home` is the folder of the file that names them.

    Splits often number their images alike, so it looks in another's folder only if that has a role which it `borrows`
    from, and this split has no folder of its own.
    """

    def __init__(self, tree: Tree, home: str, split: str, images: str = "", borrows: tuple[str, ...] = ()) -> None:
        self.tree, self.home, self.split = tree, home, split
        self.noun, self.suffixes, _ = wanted_in(tree)
        has_own = any(role_of(split_in(folder)) == role_of(split) != "" for folder in folders_near(tree))
        self._roles = {"", role_of(split) or "train", role_of(split_in(home)), *(() if has_own else borrows)}
        self.given = "".join(f"{part}/" for part in parts_of(images)) if images else None
        if self.given and not any(tree.glimpse(self.given)[:2]):
            raise UserError(f"no such folder of {self.noun}s, or an empty one: {tree.location(self.given)}")
        self.has_its_folder = False  # `split` is a folder's name, so what lies below is its own, whatever it is called
        self._known: dict[tuple[str, bool, bool], dict[str, str | None]] = {}

    def way_to(self, names: Sequence[str]) -> Way | None:
        """The one that finds most of some of them."""
        return self._way_to(names, cut=False) or (self._way_to(names, cut=True) if self.noun == "video" else None)

    def _way_to(self, names: Sequence[str], cut: bool) -> Way | None:
        probes = list(dict.fromkeys(names[:: max(len(names) // (REMOTE_PROBES if self.tree.remote else PROBES), 1)]))
        longest = min(max((len(parts_of(name)) for name in probes), default=0), MOST_PARTS)
        folders = sorted([self.given] if self.given is not None else folders_near(self.tree), key=self._unlikeliness)
        folders = [folder for folder in folders if self._may_be_in(folder)]
        found: dict[Way, list[str]] = {}
        for way in (Way(folder, parts, cut=cut) for folder in folders for parts in range(longest, 0, -1)):
            best = max(found, key=lambda each: len(found[each]), default=None)
            complete = best and len(found[best]) == len(probes)
            if best and complete and self._unlikeliness(way.folder) > self._unlikeliness(best.folder):
                break
            if files := self.all_found(probes, way):
                found[way] = files
        if max(map(len, found.values()), default=0) < MOSTLY * len(probes) and longest:
            way = Way(self.given or "", 0, cut=cut)
            if files := self.all_found(probes, way):
                found[way] = files
        return self._best(found, probes) if found else None

    def require_way(self, names: Sequence[str], where: str) -> Way:
        if not (way := self.way_to(names)):
            raise UserError(
                f"the {self.noun}s that {where} names, such as {names[0]!r}, are not under {self.tree.root}, or only "
                "in another split's folder; give a path that holds both, or set `images` to their folder"
            )
        kept: dict[str, str] = {}
        for name in (name for name in names if len(parts_of(name)) > max(way.parts, 1)):
            other = kept.setdefault("/".join(parts_of(name)[-max(way.parts, 1) :]), name)
            if parts_of(other) != parts_of(name):
                raise UserError(
                    f"{where} names both {other} and {name}, and those folders are not there to tell them apart"
                )
        return way

    def folders_with(self, names: list[str], way: Way) -> list[tuple[str, ...]]:
        """For each, those of any split that have such a file. A name's own folder narrows them, if it is here."""
        there: dict[str, tuple[str, ...]] = {_loosely("".join(parts_of(name)[-1:])): () for name in names}
        with_one_more = cache(lambda folders, folder: (*folders, folder))  # shared, as most names have the same
        here = set[str]()
        for file, hidden in self.tree.walk():
            if not hidden and suffix_of(file) in self.suffixes:
                here.update(file.split("/")[-2:-1])
                for key in _keys(file, way.cut) & there.keys():
                    there[key] = with_one_more(there[key], parent_of(file))

        def of(name: str) -> tuple[str, ...]:
            *above, own = parts_of(name) or [""]
            end = f"/{above[-1]}/" if above and above[-1] in here else ""
            return tuple(folder for folder in there[_loosely(own)] if f"/{folder}".endswith(end))

        return list(map(of, names))

    def all_found(self, names: list[str], way: Way) -> list[str]:
        return list(filter(None, (self.find(name, way) for name in names)))

    def _best(self, found: dict[Way, list[str]], probes: list[str]) -> Way:
        def rank(way: Way) -> tuple[object, ...]:
            mostly = min(len(found[way]), MOSTLY * len(probes))
            return -mostly, not way.parts, -way.parts, -len(found[way]), self._unlikeliness(way.folder)

        best, *others = sorted(found, key=rank)
        if rivals := [way for way in others if rank(way) == rank(best) and found[way] != found[best]]:
            readings = [({"images": way.folder.rstrip("/")}, "") for way in (best, *rivals)]
            raise Unclear(f"several folders of {self.tree.root} have a file called {probes[0]}", readings)
        endings = Counter(name[name.rfind(".") :] for name in found[best])
        return best if suffix_of(probes[0]) in self.suffixes else best._replace(ending=endings.most_common(1)[0][0])

    def _unlikeliness(self, folder: str) -> tuple[bool, ...]:
        return (
            folder != self.home,
            not folder.startswith(self.home),
            self.split not in folder.split("/")[:-1],
            self.of_another_split(folder),
            role_of(split_in(folder)) != role_of(self.split),
            not re.search("image|img", folder, re.IGNORECASE),
        )

    def file(self, name: str, way: Way) -> str:
        """Or where it should be, for the scan to name. A bucket is not asked, as it will be for the image anyway."""
        usual = way.folder + "/".join(parts_of(name)[-way.parts :])
        usual += "" if suffix_of(name) in self.suffixes else way.ending
        is_likely = way.parts and not way.cut
        if is_likely and (not self.tree.glimpse(way.folder).whole if self.tree.remote else self.tree.is_file(usual)):
            file = usual
        else:
            file = self.find(name, way) or usual
        return file if self.tree.remote else as_path(file)

    def find(self, name: str, way: Way) -> str | None:
        if not (parts := parts_of(name)[-way.parts :]):
            return None
        if not way.parts:
            return self._lookup(way.folder, True, way.cut).get(_loosely(parts[-1]))
        folder = way.folder
        for part in parts[:-1]:
            listing = self.tree.glimpse(folder)
            if part not in listing.folders and listing.whole:
                if not (alike := [each for each in listing.folders if _loosely(each) == _loosely(part)]):
                    return None
                part = alike[0]
            folder += f"{part}/"
        if not self.tree.remote and suffix_of(name) in self.suffixes and self.tree.is_file(folder + parts[-1]):
            return folder + parts[-1]
        if found := self._lookup(folder, False, way.cut).get(_loosely(parts[-1])):
            return found
        if self.tree.glimpse(folder).whole:
            return None
        return _by_name(self.tree.starting_with(folder + parts[-1]), self.suffixes, way.cut).get(_loosely(parts[-1]))

    def _lookup(self, folder: str, deep: bool, cut: bool) -> dict[str, str | None]:
        if (key := (folder, deep, cut)) not in self._known:
            names = self._below(folder) if deep else (folder + name for name in self.tree.glimpse(folder).files)
            self._known[key] = _by_name(names, self.suffixes, cut)
        return self._known[key]

    def _below(self, folder: str) -> list[str]:
        listed = islice(self.tree.walk(folder), MOST_LISTED if self.tree.remote else None)
        may_be_in = cache(self._may_be_in)
        return [name for name, hidden in listed if not hidden and may_be_in(parent_of(name))]

    def _may_be_in(self, folder: str) -> bool:
        is_its_own = self.has_its_folder and self.split in folder.split("/")
        return is_its_own or self.given is not None or role_of(split_in(folder)) in self._roles

    def of_another_split(self, folder: str) -> bool:
        return role_of(split_in(folder)) not in ("", role_of(self.split) or "train")


def _keys(file: str, cut: bool) -> set[str]:
    """What a table may call it: its own name, with and without its ending."""
    own = file.rpartition("/")[2]
    names = {SECONDS.sub("", own), SECONDS.sub(r"\1", own)} if cut else {own}
    return {_loosely(each) for name in names for each in (name, name.rpartition(".")[0])}


def _by_name(files: Iterable[str], suffixes: Collection[str], cut: bool) -> dict[str, str | None]:
    """Images by what they may be called. A name that fits several has None, or its first clip."""
    found: dict[str, str | None] = {}
    for file in (file for file in files if suffix_of(file) in suffixes):
        for key in _keys(file, cut):
            found[key] = min(found.get(key) or file, file) if cut else None if key in found else file
    return found
