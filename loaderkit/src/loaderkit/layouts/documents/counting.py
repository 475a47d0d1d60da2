"""Estimating how many documents a corpus has, from the start of some of its files."""

import random
from contextlib import closing
from typing import NamedTuple

from loaderkit.files.trees import Tree
from loaderkit.layouts.packed.rows import RowReader, Rows

# Counting stops after so many bytes of the files, or of their decompressed text.
ENOUGH_FILE_BYTES = 4_000_000
ENOUGH_TEXT_BYTES = 64_000_000
MOST_TEXT_BYTES = 4 * ENOUGH_TEXT_BYTES  # after this much text from one file, counting stops even within a block
FEWEST_FILES = 4  # a large corpus's byte limits are divided among this many files
MOST_FILES = 32


class Count(NamedTuple):
    documents: int
    file_bytes: int  # that they take in the file
    text_bytes: int


def estimate_count(tree: Tree, names: list[str], read_rows: RowReader, total_bytes: int) -> int:
    """Returns about how many documents these files have. A small corpus is counted whole."""
    shares = 1 if total_bytes <= ENOUGH_FILE_BYTES else min(len(names), FEWEST_FILES)
    documents = 0
    file_bytes = 0
    text_bytes = 0
    for name in random.Random(0).sample(names, min(len(names), MOST_FILES)):
        count = _count_start(read_rows(name), tree.size(name), shares)
        documents += count.documents
        file_bytes += count.file_bytes
        text_bytes += count.text_bytes
        if file_bytes > ENOUGH_FILE_BYTES or text_bytes > ENOUGH_TEXT_BYTES:
            break
    return round(documents * total_bytes / max(file_bytes, 1))


def _count_start(rows: Rows, file_size: int, shares: int) -> Count:
    """Counts the documents at a file's start, until 1/`shares` of either `ENOUGH_` limit has been read.

    A file is read in blocks, so its position runs ahead of the documents that have been counted. The two match only
    when the next block is needed, so counting goes on until then.
    """
    documents = 0
    position = 0
    text_bytes = 0
    with closing(rows):
        for row in rows:
            is_enough = position > ENOUGH_FILE_BYTES / shares or text_bytes > ENOUGH_TEXT_BYTES / shares
            starts_a_block = row.end > position
            if is_enough and (starts_a_block or text_bytes > MOST_TEXT_BYTES):
                return Count(documents, position, text_bytes)
            position = row.end
            if row.data is not None:
                documents += 1
                text_bytes += len(row.data)
    return Count(documents, file_size, text_bytes)
