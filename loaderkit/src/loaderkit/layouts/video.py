"""Videos in class folders, with a table of classes, or with no labels."""

from loaderkit.dataset.index import Index
from loaderkit.dataset.manifest import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts import table
from loaderkit.layouts.parts import recordings
from loaderkit.layouts.parts.looking import Reading, Wanted
from loaderkit.media.video import videos

CLIP_KEYS = {name: {"type": "integer", "minimum": 1, "maximum": 256} for name in ("frames", "stride")}
ABOUT = {
    "title": "videos",
    "keys": ["path", "split", "skip_unreadable"],
    "own": recordings.KEYS | CLIP_KEYS,
    "required": ["path"],
    "defaults": {"encoding": ""},
}

WANTED = Wanted("video", videos.SUFFIXES, ("videos", "video", "clips", "mp4"))


def recognise(tree: Tree) -> list[Reading]:
    return recordings.recognise(tree, WANTED, "video")


def claims(tree: Tree, file: str) -> bool:
    return recordings.claims(tree, WANTED, file)


def index(tree: Tree, source: Source) -> Index:
    view = recordings.looking_for(tree, WANTED)
    return table.index(view, source) if recordings.has_a_table(view, source) else recordings.from_folders(view, source)
