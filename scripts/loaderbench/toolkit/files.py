"""The plain format: a folder of JPEG files with an index. Libraries that read loose files share it."""

import json
from pathlib import Path

from loaderbench.manifest import Dataset, Target, image_name
from loaderbench.records import Json

INDEX = "index.jsonl"


def write(dataset: Dataset, store: Path, options: Json) -> None:
    with (store / INDEX).open("w") as index:
        for entry, jpeg in dataset.samples():
            path = store / image_name(entry.id)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(jpeg)
            index.write(json.dumps(entry.target) + "\n")


def parse_index(index: bytes) -> list[Target]:
    """Each sample's target, by id."""
    return [json.loads(line) for line in index.splitlines()]
