"""A store's inventory: a list of its files, with which damage is found before a loader reads the store."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderkit.parallel import batched, in_processes, request_files

INVENTORY = "inventory.jsonl"
DAMAGE_NOTE = "damage.txt"
FILES_PER_TASK = 256
BLOCK_BYTES = 1 << 16

# A store may have millions of files, and pathlib would take longer over them than all the rest.
# ruff: noqa: PTH113, PTH116, PTH123


def take_inventory(data: Path, processes: int = 1) -> None:
    """Writes the name, size, time and checksum of each file in the folder `data`, into a file beside that folder."""
    data.with_name(DAMAGE_NOTE).unlink(missing_ok=True)

    def lines_of(names: list[str]) -> str:
        request_files(f"{data}/{name}" for name in names)
        lines = []
        for name in names:
            path = f"{data}/{name}"
            if os.path.isfile(path):
                status = os.stat(path)
                lines.append(json.dumps([name, status.st_size, status.st_mtime_ns, _checksum(path)]) + "\n")
        return "".join(lines)

    with in_processes(lines_of, processes) as run, data.with_name(INVENTORY).open("w") as inventory:
        inventory.writelines(run(batched(_names_in(data), lambda: FILES_PER_TASK)))
        inventory.flush()
        os.fsync(inventory.fileno())


def _names_in(data: Path) -> Iterator[str]:
    prefix = f"{data}/"
    for parent, _, names in os.walk(data):
        for name in names:
            yield f"{parent}/{name}".removeprefix(prefix)


def damage(data: Path, read_bytes: float = 0) -> str | None:
    """Returns the first way in which the folder differs from its inventory, or None if it doesn't.

    Every file's size is checked. Checksums are compared for the files within the first `read_bytes` bytes, and for any
    file whose modification time has changed.
    """
    note = data.with_name(DAMAGE_NOTE)
    if note.exists():
        return note.read_text("utf-8")
    try:
        with data.with_name(INVENTORY).open() as inventory:
            for name, size, modified_ns, checksum in map(json.loads, inventory):
                path = f"{data}/{name}"
                status = os.stat(path)
                read_bytes -= size
                was_touched = status.st_mtime_ns != modified_ns
                is_read = was_touched or read_bytes > 0
                if status.st_size != size or (is_read and _checksum(path) != checksum):
                    if not was_touched:  # save the finding, as a later check of only sizes and times would miss it
                        write_atomically(note, f"{name} has changed")
                    return f"{name} has changed"
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except ValueError:
        return f"{INVENTORY} is cut off"
    return None


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
