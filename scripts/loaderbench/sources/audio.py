"""Recordings in class folders, with a table of classes or transcripts, or with no labels."""

from loaderbench.media import sounds
from loaderbench.portable.dataset import Source
from loaderbench.portable.index import Index
from loaderbench.portable.trees import Tree
from loaderbench.sources import table
from loaderbench.sources.parts import recordings, transcripts
from loaderbench.sources.parts.looking import TEXT, Reading, Wanted, files_near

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
