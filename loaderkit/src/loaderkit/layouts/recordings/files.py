"""Recognising and listing audio and video files. Like images, they are in class folders or are named by a table.

A `view` is a tree from `looking_for`, in which the samples are the medium's files and not images.
"""

import re
from collections import Counter

from loaderkit.dataset.index import Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import some_of
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts import folder, table
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import IMAGES, MOST_STRAY_FILES, Wanted
from loaderkit.layouts.tabular.discovery import tables_in_several_folders

TABLE_KEYS = {"file", "images", "image_column", "label_column", "text_column"}  # each says that there is a table
OUTNUMBER_IMAGES_BY = 10  # beside more than a few images, the medium's files must be this many times as numerous
README_OR_LICENCE = re.compile("readme|licen[cs]e", re.IGNORECASE)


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
    if source.own.keys() & TABLE_KEYS:
        return True
    if source.own.get("labels") == "folders":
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


def index_of_folders(view: Tree, source: Source) -> Index:
    """Returns the index of class folders, with a warning if text files beside them are ignored."""
    index = folder.index(view, source)
    lists = [name for name in files_near(view, (".txt",)) if not README_OR_LICENCE.search(name)]
    if lists and "labels" not in source.own:
        index.warnings.append(
            f"no splits, labels or transcripts are taken from {some_of(lists, 3)}; "
            "`file` can name a table that has them"
        )
    return index
