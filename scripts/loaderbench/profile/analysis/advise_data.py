"""Naming a script's data for `advise`, and checking that `advise` would read that name as the same data."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from braceexpand import braceexpand

from loaderbench.errors import UserError
from loaderbench.inspect.recognising import flag_of, recognise
from loaderbench.profile.agent.advice.packed_files import ELSEWHERE
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.study.datasets import reader_of, resolve_source
from loaderkit.dataset.index import UNLABELLED
from loaderkit.layouts.common.paths import basename_of
from loaderkit.layouts.packed.selection import candidate_files

MOST_LISTED_SHARDS = 12  # in a pattern that spells out each
# The keys that are tried for a folder, in this order.
WAYS_TO_READ: tuple[dict[str, str], ...] = ({}, {"kind": "folder"})
KINDS_OF_LOOSE_IMAGES = ("folder", "table")


class NotNamed(Exception):
    """A part of the script's work can't be given to `advise`. The message says why, and what the user can do."""


@dataclass
class Named:
    """The arguments of `advise` that name a part of the script's work."""

    words: list[str]
    differences: list[str] = field(default_factory=list)  # how the race will differ from the script


@dataclass
class Listing:
    """What `advise` would read at a path."""

    words: list[str]
    count: int
    has_labels: bool


def name_loose_files(folder: str, root: str, example_files: list[str], length: int | None) -> Named:
    """Names the images that a Dataset of this length opened, which all lie in `folder`.

    The Dataset's `root`, if it has one, comes second, as it may hold other splits too.
    """
    listing = _listing_with(folder, example_files)
    if not listing and root:
        listing = _listing_with(root, example_files)
    if not listing:
        raise NotNamed(
            f"it would not read {relative_place(folder)} as the same images. "
            "`loaderbench inspect` shows how a path is read"
        )
    if not listing.has_labels:
        listing = _labelled_listing_above(folder, listing, example_files, length) or listing
    named = Named(listing.words)
    if length and listing.count != length:
        named.differences.append(f"it samples the {listing.count:,} images at its path, and the Dataset has {length:,}")
    if not listing.has_labels:
        named.differences.append(
            "it finds no labels at its path, so name your table of labels to train with its export"
        )
    return named


def _labelled_listing_above(
    folder: str, listing: Listing, example_files: list[str], length: int | None
) -> Listing | None:
    """Returns the reading of the parent folder, if that has the same data with labels.

    The parent may hold a table of labels. Or the folder may be only the first class, if the loader doesn't shuffle.
    """
    is_complete = listing.count >= (length or 0)
    kinds = ("table",) if is_complete else KINDS_OF_LOOSE_IMAGES
    above = _listing_with(str(Path(folder).parent), example_files, kinds)
    if above and above.has_labels and above.count in (length, listing.count):
        return above
    return None


def _listing_with(
    folder: str, example_files: list[str], kinds: tuple[str, ...] = KINDS_OF_LOOSE_IMAGES
) -> Listing | None:
    """Returns the reading of the folder that has all the example files, or None if none of these kinds has."""
    if folder in ("/", str(Path.home())):  # they are no dataset, and listing them could take very long
        return None
    wanted = {os.path.realpath(file) for file in example_files}
    wanted_names = {Path(file).name for file in example_files}
    for keys in WAYS_TO_READ:
        with suppress(UserError, OSError):
            entry, tree, _ = recognise(folder, keys)
            if entry["kind"] not in kinds:
                continue
            index = reader_of(entry["kind"]).index(tree, resolve_source(entry).source)
            namesakes = [sample.name for sample in index.images() if basename_of(sample.name) in wanted_names]
            if wanted <= {os.path.realpath(tree.location(name)) for name in namesakes}:
                words = [as_argument(folder)]
                for key, value in keys.items():
                    words += [flag_of(key), value]
                return Listing(words, index.count, has_labels=index.classes != [UNLABELLED])
            if entry["kind"] == "folder":
                break
    return None


def name_packed_files(files: list[str]) -> Named:
    """Names exactly these tar shards or Parquet files, by a pattern."""
    if ELSEWHERE in files:
        raise NotNamed(
            "its files come from a URL or a pipe. Give `advise` a copy of a few of them, or their s3:// path"
        )
    files = sorted(set(files))
    for pattern in _patterns_for(files):
        if pattern.startswith("s3://"):  # the bucket is not asked, so only braces can be checked
            if files in ([pattern], sorted(braceexpand(pattern))):
                return Named([pattern])
        elif _stands_for(pattern, files):
            return Named([as_argument(pattern)])
    raise NotNamed(f"no pattern stands for just its files, such as {files[0]}. Give `advise` their folder")


def _patterns_for(files: list[str]) -> list[str]:
    """Returns patterns that may stand for the sorted files, the most readable first."""
    if len(files) == 1:
        return files
    start = _common_start(files).rstrip("0123456789")
    rests = [file[len(start) :] for file in files]
    end = _common_start([rest[::-1] for rest in rests])[::-1].lstrip("0123456789")
    middles = [rest.removesuffix(end) for rest in rests]
    patterns = []
    if all(re.fullmatch("[0-9]{1,9}", middle) for middle in middles):
        first = min(middles, key=int)
        last = max(middles, key=int)
        if int(last) - int(first) + 1 == len(files):
            patterns.append(f"{start}{{{first}..{last}}}{end}")
    patterns.append(f"{start}*{end}")
    if len(files) <= MOST_LISTED_SHARDS:
        patterns.append(f"{start}{{{','.join(middles)}}}{end}")
    return patterns


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 - characters are meant, not folders


def _stands_for(pattern: str, files: list[str]) -> bool:
    """Returns whether `advise` reads the pattern as these files. If the script has this very pattern, any will do."""
    try:
        entry, tree, _ = recognise(pattern, {})
        names = candidate_files(tree, resolve_source(entry).source.own.get("file", ""))
    except (UserError, OSError):
        return False
    if files == [pattern]:
        return bool(names)
    return {os.path.realpath(tree.location(name)) for name in names} == set(map(os.path.realpath, files))


def as_argument(path: str | Path) -> str:
    """Returns a path as it is typed in the working folder, so that it is taken for no flag and no home folder."""
    relative = relative_place(str(path))
    return f"./{relative}" if relative.startswith(("-", "~")) else relative
