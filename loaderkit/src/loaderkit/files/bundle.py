"""Many small samples in one file. With a file for each, a short document would take up a whole block of the disk."""

import struct
from pathlib import Path

SAMPLES = "samples.bundle"
BOUNDS = "samples.bounds"  # where each sample starts, and where the last one ends
BOUND = struct.Struct("<q")


class BundleWriter:
    def __init__(self, folder: Path) -> None:
        self._samples = (folder / SAMPLES).open("wb")
        self._bounds = (folder / BOUNDS).open("wb")
        self._end = 0
        self._bounds.write(BOUND.pack(self._end))

    def append(self, sample: bytes) -> None:
        self._end += self._samples.write(sample)
        self._bounds.write(BOUND.pack(self._end))

    def close(self) -> None:
        self._samples.close()
        self._bounds.close()


def read_bundled(folder: Path, sample_id: int) -> bytes:
    """Returns one sample. No file stays open, so any thread or forked worker can call it."""
    with open(f"{folder}/{BOUNDS}", "rb", buffering=0) as bounds:  # noqa: PTH123  (pathlib doubles the time)
        bounds.seek(sample_id * BOUND.size)
        [start], [end] = BOUND.iter_unpack(bounds.read(2 * BOUND.size))
    with open(f"{folder}/{SAMPLES}", "rb", buffering=0) as samples:  # noqa: PTH123
        samples.seek(start)
        return samples.read(end - start)
