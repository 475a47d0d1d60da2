"""A loader that keeps its images in one SQLite file."""

import json
import os
import sqlite3
from functools import cache
from pathlib import Path

from loaderbench.manifest import Dataset
from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.transforms import Example

ABOUT = {
    "unsupported": {"s3": "SQLite opens only local files"},
    "tuned": "faster forms of the steps; uint8 until the batch",  # which `transform` and `shuffled_feed` see to
}


def write(dataset: Dataset, store: Path, options: dict) -> None:
    with sqlite3.connect(store / "images.db") as database:
        database.execute("CREATE TABLE images (id INTEGER PRIMARY KEY, target TEXT, image BLOB)")
        rows = ((entry.id, json.dumps(entry.target), image) for entry, image in dataset.samples())
        database.executemany("INSERT INTO images VALUES (?, ?, ?)", rows)


def read(request: Request) -> Feed:
    @cache
    def database(pid: int) -> sqlite3.Connection:  # one per process, as a connection must not cross a fork
        return sqlite3.connect(f"{Path(request.store, 'images.db').as_uri()}?immutable=1", uri=True)

    rows = database(os.getpid()).execute("SELECT id, target FROM images")
    listed = [(key, json.loads(target)) for key, target in rows]
    if request.filter:
        with request.filtering("index list"):
            listed = [(key, target) for key, target in listed if request.filter(target)]

    class Images:
        def __len__(self) -> int:
            return len(listed)

        def __getitem__(self, index: int) -> Example:
            key, target = listed[index]
            (image,) = database(os.getpid()).execute("SELECT image FROM images WHERE id = ?", (key,)).fetchone()
            return request.transform(key, image, target)

    return request.shuffled_feed(Images())
