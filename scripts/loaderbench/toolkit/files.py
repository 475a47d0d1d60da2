"""The plain format: a folder of JPEG files with an index. Libraries that read loose files share it."""

import json
from collections.abc import Iterable
from pathlib import Path

from loaderbench.manifest import Dataset, Entry, Target, image_name
from loaderbench.records import Json

INDEX = "index.jsonl"


def write(dataset: Dataset, store: Path, options: Json) -> None:
    for entry, jpeg in dataset.samples():
        path = store / image_name(entry.id)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(jpeg)
    write_index(store, dataset.entries())


def write_index(store: Path, entries: Iterable[Entry]) -> None:
    """Also for formats that can't list their targets without reading every image."""
    with (store / INDEX).open("w") as index:
        index.writelines(json.dumps(entry.target) + "\n" for entry in entries)


def parse_index(index: bytes) -> list[Target]:
    """Each sample's target, in the store's order."""
    return [json.loads(line) for line in index.splitlines()]
