"""Which kind of dataset a path is, and the entry that a study would have for it."""

from dataclasses import replace

from loaderbench.errors import UserError
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import existing, kinds_of_files, reader_of, readings_of
from loaderbench.study.paths import expanded
from loaderkit.dataset.index import Unclear
from loaderkit.dataset.manifest import Source
from loaderkit.files.trees import Tree, open_tree
from loaderkit.layouts.parts.looking import Likely

NOTHING = "class folders, a table of labels, COCO, YOLO, tar shards, Parquet files, text, audio or video"


def entry_for(path: str, given: Json) -> tuple[Json, Tree, list[str]]:
    """With the tree that it is read from, and the other readings that were passed over. `given` are the user's keys."""
    if "://" not in path:
        path = str(expanded(path).resolve() if expanded(path).is_dir() else expanded(path).absolute())
    source = existing(replace(Source("", "", 0, [], []), path=path, own=given))
    tree, file = open_tree(source.path), source.own.get("file", "")
    kinds = [kind for kind in kinds_of_files() if given.get("kind", kind) == kind]
    kinds = [kind for kind in kinds if all(_takes(kind, key, value) for key, value in given.items())]
    if not kinds:
        flags = " and ".join(f"--{key.replace('_', '-')}" for key in given if key not in ("split", "levels"))
        raise UserError(f"no kind of dataset is read with {flags} as they are given")
    if file and "kind" not in given:
        named = [kind for kind in kinds if hasattr(reader := reader_of(kind), "claims") and reader.claims(tree, file)]
        named.sort(key=lambda kind: kind == "text")  # which claims any .txt, even a list of videos
        named = named[:1] or [kind for kind in kinds if file.lower().endswith(getattr(reader_of(kind), "SUFFIXES", ()))]
        if len(named) != 1:
            choices = [({"kind": kind}, "") for kind in kinds if "file" in reader_of(kind).ABOUT["own"]]
            raise Unclear(f"the name {file} doesn't say what it holds", choices)
        kinds = named
    entry = {"kind": kinds[0], "path": path} | given
    if len(kinds) == 1:
        return entry, tree, []
    readings = [each for each in readings_of(tree) if each.keys["kind"] in kinds]
    if not readings:
        raise Unclear(f"nothing in {path} looks like {NOTHING}", [])
    best, *others = readings
    if tied := [each for each in others if each.likely == best.likely]:
        raise Unclear(f"{path} can be read in more than one way", [(each.keys, each.text) for each in (best, *tied)])
    others = [each for each in others if each.likely != Likely.FOR_WANT_OF_BETTER]
    return entry | best.keys, tree, [f"--kind {each.keys['kind']} would read {each.text}" for each in others]


def _takes(kind: str, key: str, value: object) -> bool:
    own = reader_of(kind).ABOUT["own"]
    return key in ("kind", "split", "levels") or (key in own and value in own[key].get("enum", [value]))
