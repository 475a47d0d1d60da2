"""A list of a store's files beside it, by which damage is found before a loader meets it."""

import json
import os
import zlib
from pathlib import Path

NAME = "inventory.jsonl"


def take_inventory(data: Path) -> None:
    with data.with_name(NAME).open("w") as inventory:
        for parent, _, names in os.walk(data):
            for path in (path for name in names if (path := Path(parent, name)).is_file()):
                status = path.stat()
                entry = [str(path.relative_to(data)), status.st_size, status.st_mtime_ns, _checksum(path)]
                print(json.dumps(entry), file=inventory)
        inventory.flush()
        os.fsync(inventory.fileno())


def damage(data: Path) -> str:
    """The first thing that is wrong, if any. Only the files whose times have changed are read."""
    try:
        with data.with_name(NAME).open() as inventory:
            for name, size, modified_ns, checksum in map(json.loads, inventory):
                status = os.stat(f"{data}/{name}")  # noqa: PTH116  (pathlib would double the time)
                if status.st_size != size or (status.st_mtime_ns != modified_ns and _checksum(data / name) != checksum):
                    return f"{name} has changed"
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except ValueError:
        return f"{NAME} is cut off"
    return ""


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
