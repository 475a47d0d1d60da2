"""Telling which kind of dataset a path is, and writing the entry that a study would have for it.

A *kind* is a layout, such as class folders or COCO. A *reading* is one way in which a path could be read: a kind, with
the keys that it needs.
"""

from typing import NamedTuple

from loaderbench.errors import UserError
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import existing, kinds_of_files, reader_of, readings_of
from loaderbench.study.paths import expanded
from loaderkit.dataset.index import Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree, open_tree
from loaderkit.layouts.accounting.leftovers import coverage_notes, find_leftovers
from loaderkit.layouts.common.recognition import Likely

KNOWN_LAYOUTS = "class folders, a table of labels, COCO, YOLO, tar shards, Parquet files, text, audio or video"
KEYS_OF_EVERY_KIND = ("kind", "split", "levels")


class Recognised(NamedTuple):
    entry: Json  # for a study's `datasets`
    tree: Tree  # that it is read from
    other_readings: list[str]  # less likely ones, each with the flag that chooses it


def recognise(path: str, given: Json) -> Recognised:
    """Finds how to read the path. `given` are the keys that the user set. Raises `Unclear` rather than guess."""
    path = _absolute(path)
    source = existing(Source(kind="", task="", size=0, mean=[], std=[], path=path, own=given))
    tree = open_tree(source.path)
    kinds = _kinds_that_take(given)
    file = source.own.get("file")
    if file and "kind" not in given:
        kinds = [_kind_of_file(file, tree, kinds)]
    entry = {"kind": kinds[0], "path": path} | given
    if len(kinds) == 1:
        return Recognised(entry, tree, other_readings=[])

    readings = [reading for reading in readings_of(tree) if reading.keys["kind"] in kinds]
    if not readings:
        raise Unclear(f"nothing in {path} looks like {KNOWN_LAYOUTS}", [])
    best, *others = readings
    as_likely = [reading for reading in readings if reading.likely == best.likely]
    if len(as_likely) > 1:
        choices = [(reading.keys, reading.text) for reading in as_likely]
        raise Unclear(f"{path} can be read in more than one way", choices)
    other_readings = [
        f"--kind {reading.keys['kind']} would read {reading.text}"
        for reading in others
        if reading.likely != Likely.FOR_WANT_OF_BETTER
    ]
    return Recognised(entry | best.keys, tree, other_readings)


def require_no_leftovers(tree: Tree, source: Source, index: Index) -> None:
    """Raises `Unclear` unless the reading accounts for all that is there, or the user accepts what it leaves over."""
    leftovers = find_leftovers(tree, source, index)
    index.notes += coverage_notes(tree, index)
    if not leftovers:
        return
    if "leftovers" in source.own:
        index.notes += [leftover.text for leftover in leftovers]
        return
    choices = []
    for leftover in leftovers:
        choices += [choice for choice in leftover.choices if choice not in choices]
    choices.append(({"leftovers": "ignore"}, "reads it so anyway"))
    title = reader_of(source.kind).ABOUT["title"]
    reasons = "; and ".join(leftover.text for leftover in leftovers)
    raise Unclear(f"read as {title}, {tree.root} has something left over: {reasons}", choices)


def flag_of(key: str) -> str:
    """Returns the command-line flag that sets a dataset's key."""
    return f"--{key.replace('_', '-')}"


def _absolute(path: str) -> str:
    """Returns the path as an absolute one, and a URL as it is.

    A link to a folder is followed. A link to a file is not, as the paths in that file are relative to the link.
    """
    if "://" in path:
        return path
    local = expanded(path)
    return str(local.resolve() if local.is_dir() else local.absolute())


def _kinds_that_take(given: Json) -> list[str]:
    """Returns the kinds of dataset that accept all the keys and values which the user gave."""
    kinds = [kind for kind in kinds_of_files() if given.get("kind", kind) == kind]
    kinds = [kind for kind in kinds if all(_takes(kind, key, value) for key, value in given.items())]
    if not kinds:
        flags = " and ".join(flag_of(key) for key in given if key not in ("split", "levels"))
        raise UserError(f"no kind of dataset is read with {flags} as they are given")
    return kinds


def _takes(kind: str, key: str, value: object) -> bool:
    if key in KEYS_OF_EVERY_KIND:
        return True
    key_schemas = reader_of(kind).ABOUT["own"]
    return key in key_schemas and value in key_schemas[key].get("enum", [value])


def _kind_of_file(file: str, tree: Tree, kinds: list[str]) -> str:
    """Returns the kind whose reader claims the file, or else the only one that reads files with its suffix."""
    claiming = [kind for kind in kinds if hasattr(reader_of(kind), "claims") and reader_of(kind).claims(tree, file)]
    if claiming:
        # The kind `text` comes last, as it claims any .txt, even a list of videos.
        return min(claiming, key=lambda kind: kind == "text")
    by_suffix = [kind for kind in kinds if file.lower().endswith(getattr(reader_of(kind), "SUFFIXES", ()))]
    if len(by_suffix) == 1:
        return by_suffix[0]
    choices = [({"kind": kind}, "") for kind in kinds if "file" in reader_of(kind).ABOUT["own"]]
    raise Unclear(f"the name {file} doesn't say what it holds", choices)
