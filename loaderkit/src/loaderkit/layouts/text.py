"""Documents: text files, or the rows of JSON Lines or Parquet files."""

import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from statistics import fmean

from loaderkit.dataset.index import Index, Unclear, some_of
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import LINES, PLAIN, Tree, suffix_of
from loaderkit.layouts import table
from loaderkit.layouts.parts import documents, other_forms, packs, splits
from loaderkit.layouts.parts.looking import (
    STRAY,
    TEXT,
    Likely,
    Reading,
    files_near,
    of_unread_endings,
    parent_of,
    stem_of,
)

TOKEN_KEYS = {"tokenizer": TEXT, "end_token": TEXT, "window": {"type": "integer", "minimum": 2, "maximum": 2**20}}
ABOUT = {
    "title": "text",
    "keys": ["path", "split", "skip_unreadable"],
    "own": {"file": TEXT, "text_column": TEXT, "documents": {"enum": ["files", "paragraphs", "lines"]}, **TOKEN_KEYS},
    "required": ["path"],
    "defaults": {"task": "language", "encoding": ""},
    "packages": ["pyarrow", "braceexpand"],
    "packed": True,
}

ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e)\.\w+|(dataset_infos?|state)\.json", re.IGNORECASE)
NO_DOCUMENT = re.compile(r"(urls?(_(pos|neg|unsup|train|test))?|vocab|merges|requirements)\.txt")  # as IMDB has them
FEW = 8  # text files; among more, one called test_plan.txt is no split
MORE = 4  # times as many text files as others
NOTE_BYTES = 1000
COUNTED_BYTES, COUNTED_TEXT = 4_000_000, 64_000_000  # read for a count: bytes of the files, and of their documents
FEWEST_COUNTED, MOST_COUNTED = 4, 32  # files
OTHER_DATA = documents.NAMED_FILES | {".tar"}


def _is_text(name: str) -> bool:
    return name.lower().endswith(documents.SUFFIXES) and not ABOUT_THE_DATA.fullmatch(name.rpartition("/")[2])


def recognise(tree: Tree) -> list[Reading]:
    """Labels and captions are text too, so it takes a folder that has little else."""
    near = files_near(tree)
    own, others = list(filter(_is_text, near)), sum(suffix_of(name) in OTHER_DATA for name in near)
    if not (names := _of_one_kind(tree, own)) or other_forms.among(tree, names[:1]):
        unread = "" if others else other_forms.among(tree, near)  # `index` then says how to save it
        return [Reading({"kind": "text"}, f"the text in {unread}", Likely.UNLESS_IMAGES)] * bool(unread)
    plain = documents.kind_of(names[0]) in PLAIN
    if (plain and len(names) < MORE * others) or not claims(tree, names[0]):
        return []
    likely = Likely.IF_NOTHING_ELSE if plain or others > STRAY else Likely.UNLESS_IMAGES
    return [Reading({"kind": "text"}, f"the text in {some_of(names, 1)}", likely)]


def claims(tree: Tree, file: str) -> bool:
    """Not if its rows have images, or name files."""
    if "*" in file or "{" in file:
        file = next(iter(packs.matching(tree, file)), "")
    if tree.is_file(file) and other_forms.among(tree, [file]):
        return not any(suffix_of(name) in OTHER_DATA for name in files_near(tree))
    if not (file.lower().endswith(documents.SUFFIXES) and tree.is_file(file)):
        return False
    if (kind := documents.kind_of(file)) in PLAIN or (kind == ".json" and not _has_lines(tree, file)):
        return kind in PLAIN
    if suffix_of(file) == ".jsonl":
        with suppress(UserError):
            return not table.opened(tree, file, {}, whole=False)
    return documents.has_text(documents.head_of(tree, file))


def _has_lines(tree: Tree, name: str) -> bool:
    """A file called .json may also be one large object, or only settings."""
    return suffix_of(name) != ".json" or b"\n{" in tree.head(name, 1 << 20)


def _of_one_kind(tree: Tree, names: list[str]) -> list[str]:
    """Beside Parquet or JSON Lines, a text file is a note, unless such files hold most of the text."""
    names = [name for name in names if not NO_DOCUMENT.fullmatch(name.rpartition("/")[2])]
    plain = [name for name in names if documents.kind_of(name) in PLAIN]
    names = [name for name in names if not (plain and stem_of(name).lower() == "metadata")]
    for kinds in ((".parquet",), (".jsonl", ".ndjson"), (".json",)):
        own = [name for name in names if documents.kind_of(name) in kinds]
        if own and (kinds != (".json",) or _has_lines(tree, max(own[:FEW], key=tree.size))):
            are_many = len(plain) > max(FEW, MORE * len(own)) and not any(map(splits.split_in, own))
            return plain if are_many and _likely_bytes(tree, plain) > _likely_bytes(tree, own) else own
    return plain


def _likely_bytes(tree: Tree, names: list[str]) -> float:
    return len(names) * fmean(map(tree.size, names[:FEW]))


def _beside_notes(tree: Tree, names: list[str]) -> list[str]:
    """A few lines of text may only describe a table that lies beside them, as the names of its classes do."""
    are_few = len(names) <= FEW and all(documents.kind_of(name) in PLAIN for name in names)
    if not are_few or sum(map(tree.size, names)) >= NOTE_BYTES:
        return []
    return [name for name in files_near(tree) if not (names and stem_of(name).lower() == "metadata")]


def _by_split(names: list[str]) -> dict[str, list[str]]:
    folders = {folder: splits.plain_ones_in(folder) for folder in set(map(parent_of, names))}

    def by_folder(name: str) -> str:
        return "".join(folders[parent_of(name)][:1])

    def by_name(name: str) -> str:
        words = re.split(r"[^a-zA-Z]+", name.rpartition("/")[2])
        named = (word for word in reversed(words) if word.lower() in splits.WORDS)
        return next(named, "") if may_be_named or splits.is_only_a_split(stem_of(name)) else ""

    plain = documents.kind_of(names[0]) in PLAIN
    may_be_named = len(names) <= FEW or not plain
    for split_of in (by_folder, by_name):
        found: dict[str, list[str]] = {}
        for name in names:
            found.setdefault(split_of(name), []).append(name)
        roles = {splits.role_of(name) for name in found if name}
        if "" not in found or ("train" in roles and (len(roles) > 1 or split_of is by_folder or not plain)):
            return splits.unwrapped(found)
    return {"": names}


def _require_splits(tree: Tree, by_split: dict[str, list[str]]) -> None:
    """A chapter or a book may be called training, too."""
    others, named = by_split.get("", []), [name for split, own in by_split.items() if split for name in own]
    if not (others and named):
        return
    are_titles = all(" " in stem_of(name) for name in named) and not splits.split_in(parent_of(named[0]))
    if len(others) > len(named) or are_titles:
        training = splits.with_role(by_split, "train") or ""
        endings = sorted({name[name.rindex(".") :] for name in named + others})
        everything = "**/*" + (endings[0] if len(endings) == 1 else f"{{{','.join(endings)}}}")
        raise Unclear(
            f"{by_split[training][0]} in {tree.root} may be of a split, but {some_of(others, 2)} of none",
            [({"split": training}, "that split alone"), ({"file": everything}, "all of them")],
        )


def _likely_count(tree: Tree, names: list[str], rows_of: Callable[[str], packs.Rows], total_bytes: int) -> int:
    """The documents in all these files, judged from the start of some. A small corpus is counted whole."""
    shares = 1 if total_bytes <= COUNTED_BYTES else min(len(names), FEWEST_COUNTED)
    count = read_bytes = text_bytes = 0
    for name in random.Random(0).sample(names, min(len(names), MOST_COUNTED)):
        own_count, own_bytes, own_text = _count_start(rows_of(name), tree.size(name), shares)
        count += own_count
        read_bytes += own_bytes
        text_bytes += own_text
        if read_bytes > COUNTED_BYTES or text_bytes > COUNTED_TEXT:
            break
    return round(count * total_bytes / max(read_bytes, 1))


def _count_start(rows: packs.Rows, size: int, shares: int) -> tuple[int, int, int]:
    """The documents at a file's start, the bytes that they take in the file, and the bytes of their text.

    A file is read in blocks, so its position matches the count only at the moment when the next block is needed.
    """
    count = position = text_bytes = 0
    with closing(rows):
        for row in rows:
            is_enough = position > COUNTED_BYTES / shares or text_bytes > COUNTED_TEXT / shares
            if is_enough and (row.end > position or text_bytes > MORE * COUNTED_TEXT):
                return count, position, text_bytes
            count += row.data is not None
            position = row.end
            text_bytes += len(row.data or b"")
    return count, size, text_bytes


def index(tree: Tree, source: Source) -> Index:
    pattern = source.own.get("file", "")
    everything = packs.candidates(tree, pattern)
    there = [name for name in everything if pattern or _is_text(name)]
    names = there if pattern else _of_one_kind(tree, there)
    if not (pattern and "documents" in source.own):
        other_forms.refuse(tree, names[:1] + ([] if pattern else _beside_notes(tree, names)))
    if not names:
        raise UserError(f"{tree.location(pattern)} has no text files, JSON Lines or Parquet files")
    by_split = {"": names} if pattern and not source.split else _by_split(names)
    if not source.split:
        _require_splits(tree, by_split)
    own = by_split[split := splits.choose(by_split, source.split, tree.root)]
    plain, cut = documents.kind_of(own[0]) not in (".parquet", *LINES), source.own.get("documents", "files")
    folders = list(dict.fromkeys(map(parent_of, own)))
    if not (plain or pattern) and len({re.sub(r"\d+", "", folder) for folder in folders}) > 1:  # they may overlap
        of_all = {"file": f"**/*{suffix_of(own[0])}"} | ({"split": split} if split else {})
        raise packs.several_folders(tree, folders, of_all)
    first = max(own[:FEW], key=tree.size)
    column = "text" if plain else documents.text_column(tree, first, source.own.get("text_column", ""))
    rows_of = partial(documents.rows_of, tree, cut=cut, column=column)
    found = packs.index(tree, source, packs.Packs(own, split, [*filter(None, by_split)]), rows_of, None, [])
    found.count = len(own) if plain and cut == "files" else _likely_count(tree, own, rows_of, found.packed_bytes)
    each = "each one document" if cut == "files" else f"whose {cut} are the documents"
    found.notes.append(f"{len(own):,} file(s), {each if plain else f'with the text in `{column}`'}")
    if unread := sorted(set(there) - set(names)) + by_split.get("", []) * bool(split):
        found.warnings.append(f"{some_of(unread)} is not read; `file` can name what is")
    if not plain and (empty := [name for name, size, stamp in tree.stamps(own) if stamp and not size]):
        found.warnings.append(f"{some_of(empty)} has no bytes at all; a download may have failed")
    others = (name for name in everything if not (pattern or name.lower().endswith(documents.SUFFIXES)))
    found.warnings += of_unread_endings(Counter(map(suffix_of, others)), len(names))
    if not (plain or split) and any(splits.role_of(str(row.get("split"))) for row in documents.head_of(tree, first)):
        found.warnings.append("the column `split` is not read, so all rows are taken; save each split as its own file")
    if plain and cut == "files" and len(own) < FEW:
        found.warnings.append("so few documents can't be shuffled or shared out; `documents: paragraphs` cuts them up")
    return found
