"""A list of a store's files beside it, by which damage is found before a loader meets it."""

import json
import os
import zlib
from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderkit.parallel import batched, in_processes, request_files

NAME, FOUND = "inventory.jsonl", "damage.txt"


def take_inventory(data: Path, processes: int = 1) -> None:
    data.with_name(FOUND).unlink(missing_ok=True)

    def lines(names: list[str]) -> str:
        request_files(f"{data}/{name}" for name in names)
        found = ((name, os.stat(path), path) for name in names if os.path.isfile(path := f"{data}/{name}"))  # noqa: PTH113, PTH116
        return "".join(
            json.dumps([name, own.st_size, own.st_mtime_ns, _checksum(path)]) + "\n" for name, own, path in found
        )

    # Without pathlib, which would take longer than the rest.
    names = (f"{parent}/{name}"[len(f"{data}/") :] for parent, _, own in os.walk(data) for name in own)
    with in_processes(lines, processes) as run, data.with_name(NAME).open("w") as inventory:
        inventory.writelines(run(batched(names, lambda: 256)))
        inventory.flush()
        os.fsync(inventory.fileno())


def damage(data: Path, read_bytes: float = 0) -> str:
    """The first thing that is wrong, if any. Past `read_bytes`, only the files whose times have changed are read."""
    if (found := data.with_name(FOUND)).exists():
        return found.read_text("utf-8")
    try:
        with data.with_name(NAME).open() as inventory:
            for name, size, modified_ns, checksum in map(json.loads, inventory):
                status, read_bytes = os.stat(f"{data}/{name}"), read_bytes - size  # noqa: PTH116  (pathlib is slower)
                touched = status.st_mtime_ns != modified_ns
                if status.st_size != size or ((touched or read_bytes > 0) and _checksum(f"{data}/{name}") != checksum):
                    if not touched:  # a look that reads nothing would miss it
                        write_atomically(found, f"{name} has changed")
                    return f"{name} has changed"
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except ValueError:
        return f"{NAME} is cut off"
    return ""


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(1 << 16):
            checksum = zlib.crc32(block, checksum)
    return checksum
