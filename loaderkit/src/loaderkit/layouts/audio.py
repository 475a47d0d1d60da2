"""The layout `audio`: recordings in class folders, with a table of classes or transcripts, or with no labels."""

from loaderkit.dataset.index import Index
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts import folder
from loaderkit.layouts.common import schemas
from loaderkit.layouts.common.recognition import Reading
from loaderkit.layouts.common.sample_files import Wanted, looking_for
from loaderkit.layouts.recordings import files, librispeech, transcripts
from loaderkit.layouts.tabular.classes import index_of_labels
from loaderkit.layouts.tabular.discovery import choose_table, is_table_of_samples
from loaderkit.media.audio import sounds

ABOUT = {
    "title": "recordings",
    "keys": ["path", "split", "skip_unreadable"],
    "own": {**schemas.RECORDING_KEYS, "text_column": schemas.TEXT},
    "required": ["path"],
    "defaults": {"encoding": ""},
}

RECORDINGS = Wanted(
    noun="recording",
    suffixes=sounds.SUFFIXES,
    folders=("wavs", "wav", "audio", "audios", "clips", "recordings", "flac", "mp3"),
)


def recognise(tree: Tree) -> list[Reading]:
    return files.recognise(tree, RECORDINGS, kind="audio")


def claims(tree: Tree, file: str) -> bool:
    return is_table_of_samples(looking_for(tree, RECORDINGS), file)


def index(tree: Tree, source: Source) -> Index:
    view = looking_for(tree, RECORDINGS)
    if source.own.keys().isdisjoint({"file", "labels", *files.FOLDER_KEYS}) and librispeech.has_chapters(view):
        return librispeech.index_of_chapters(view, source)
    if not files.has_a_table(view, source):
        return folder.index(view, source)
    tables, table = choose_table(view, source)
    transcript_columns = transcripts.transcript_columns(table, source)
    if transcript_columns:
        return transcripts.index_of_transcripts(source, tables, table, transcript_columns)
    return index_of_labels(source, tables, table)
