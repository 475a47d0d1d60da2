"""Recognising and listing audio and video files. Like images, they are in class folders or are named by a table.

A `view` is a tree from `looking_for`, in which the samples are the medium's files and not images.
"""

from collections import Counter

from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts import folder, table
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import IMAGES, MOST_STRAY_FILES, Wanted
from loaderkit.layouts.tabular.discovery import tables_in_several_folders

TABLE_KEYS = {"file", "images", "image_column", "label_column", "text_column"}  # each says that there is a table
FOLDER_KEYS = {"split_lists", "without"}  # each says that there is none
OUTNUMBER_IMAGES_BY = 10  # beside more than a few images, the medium's files must be this many times as numerous


def recognise(tree: Tree, wanted: Wanted, kind: str) -> list[Reading]:
    """Returns a reading as this `kind` if the tree has any of the wanted files."""
    suffixes = Counter(map(suffix_of, files_near(tree)))
    samples = sum(suffixes[suffix] for suffix in wanted.suffixes)
    images = sum(suffixes[suffix] for suffix in IMAGES.suffixes)
    if not samples:
        return []
    threshold = images * OUTNUMBER_IMAGES_BY if images > MOST_STRAY_FILES else images
    likely = Likely.UNLESS_IMAGES if samples > threshold else Likely.IF_NOTHING_ELSE
    return [Reading({"kind": kind}, f"its {wanted.noun}s", likely)]


def has_a_table(view: Tree, source: Source) -> bool:
    """Returns whether the files are to be read through a table, because it says more than their folders do."""
    folder_keys = source.own.keys() & FOLDER_KEYS
    if source.own.keys() & TABLE_KEYS:
        if folder_keys:
            raise UserError(f"`{min(folder_keys)}` is only for files that are read by their folders, with no table")
        return True
    if folder_keys or source.own.get("labels") == "folders":
        return False
    readings = table.recognise(view)
    if not readings:
        return False
    likely = readings[0].likely
    if likely < Likely.PROBABLY and any(reading.likely >= likely for reading in folder.recognise(view)):
        return False

    tables = tables_in_several_folders(view, source.own)
    if not tables:
        return True
    if "labels" in source.own:
        return False
    if source.split:
        return True
    raise Unclear(
        f"{view.root} has tables in several folders, such as {' and '.join(tables[:2])}; join them into one",
        [
            ({"file": tables[0]}, "that one alone"),
            ({"labels": "folders"}, "the folders as classes"),
            ({"labels": "none"}, "no labels"),
        ],
    )
