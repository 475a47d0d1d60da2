"""The layout `video`: videos in class folders, with a table of classes, or with no labels."""

from loaderkit.dataset.index import Index
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts import folder, table
from loaderkit.layouts.common import schemas
from loaderkit.layouts.common.recognition import Reading
from loaderkit.layouts.common.sample_files import Wanted, looking_for
from loaderkit.layouts.recordings import files
from loaderkit.layouts.tabular.discovery import is_table_of_samples
from loaderkit.media.video import videos

ABOUT = {
    "title": "videos",
    "keys": ["path", "split", "skip_unreadable"],
    "own": {**schemas.RECORDING_KEYS, **schemas.CLIP_KEYS},
    "required": ["path"],
    "defaults": {"encoding": ""},
}

VIDEOS = Wanted(noun="video", suffixes=videos.SUFFIXES, folders=("videos", "video", "clips", "mp4"))


def recognise(tree: Tree) -> list[Reading]:
    return files.recognise(tree, VIDEOS, kind="video")


def claims(tree: Tree, file: str) -> bool:
    return is_table_of_samples(looking_for(tree, VIDEOS), file)


def index(tree: Tree, source: Source) -> Index:
    view = looking_for(tree, VIDEOS)
    if files.has_a_table(view, source):
        return table.index(view, source)
    return folder.index(view, source)
