"""The layout `text`: documents that are text files, or the rows of JSON Lines or Parquet files."""

import re
from collections import Counter
from functools import partial

from loaderkit.dataset.index import Account, Index
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of
from loaderkit.files.trees import LINES, Tree, suffix_of
from loaderkit.layouts.common import schemas, splits
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.recognition import Likely, Reading
from loaderkit.layouts.common.sample_files import MOST_STRAY_FILES, unread_format_warnings
from loaderkit.layouts.documents import selection
from loaderkit.layouts.documents.counting import estimate_count
from loaderkit.layouts.documents.reading import format_of, is_plain_text, read_documents
from loaderkit.layouts.documents.text_column import MEDIA_SUFFIXES, choose_text_column, has_documents, read_head
from loaderkit.layouts.documents.unsupported import find_unsupported_text, refuse_unsupported_text
from loaderkit.layouts.packed.indexing import index_of_packs
from loaderkit.layouts.packed.selection import (
    Packs,
    candidate_files,
    folders_of,
    matching_files,
    several_folders_question,
)
from loaderkit.layouts.tabular.discovery import is_table_of_samples

ABOUT = {
    "title": "text",
    "keys": ["path", "split", "skip_unreadable"],
    "own": {
        "file": schemas.TEXT,
        "text_column": schemas.TEXT,
        "documents": {"enum": ["files", "paragraphs", "lines"]},
        "leftovers": schemas.LEFTOVERS,
        **schemas.TOKEN_KEYS,
    },
    "required": ["path"],
    "defaults": {"task": "language", "encoding": ""},
    "packages": ["pyarrow", "braceexpand"],
    "packed": True,
}

NO_SPLIT = ""  # the key of files that are in no split
OTHER_DATA_SUFFIXES = MEDIA_SUFFIXES | {".tar"}


def recognise(tree: Tree) -> list[Reading]:
    """Returns a reading only for a folder that has little other data, as labels and captions are text too."""
    nearby = files_near(tree)
    other_data = _count_other_data(nearby)
    names = selection.of_main_format(tree, [name for name in nearby if selection.may_hold_documents(name)])
    if not names or find_unsupported_text(tree, names[:1]):
        return [] if other_data else _unsupported_reading(tree, nearby)

    are_plain = is_plain_text(names[0])
    may_be_labels_of_other_data = are_plain and len(names) < selection.OUTNUMBER_BY * other_data
    if may_be_labels_of_other_data or not claims(tree, names[0]):
        return []
    is_weak_evidence = are_plain or other_data > MOST_STRAY_FILES
    likely = Likely.IF_NOTHING_ELSE if is_weak_evidence else Likely.UNLESS_IMAGES
    return [Reading({"kind": "text"}, f"the text in {some_of(names, 1)}", likely)]


def _unsupported_reading(tree: Tree, names: list[str]) -> list[Reading]:
    """Returns a reading for text in a format that can't be read, such as CSV, so that `index` gets to explain that."""
    unsupported = find_unsupported_text(tree, names)
    if not unsupported:
        return []
    return [Reading({"kind": "text"}, f"the text in {unsupported}", Likely.UNLESS_IMAGES)]


def claims(tree: Tree, file: str) -> bool:
    """Returns whether a file, or the first that matches a pattern, has documents. Rows with images or files don't."""
    if "*" in file or "{" in file:
        file = next(iter(matching_files(tree, file)), "")
    if not tree.is_file(file):
        return False
    if find_unsupported_text(tree, [file]):
        return not _count_other_data(files_near(tree))
    if not file.lower().endswith(selection.TEXT_SUFFIXES):
        return False
    if is_plain_text(file):
        return True
    if selection.is_one_json_value(tree, file):
        return False
    if suffix_of(file) == ".jsonl" and is_table_of_samples(tree, file):
        return False
    return has_documents(read_head(tree, file))


def _count_other_data(names: list[str]) -> int:
    return sum(suffix_of(name) in OTHER_DATA_SUFFIXES for name in names)


def index(tree: Tree, source: Source) -> Index:
    pattern = source.own.get("file", "")
    all_files = candidate_files(tree, pattern)
    text_files = all_files if pattern else [name for name in all_files if selection.may_hold_documents(name)]
    corpus = _corpus_among(tree, source, text_files)

    by_split = {NO_SPLIT: corpus} if pattern and not source.split else selection.group_by_split(corpus)
    if not source.split:
        selection.require_real_splits(tree, by_split)
    split = splits.choose(by_split, source.split, tree.root)
    packs = Packs(by_split[split], split, splits.named_splits(by_split))

    warnings = []
    unread = sorted(set(text_files) - set(corpus))
    if split:
        unread += by_split.get(NO_SPLIT, [])
    if unread:
        warnings.append(f"{some_of(unread)} is not read; `file` can name what is")
    has_rows = format_of(packs.names[0]) in (".parquet", *LINES)
    if has_rows:
        warnings += _empty_file_warnings(tree, packs.names)
    if not pattern:
        other_files = [name for name in all_files if not name.lower().endswith(selection.TEXT_SUFFIXES)]
        warnings += unread_format_warnings(Counter(map(suffix_of, other_files)), len(corpus))

    index_of_format = _index_of_rows if has_rows else _index_of_plain_text
    result = index_of_format(tree, source, packs, warnings)
    if pattern:  # the user has named the files, and their folder may hold anything
        return result
    of_a_split = set(corpus) - set(unread)
    not_documents = set(all_files) - set(text_files) | set(filter(selection.is_a_word_list, text_files))
    result.account = Account(
        reads=set(packs.names).__contains__,
        suffixes=set(map(suffix_of, unread + corpus)),
        lists=of_a_split,
        other_lists=of_a_split | not_documents,
    )
    return result


def _corpus_among(tree: Tree, source: Source, text_files: list[str]) -> list[str]:
    """Returns the files that hold the documents of all splits. Raises if their format isn't read."""
    pattern = source.own.get("file", "")
    if pattern:
        corpus = text_files
        if "documents" not in source.own:  # with that key, the user says that the files are plain text
            refuse_unsupported_text(tree, corpus[:1])
    else:
        corpus = selection.of_main_format(tree, text_files)
        refuse_unsupported_text(tree, corpus[:1] + selection.files_beside_notes(tree, corpus))
    if not corpus:
        raise UserError(f"{tree.location(pattern)} has no text files, JSON Lines or Parquet files")
    return corpus


def _empty_file_warnings(tree: Tree, names: list[str]) -> list[str]:
    empty = [name for name, size, stamp in tree.stamps(names) if stamp and not size]
    return [f"{some_of(empty)} has no bytes at all; a download may have failed"] if empty else []


def _index_of_plain_text(tree: Tree, source: Source, packs: Packs, warnings: list[str]) -> Index:
    unit = source.own.get("documents", "files")
    result = _index_of_documents(tree, source, packs, column="text", one_per_file=unit == "files")
    description = "each one document" if unit == "files" else f"whose {unit} are the documents"
    result.notes.append(f"{len(packs.names):,} file(s), {description}")
    result.warnings += warnings
    if unit == "files" and len(packs.names) < selection.FEW_FILES:
        result.warnings.append("so few documents can't be shuffled or shared out; `documents: paragraphs` cuts them up")
    return result


def _index_of_rows(tree: Tree, source: Source, packs: Packs, warnings: list[str]) -> Index:
    if not source.own.get("file"):
        _require_one_series_of_folders(tree, packs)
    example = selection.largest_of_first(tree, packs.names)
    column = choose_text_column(tree, example, source.own.get("text_column"))
    result = _index_of_documents(tree, source, packs, column, one_per_file=False)
    result.notes.append(f"{len(packs.names):,} file(s), with the text in `{column}`")
    result.warnings += warnings
    if not packs.split and any(splits.role_of(str(row.get("split"))) for row in read_head(tree, example)):
        result.warnings.append("the column `split` is not read, so all rows are taken; save each split as its own file")
    return result


def _require_one_series_of_folders(tree: Tree, packs: Packs) -> None:
    """Raises `Unclear` if the files are in folders that differ in more than a number, as those may overlap."""
    folders = folders_of(packs.names)
    if len({re.sub(r"\d+", "", folder) for folder in folders}) > 1:
        keys_for_all = {"file": f"**/*{suffix_of(packs.names[0])}"}
        if packs.split:
            keys_for_all["split"] = packs.split
        raise several_folders_question(tree, folders, keys_for_all)


def _index_of_documents(tree: Tree, source: Source, packs: Packs, column: str, one_per_file: bool) -> Index:
    read_rows = partial(read_documents, tree, unit=source.own.get("documents", "files"), column=column)
    # Decompressors read far ahead of a short document, so the bytes that a few documents took say nothing.
    result = index_of_packs(tree, source, packs, read_rows, refine_count=False)
    if one_per_file:
        result.count = len(packs.names)
    else:
        result.count = estimate_count(tree, packs.names, read_rows, result.packed_bytes)
    return result
