"""Recordings in class folders, with a table of classes or transcripts, or with no labels."""

from loaderkit.dataset.index import Index
from loaderkit.dataset.manifest import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts import table
from loaderkit.layouts.parts import recordings, transcripts
from loaderkit.layouts.parts.looking import TEXT, Reading, Wanted, files_near
from loaderkit.media.audio import sounds

ABOUT = {
    "title": "recordings",
    "keys": ["path", "split", "skip_unreadable"],
    "own": recordings.KEYS | {"text_column": TEXT},
    "required": ["path"],
    "defaults": {"encoding": ""},
}

WANTED = Wanted("recording", sounds.SUFFIXES, ("wavs", "wav", "audio", "audios", "clips", "recordings", "flac", "mp3"))


def recognise(tree: Tree) -> list[Reading]:
    return recordings.recognise(tree, WANTED, "audio")


def claims(tree: Tree, file: str) -> bool:
    return recordings.claims(tree, WANTED, file)


def index(tree: Tree, source: Source) -> Index:
    view = recordings.looking_for(tree, WANTED)
    if not source.own.keys() & {"file", "labels"} and any(map(transcripts.CHAPTER.fullmatch, files_near(view))):
        return transcripts.from_chapters(view, source)
    if not recordings.has_a_table(view, source):
        return recordings.from_folders(view, source)
    chosen = table.choose(view, source)
    return transcripts.from_table(view, source, *chosen) or table.of_classes(view, source, *chosen)
