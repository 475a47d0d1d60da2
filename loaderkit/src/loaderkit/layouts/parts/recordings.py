"""Audio and video lie as images do: in class folders, or as a table names them."""

import copy
import re
from collections import Counter
from contextlib import suppress

from loaderkit.dataset.index import Index, Unclear, some_of
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts import folder, table
from loaderkit.layouts.parts import no_label
from loaderkit.layouts.parts.looking import STRAY, TEXT, Likely, Reading, Wanted, files_near
from loaderkit.media.image.images import IMAGE_SUFFIXES

KEYS = {"file": TEXT, "images": TEXT, "image_column": TEXT, "label_column": TEXT, **no_label.KEYS}
KEYS |= {"labels": folder.ABOUT["own"]["labels"]}  # type: ignore[index]
MORE = 10  # times as many as there are images, if those are more than a few covers


def looking_for(tree: Tree, wanted: Wanted) -> Tree:
    (view := copy.copy(tree)).wanted = wanted
    return view


def recognise(tree: Tree, wanted: Wanted, kind: str) -> list[Reading]:
    near = Counter(map(suffix_of, files_near(tree)))
    own, images = (sum(near[suffix] for suffix in suffixes) for suffixes in (wanted.suffixes, IMAGE_SUFFIXES))
    likely = Likely.UNLESS_IMAGES if own > images * (MORE if images > STRAY else 1) else Likely.IF_NOTHING_ELSE
    return [Reading({"kind": kind}, f"its {wanted.noun}s", likely)] * bool(own)


def claims(tree: Tree, wanted: Wanted, file: str) -> bool:
    with suppress(UserError):
        return bool(table.opened(looking_for(tree, wanted), file, {}, whole=False))
    return False


def has_a_table(view: Tree, source: Source) -> bool:
    """That says more than its folders do."""
    if source.own.keys() & {"file", "images", "image_column", "label_column", "text_column"}:
        return True
    if source.own.get("labels") == "folders" or not (tables := table.recognise(view)):
        return False
    likely = tables[0].likely
    if likely < Likely.PROBABLY and any(likely <= each.likely for each in folder.recognise(view)):
        return False
    several = table.one_in_each_folder(view, source.own)
    if several and "labels" not in source.own and not source.split:
        untabled = [({"labels": "folders"}, "the folders as classes"), ({"labels": "none"}, "no labels")]
        raise Unclear(
            f"{view.root} has tables in several folders, such as {' and '.join(several[:2])}; join them into one",
            [({"file": several[0]}, "that one alone"), *untabled],
        )
    return not (several and "labels" in source.own)


def from_folders(view: Tree, source: Source) -> Index:
    found = folder.index(view, source)
    lists = [name for name in files_near(view, (".txt",)) if not re.search("readme|licen[cs]e", name, re.IGNORECASE)]
    if lists and "labels" not in source.own:
        unread = f"no splits, labels or transcripts are taken from {some_of(lists, 3)}"
        found.warnings.append(f"{unread}; `file` can name a table that has them")
    return found
