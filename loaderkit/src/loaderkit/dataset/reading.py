"""Turning a loose file into a transformed example, in a loader's worker.

A file is *plain* if a transform can take it unchanged, and *odd* if it must be converted first, like a CMYK JPEG. Its
*verdict* records which it is, once that is known. Damaged files are detected here too.
"""

import mmap
from pathlib import Path
from typing import Any

from loaderkit.dataset.manifest import VERDICTS, Dataset, Target, Verdict
from loaderkit.errors import UserError
from loaderkit.media.checked import UNKNOWN_SIZE, Loaded
from loaderkit.media.medium import medium_of

PLAIN = int(Verdict.PLAIN)  # is compared for every sample, and an enum's member is slower to look up


class MappedBytes(mmap.mmap):
    """A file's bytes, as memory that all processes share. A worker that is spawned maps the file again."""

    path: Path

    def __new__(cls, path: Path) -> "MappedBytes":
        with path.open("r+b") as file:
            mapped = super().__new__(cls, file.fileno(), 0)
        mapped.path = path
        return mapped

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return MappedBytes, (self.path,)


class SampleReader:
    """Passes each file to a transform, after converting the file if necessary.

    A file that is known to be plain goes straight to the transform, at the cost of one look-up of its verdict. Any
    other file first goes through its medium's `load`.
    """

    def __init__(self, dataset: Dataset, odd_ids: list[int]) -> None:
        """`odd_ids` are the samples that a scan has converted, but whose originals will be read."""
        self._dataset = dataset
        self._medium = medium_of(dataset.medium)
        self._sizes = [(entry.width, entry.height) for entry in dataset.entries()] if dataset.detection else None
        self._verdicts = _open_verdicts(dataset)
        for sample_id in odd_ids:
            self._verdicts[sample_id] = Verdict.ODD

    def example(self, transform: Any, sample_id: int, file: Any, target: Target, location: str) -> dict[str, Any]:
        """Returns the transform's example for a file's bytes or path. Raises `Unreadable` if the file is damaged."""
        source = file
        if self._verdicts[sample_id] != PLAIN:
            source = self._load(sample_id, file, target, location, decode=False).source
        try:
            return transform(sample_id, source, target)
        except Exception:
            if source is not file:
                raise
            # The transform failed on the unconverted file. Decode the file fully to see which of the two is at fault.
            loaded = self._load(sample_id, file, target, location, decode=True)
            if loaded.is_plain:
                raise
        return transform(sample_id, loaded.source, target)  # the file has changed since it was found plain

    def is_known_plain(self, sample_id: int) -> bool:
        """Returns whether a sample's file can go straight to a transform."""
        return self._verdicts[sample_id] == PLAIN

    def _load(self, sample_id: int, file: Any, target: Target, location: str, decode: bool) -> Loaded:
        size = self._sizes[sample_id] if self._sizes else UNKNOWN_SIZE
        try:
            loaded = self._medium.load(file, target, size, self._dataset, decode)
        except UserError as error:
            raise UserError(f"{location}: {error}") from None
        if loaded.remark and self._dataset.faults and self._verdicts[sample_id] == Verdict.UNKNOWN:
            self._dataset.faults.remark(location, loaded.remark)
        self._verdicts[sample_id] = Verdict.PLAIN if loaded.is_plain else Verdict.ODD
        return loaded


def _open_verdicts(dataset: Dataset) -> MappedBytes | bytearray:
    """Returns a verdict for each sample. Those of a listed dataset are shared by all workers, and by later starts."""
    if not dataset.is_only_listed:
        return bytearray([Verdict.PLAIN]) * dataset.count
    file = dataset.folder / VERDICTS
    try:
        return MappedBytes(file)
    except OSError:  # some file systems can't map a file, and each worker then finds out for itself
        return bytearray(file.read_bytes())
