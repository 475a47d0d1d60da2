"""WebDataset's tar files, in which the members that share a name up to its first dot are one sample."""

import json
import re
import tarfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from loaderkit.dataset.index import Index, Unclear, some_of
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import Tree, is_hidden, suffix_of
from loaderkit.layouts.parts import labels, packs
from loaderkit.layouts.parts.compressed import DAMAGE, decompressed
from loaderkit.layouts.parts.looking import Likely, Reading, files_near, parent_of
from loaderkit.media.image.images import IMAGE_SUFFIXES

ABOUT = {
    "title": "WebDataset shards",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": packs.OWN_KEYS,
    "required": ["path"],
    "packages": ["braceexpand"],
    "packed": True,
}

SUFFIXES = (".tar", ".tar.gz", ".tgz")
KEY_AND_PART = re.compile(r"((?:.*/|)[^.]+)\.([^/]*)")
PEEKED = 32  # samples
PEEK_BLOCK, SAMPLE_BLOCK, WHOLE_BLOCK = 1 << 17, 1 << 19, 1 << 23  # bytes that are read at a time
GZIP_START = b"\x1f\x8b"
MOST_PADDING = 1 << 22  # zeros after the last member; more are a file that was never filled


class Group(NamedTuple):
    key: str
    parts: dict[str, bytes]
    end: int


def recognise(tree: Tree) -> list[Reading]:
    if not (names := files_near(tree, SUFFIXES)):
        return []
    likely = Likely.FOR_WANT_OF_BETTER  # it may be the archive that the images beside it came in
    with suppress(UserError):
        head = _head(tree, names[0])
        if not any(map(_images_in, head)):
            return []
        if any(len(group.parts) > 1 for group in head) or re.search(r"\d{3}\.\D+$", names[0]):
            likely = Likely.PROBABLY
    return [Reading({"kind": "shards"}, f"the samples in {some_of(names, 1)}", likely)]


@contextmanager
def _archive(tree: Tree, name: str, block_bytes: int) -> Iterator[tuple[tarfile.TarFile, BinaryIO]]:
    """A shard as a stream of members, and its file. `tarfile` itself would not check gzip's checksum."""
    file: Any
    with tree.open(name, block_bytes) as file:
        stream = decompressed(file, ".gz") if file.peek(2).startswith(GZIP_START) else file
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            yield archive, file


def _require_its_end(archive: tarfile.TarFile) -> None:
    """`tarfile` stops without a word at any header that is missing or damaged. A whole file has only zeros left."""
    rest = archive.fileobj.read(MOST_PADDING + 1)
    if not rest or len(rest) > MOST_PADDING or rest.strip(b"\0"):
        raise tarfile.ReadError(f"it breaks off after {archive.offset:,} bytes")


def _groups(tree: Tree, name: str, block_bytes: int) -> Generator[Group, None, None]:
    key, parts, end = "", dict[str, bytes](), 0
    try:
        with _archive(tree, name, block_bytes) as (archive, file):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
                found = KEY_AND_PART.fullmatch(member.name)
                if not (member.isreg() and found) or any(map(is_hidden, member.name.removeprefix("./").split("/"))):
                    continue
                if parts and found[1] != key:
                    yield Group(key, parts, end)
                    parts = {}
                if (part := found[2].lower()) in parts:
                    raise UserError(f"{tree.location(name)} has {member.name} twice")
                key, parts[part] = found[1], archive.extractfile(member).read()  # type: ignore[union-attr]
                end = min(file.tell(), archive.offset)  # the file is read ahead
            _require_its_end(archive)
    except (tarfile.TarError, *DAMAGE) as error:
        raise UserError(f"{tree.location(name)} is cut off, or is no tar file ({error})") from None
    if parts:
        yield Group(key, parts, tree.size(name))


def _head(tree: Tree, name: str) -> list[Group]:
    with closing(_groups(tree, name, PEEK_BLOCK)) as groups:
        return list(islice(groups, PEEKED))


def _images_in(group: Group) -> list[str]:
    return [part for part in group.parts if suffix_of(f".{part}") in IMAGE_SUFFIXES]


def _columns(group: Group, where: str) -> dict[str, Any]:
    """Its members that are no images, and the keys of its JSON."""
    columns: dict[str, Any] = {part: data for part, data in group.parts.items() if part not in _images_in(group)}
    try:
        content = json.loads(columns.pop("json", b"{}"))
    except (ValueError, RecursionError):
        raise UserError(f"{where}: {group.key}.json is not JSON") from None
    return (content if isinstance(content, dict) else {"json": content}) | columns


def index(tree: Tree, source: Source) -> Index:
    found_packs = packs.find(tree, source, SUFFIXES)
    where, head = tree.location(first := found_packs.names[0]), _head(tree, first)
    image_part = _image_part(head, source, where)
    columns = list({name: None for group in head for name in _columns(group, where)})
    column = None if source.own.get("labels") == "none" else labels.label_column(columns, source, where)
    if column and 2 * sum(bool(_images_in(group)) and column in _columns(group, where) for group in head) < len(head):
        raise UserError(f"in {where} a sample's files are not next to each other; pack it with `tar --sort=name`")

    def rows_of(name: str) -> packs.Rows:
        at = tree.location(name)
        for group in _groups(tree, name, SAMPLE_BLOCK if source.samples else WHOLE_BLOCK):
            part = image_part or next(iter(_images_in(group)), "")
            value = group.parts.get(column, None) or _columns(group, at).get(column) if column else None
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            label = labels.as_label(value, f"{at}: {group.key}")
            yield packs.Row(group.key, part, group.parts.get(part), label, group.end)

    found = packs.index(tree, source, found_packs, rows_of, column, [])
    with_images = [group for group in head if _images_in(group)]
    found.count = max(round(found.packed_bytes * len(with_images) / head[-1].end), 1)
    found.notes.append(f"{len(found_packs.names):,} file(s)" + f", with the labels in `{column}`" * bool(column))
    if not column and columns and "labels" not in source.own:
        found.notes.append(
            f"{some_of(f'`{name}`' for name in columns)} is not read; `label_column` can name the labels"
        )
    if not column and len(folders := {parent_of(group.key) for group in head} - {"", "./"}) > 0:
        found.warnings.append(
            f"its images lie in folders ({some_of(sorted(folders))}); if those are classes, unpack it"
        )
    return found


def _image_part(head: list[Group], source: Source, where: str) -> str:
    """Empty if each sample has just one image, whose ending may vary."""
    parts = Counter(part for group in head for part in _images_in(group))
    if wanted := source.own.get("image_column"):
        return labels.named_column(list({part: None for group in head for part in group.parts}), wanted, where)
    if not parts:
        raise UserError(f"{where} has no images, such as 0001.jpg")
    if any(len(_images_in(group)) > 1 for group in head):
        raise Unclear(f"a sample of {where} has several images", [({"image_column": part}, "") for part in parts])
    return ""
