"""The layout `shards`: WebDataset's tar files.

A sample's members, and the keys of its JSON member, are treated as the columns of a table.

Each tar file is a *pack* of many samples, and `packed/` builds the index from the rows that this module reads.
"""

import json
import re
from contextlib import closing
from itertools import chain, islice
from typing import Any

from loaderkit.dataset.index import Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common import schemas
from loaderkit.layouts.common.columns import cell_label, label_column, named_column, unread_columns_note
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import parent_of
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.packed.indexing import index_of_packs
from loaderkit.layouts.packed.rows import Row, Rows
from loaderkit.layouts.packed.selection import account_of_packs, find_packs
from loaderkit.layouts.packed.tar_files import Group, read_groups
from loaderkit.media.image.formats import IMAGE_SUFFIXES

ABOUT = {
    "title": "WebDataset shards",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": schemas.PACK_KEYS,
    "required": ["path"],
    "packages": ["braceexpand"],
    "packed": True,
}
SUFFIXES = (".tar", ".tar.gz", ".tgz")

NUMBERED_SHARD = re.compile(r"\d{3}\.\D+$")
HEAD_SAMPLES = 32  # the first shard's columns are judged on so many samples
# The bytes that are read at a time for those samples, for a subset, and for the whole dataset.
HEAD_BLOCK = 1 << 17
SUBSET_BLOCK = 1 << 19
WHOLE_BLOCK = 1 << 23


def recognise(tree: Tree) -> list[Reading]:
    names = files_near(tree, SUFFIXES)
    if not names:
        return []
    text = f"the samples in {some_of(names, 1)}"
    try:
        head = _read_head(tree, names[0])
    except UserError:  # `index` then says why
        return [Reading({"kind": "shards"}, text, Likely.FOR_WANT_OF_BETTER)]
    if not any(map(_image_parts, head)):
        return []
    # A tar of nothing but images may be only the archive that the images beside it came in.
    is_a_shard = any(len(group.parts) > 1 for group in head) or NUMBERED_SHARD.search(names[0])
    return [Reading({"kind": "shards"}, text, Likely.PROBABLY if is_a_shard else Likely.FOR_WANT_OF_BETTER)]


def index(tree: Tree, source: Source) -> Index:
    packs = find_packs(tree, source, SUFFIXES)
    where = tree.location(packs.names[0])
    head = _read_head(tree, packs.names[0])
    with_images = [group for group in head if _image_parts(group)]
    image_part = _choose_image_part(head, source, where)
    columns = list(dict.fromkeys(chain.from_iterable(_columns(group, where) for group in head)))
    column = None if source.own.get("labels") == "none" else label_column(columns, source, where)
    if column and sum(column in _columns(group, where) for group in with_images) < len(head) / 2:
        raise UserError(f"in {where} a sample's files are not next to each other; pack it with `tar --sort=name`")

    def read_rows(name: str) -> Rows:
        location = tree.location(name)
        for group in read_groups(tree, name, SUBSET_BLOCK if source.samples else WHOLE_BLOCK):
            part = image_part or next(iter(_image_parts(group)), "")
            label = _label_of(group, column, location) if column else None
            yield Row(key=group.key, part=part, data=group.parts.get(part), label=label, end=group.end)

    result = index_of_packs(tree, source, packs, read_rows, column)
    result.account = account_of_packs(tree, source, packs, SUFFIXES)
    result.count = max(round(result.packed_bytes * len(with_images) / head[-1].end), 1)
    if column:
        result.notes.append(f"{len(packs.names):,} file(s), with the labels in `{column}`")
        return result

    result.notes.append(f"{len(packs.names):,} file(s)")
    if columns and "labels" not in source.own:
        result.notes.append(unread_columns_note(columns))
    folders = sorted({parent_of(group.key) for group in head} - {"", "./"})
    if folders:
        result.warnings.append(f"its images lie in folders ({some_of(folders)}); if those are classes, unpack it")
    return result


def _read_head(tree: Tree, name: str) -> list[Group]:
    with closing(read_groups(tree, name, HEAD_BLOCK)) as groups:
        return list(islice(groups, HEAD_SAMPLES))


def _image_parts(group: Group) -> list[str]:
    return [part for part in group.parts if suffix_of(f".{part}") in IMAGE_SUFFIXES]


def _choose_image_part(head: list[Group], source: Source, where: str) -> str | None:
    """Returns the member suffix, such as jpg, that the user named in `image_column`.

    Without that key it returns None, and each sample's only image is read, whatever its suffix.
    """
    wanted = source.own.get("image_column")
    if wanted:
        all_parts = dict.fromkeys(chain.from_iterable(group.parts for group in head))
        return named_column(list(all_parts), wanted, where)
    image_parts = dict.fromkeys(chain.from_iterable(map(_image_parts, head)))
    if not image_parts:
        raise UserError(f"{where} has no images, such as 0001.jpg")
    if any(len(_image_parts(group)) > 1 for group in head):
        raise Unclear(f"a sample of {where} has several images", [({"image_column": part}, "") for part in image_parts])
    return None


def _columns(group: Group, where: str) -> dict[str, Any]:
    """Returns the keys of a sample's JSON and its other members that aren't images, each with its value."""
    images = _image_parts(group)
    members = {part: data for part, data in group.parts.items() if part not in images}
    try:
        content = json.loads(members.pop("json", b"{}"))
    except (ValueError, RecursionError):
        raise UserError(f"{where}: {group.key}.json is not JSON") from None
    if not isinstance(content, dict):
        content = {"json": content}
    return content | members


def _label_of(group: Group, column: str, where: str) -> str | None:
    value = group.parts.get(column) or _columns(group, where).get(column)  # the JSON is parsed only if it is needed
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return cell_label(value, f"{where}: {group.key}") or None
