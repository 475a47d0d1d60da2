"""The samples of all splits in a temporary SQLite database, so that memory doesn't grow with their number.

Samples with the same *identity* are surely the same, with no need to read them. It stands for a file's inode, an
object's ETag, or the hash of a row in a shard. A sample's *content* is the hash of its whole file if that was read, and
otherwise its identity. Splits and labels are numbers here, and a label's number holds only within its split.
"""

import sqlite3
from collections.abc import Iterator
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;  -- in kB
    PRAGMA temp_store = FILE;
    CREATE TABLE samples (split, label, name, size, identity);
    CREATE TABLE starts (identity PRIMARY KEY, hash) WITHOUT ROWID;
    CREATE TABLE wholes (identity PRIMARY KEY, hash) WITHOUT ROWID;
    CREATE TABLE unsettled (identity PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE seen_rows (identity PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE blanks (content PRIMARY KEY) WITHOUT ROWID;
"""
# Equal samples are a finding only if they differ in their split or their label.
DIFFER_IN_PLACE = "(min(split) < max(split) OR min(label) < max(label))"
SUSPECTS = f"""
    CREATE TABLE suspects AS
    WITH known AS NOT MATERIALIZED ({{known}})
    SELECT identity, min(name) AS name, size FROM known
    WHERE (size, start) IN (
        SELECT size, start FROM known GROUP BY size, start HAVING min(identity) < max(identity) AND {DIFFER_IN_PLACE}
    )
    GROUP BY size, start, identity ORDER BY size, start, identity
"""
REPEATS = f"""
    CREATE TABLE repeats AS
    WITH known AS NOT MATERIALIZED (
        SELECT samples.*, coalesce(hash, identity) AS content FROM samples LEFT JOIN wholes USING (identity)
    )
    SELECT content, split, label, min(name) AS name, identity, size, count(*) AS samples FROM known
    WHERE content IN (SELECT content FROM known GROUP BY content HAVING {DIFFER_IN_PLACE})
    GROUP BY content, split, label ORDER BY content, split, label
"""


class Part(StrEnum):
    """How much of a file is hashed. The value names the table of those hashes."""

    START = "starts"
    WHOLE = "wholes"


# What is known of the samples before that part is read.
KNOWN_BEFORE = {
    Part.START: "SELECT *, 0 AS start FROM samples",
    Part.WHOLE: "SELECT samples.*, hash AS start FROM samples JOIN starts USING (identity)",
}


class File(NamedTuple):
    key: bytes  # its identity or its content
    name: str
    size: int


class Occurrence(NamedTuple):
    """The samples with one content, in one split and under one label."""

    split: int
    label: int | None
    name: str  # of the first
    identity: bytes  # of the first
    samples: int


class Repeat(NamedTuple):
    """A content that is in several splits, or under several labels."""

    size: int
    is_blank: bool
    occurrences: list[Occurrence]


class Ledger:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file that has no name, so nothing is ever left behind
        self._database.executescript(SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add_sample(self, split: int, label: int | None, name: str, size: int, identity: bytes) -> None:
        row = (split, label, name.encode(errors="surrogatepass"), size, identity)
        self._database.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", row)

    def note_row(self, identity: bytes) -> bool:
        """Records the hash of a row in a shard, and returns whether an earlier row had it too."""
        return not self._database.execute("INSERT OR IGNORE INTO seen_rows VALUES (?)", (identity,)).rowcount

    def add_hash(self, part: Part, identity: bytes, file_hash: bytes) -> None:
        self._database.execute(f"INSERT OR IGNORE INTO {part} VALUES (?, ?)", (identity, file_hash))

    def add_blank(self, content: bytes) -> None:
        self._database.execute("INSERT OR IGNORE INTO blanks VALUES (?)", (content,))

    def find_suspects(self, part: Part) -> int:
        """Finds the files that can be told from others only by reading this part, and returns their number."""
        self._database.execute("DROP TABLE IF EXISTS suspects")
        self._database.execute(SUSPECTS.format(known=KNOWN_BEFORE[part]))
        self._database.execute(f"DELETE FROM suspects WHERE identity IN (SELECT identity FROM {part})")
        return self._count("suspects")

    def suspects(self) -> Iterator[File]:
        """Yields the files that `find_suspects` found. Those that may be equal come one after another."""
        return self._files("SELECT identity, name, size FROM suspects ORDER BY rowid")

    def give_up_on_unread(self, part: Part) -> None:
        """Marks the suspects that have not been read as unsettled."""
        unread = f"SELECT identity FROM suspects WHERE identity NOT IN (SELECT identity FROM {part})"
        self._database.execute(f"INSERT OR IGNORE INTO unsettled {unread}")

    def count_settled(self) -> dict[int, int]:
        """Returns, for each split, the number of samples that have been compared with all other settled samples."""
        settled = "samples WHERE identity NOT IN (SELECT identity FROM unsettled)"
        return dict(self._database.execute(f"SELECT split, count(*) FROM {settled} GROUP BY split"))

    def find_repeats(self) -> int:
        """Finds the contents that are in several splits or under several labels, and returns their number."""
        self._database.execute(REPEATS)
        return self._count("(SELECT DISTINCT content FROM repeats)")

    def repeated_files(self) -> Iterator[File]:
        """Yields one file for each content that `find_repeats` found."""
        return self._files("SELECT content, min(name), size FROM repeats GROUP BY content")

    def repeats(self) -> Iterator[Repeat]:
        rows = self._database.execute(
            "SELECT content, size, content IN (SELECT content FROM blanks), split, label, name, identity, samples "
            "FROM repeats ORDER BY rowid"
        )
        for (_, size, is_blank), rows_of_content in groupby(rows, key=lambda row: row[:3]):
            occurrences = [
                Occurrence(split, label, _decoded(name), identity, samples)
                for *_, split, label, name, identity, samples in rows_of_content
            ]
            yield Repeat(size, bool(is_blank), occurrences)

    def _files(self, query: str) -> Iterator[File]:
        for key, name, size in self._database.execute(query):
            yield File(key, _decoded(name), size)

    def _count(self, rows: str) -> int:
        return self._database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def _decoded(name: bytes) -> str:
    """Returns a name as it was entered. Names are stored as bytes, as SQLite refuses a text that isn't Unicode."""
    return name.decode(errors="surrogatepass")
