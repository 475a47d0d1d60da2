"""Videos in class folders, with a table of classes, or with no labels."""

from loaderbench.media import videos
from loaderbench.portable.dataset import Source
from loaderbench.portable.index import Index
from loaderbench.portable.trees import Tree
from loaderbench.sources import table
from loaderbench.sources.parts import recordings
from loaderbench.sources.parts.looking import Reading, Wanted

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
