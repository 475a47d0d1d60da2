"""A dataset, and the manifest that lists its samples.

The scan writes the manifest into the dataset's folder, with a line for each sample. A dataset is *only listed* if the
scan skipped decoding most of its files (see listing.py). Each file is then checked when it is first read.
"""

import json
import random
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from itertools import accumulate, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from loaderkit.dataset.source import Options, content_hash
from loaderkit.errors import Unreadable, UserError
from loaderkit.files.bundle import read_bundled
from loaderkit.media.traits import TRAITS, Traits
from loaderkit.parallel import REQUESTED_FILES, batched, cores, is_large, no_progress, request_files

if TYPE_CHECKING:
    from loaderkit.dataset.faults import FaultLog

# The files in a dataset's folder.
MANIFEST = "manifest.jsonl"  # an Entry for each sample
PLACES = "places.jsonl"  # a Place for each sample, if they lie in the user's shards or bucket
ORIGINALS = "originals.jsonl"  # an Original for each converted sample that a loader can convert itself
VERDICTS = "verdicts"  # a Verdict for each sample, a byte each, if the files were only listed
EXTENTS = "extents.json"  # how many bytes of each shard were read

IMAGES_IN_A_FOLDER = 1000
LINE_BYTES = 512  # about the length of a manifest's line

# {"label": 3} for classification; {"labels": [3, 7], "boxes": [[x0, y0, x1, y1], ...]} for detection.
# Other media's targets also have what their check found, such as a "length" in tokens, or in samples at 16 kHz.
Target = dict[str, Any]


def labels_of(target: Target) -> list[int]:
    """Returns a sample's one label, or the labels of its boxes."""
    return [target["label"]] if "label" in target else target["labels"]


def image_name(sample_id: int, suffix: str = ".jpg") -> str:
    """Returns a sample's path within a folder of numbered files."""
    return f"{sample_id // IMAGES_IN_A_FOLDER:04d}/{sample_id:07d}{suffix}"


class Verdict(IntEnum):
    """What is known of a loose file."""

    UNKNOWN = 0  # no loader has read it yet
    PLAIN = 1  # a transform can take it as it is
    ODD = 2  # it has to be converted first


class Place(NamedTuple):
    """Where a sample lies in the user's shards or bucket."""

    file: str  # the sample's own file, or the shard or Parquet file that holds it
    key: str  # the key of its row in that file
    part: str  # its column in that row
    length: int
    is_unchanged: bool  # false if the dataset's folder has a copy that is to be read instead


class Original(NamedTuple):
    """The user's file that a converted sample was made from."""

    id: int
    file: str
    format: str


@dataclass(frozen=True, slots=True)
class Entry:
    """One sample of a manifest."""

    id: int  # counts from 0, in the manifest's order
    file: str
    in_source: bool  # `file` is under the user's folder, not under the dataset's own
    hash: str  # of its bytes; empty if the file was only listed
    width: int  # 0 if the file was not opened, or has no pixels
    height: int
    target: Target

    def line(self) -> str:
        """Returns the entry as a line of a manifest."""
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__}) + "\n"


class Entries(Sequence[Entry]):
    """Some of a manifest's entries, in any order. Only the offsets of their lines are kept in memory."""

    def __init__(self, manifest: Path, starts: "array[int]") -> None:
        self.manifest = manifest
        self.starts = starts

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> "Entries": ...
    def __getitem__(self, index: int | slice) -> "Entry | Entries":
        if isinstance(index, slice):
            return Entries(self.manifest, self.starts[index])
        [entry] = Entries(self.manifest, array("q", [self.starts[index]]))
        return entry

    def __iter__(self) -> Iterator[Entry]:
        with self.manifest.open("rb", buffering=LINE_BYTES) as file:
            for start in self.starts:
                file.seek(start)
                yield Entry(**json.loads(file.readline()))

    def in_parts(self, size: int) -> Iterator["Entries"]:
        """Yields the entries in consecutive parts of this size."""
        return (self[start : start + size] for start in range(0, len(self), size))


@dataclass(frozen=True)
class Dataset:
    """A list of samples with their targets. `folder` has the manifest, and the samples that had to be copied."""

    folder: Path
    source: Path | None  # the user's folder, if that is on a disk
    task: str  # classification or detection
    classes: list[str]
    count: int
    total_bytes: int
    max_bytes: int  # of one sample
    size: int  # the side of the square images that preset transforms give
    resize: bool  # false if the stored images already have that size
    mean: list[float]
    std: list[float]
    encoding: str = "jpeg"  # or png; mixed, for both; or ppm, for raw pixels. Files' endings say nothing.
    origin: str = field(default="", kw_only=True)  # the user's folder, or its URL
    # The values of black and white for images of more than 8 bits, by the kind of pixel.
    levels: dict[str, list[float]] = field(default_factory=dict, kw_only=True)
    medium: str = field(default="image", kw_only=True)
    settings: Options = field(default_factory=dict, kw_only=True)  # of its medium, such as the window of text
    units: int = field(default=0, kw_only=True)  # the sum of its samples' lengths, if they have any
    # Is called for each sample that is read, for whoever watches for a hang.
    progress: Callable[[], None] = field(default=no_progress, kw_only=True, compare=False, repr=False)
    # Where a loader reports unreadable files, and goes on without them. With None, such a file is an error.
    faults: "FaultLog | None" = field(default=None, kw_only=True, compare=False, repr=False)

    @classmethod
    def from_facts(cls, folder: Path, origin: str, facts: dict[str, Any]) -> "Dataset":
        """Returns the dataset in `folder` that was made from the user's data at `origin`. Unknown facts are ignored."""
        known = {name: value for name, value in facts.items() if name in FACTS}
        return cls(folder=folder, **cls.lying_at(origin), **known)

    def facts(self) -> dict[str, Any]:
        """Returns what has to be stored of the dataset, as plain values."""
        return {name: getattr(self, name) for name in FACTS}

    @staticmethod
    def lying_at(path: str) -> dict[str, Any]:
        """Returns the fields `source` and `origin` for the user's data at this path or URL."""
        is_local = path and not path.startswith("s3://")
        return {"source": Path(path) if is_local else None, "origin": path}

    @property
    def traits(self) -> Traits:
        return TRAITS[self.medium]

    @property
    def detection(self) -> bool:
        return self.task == "detection"

    @property
    def is_only_listed(self) -> bool:
        """Whether its files are checked as they are read, and not beforehand."""
        return (self.folder / VERDICTS).exists()

    @property
    def units_per_sample(self) -> float:
        """A sample's mean length, in the units that a batch counts."""
        return self.units / self.count if self.units else 1

    @property
    def most_rows(self) -> int:
        """The most rows that all of an epoch's batches can have. Text may have more windows than documents."""
        if "window" not in self.settings:
            return self.count
        return max(self.count, self.units // self.settings["window"])

    @property
    def writers(self) -> int:
        """How many processes convert it."""
        return cores() if is_large(self.count, self.total_bytes) else 1

    def in_units(self, samples: float) -> float:
        """Returns how many tokens, audio seconds, clips or images so many samples are."""
        return samples * self.units_per_sample / self.traits.counted_in

    def file_name(self, sample_id: int) -> str:
        """Returns a sample's name in a store of loose files."""
        return image_name(sample_id, self.traits.suffix)

    def entries(self) -> Iterator[Entry]:
        """Yields every entry, in the order of their ids."""
        with (self.folder / MANIFEST).open() as lines:
            for line in lines:
                yield Entry(**json.loads(line))

    def labels(self) -> list[Any]:
        """Returns each sample's label, in the order of their ids. For detection, it is a list of the boxes' labels."""
        key = "labels" if self.detection else "label"
        return [entry.target.get(key) for entry in self.entries()]

    def originals(self) -> list[Original]:
        """Returns the originals of those converted samples that a loader can convert itself."""
        file = self.folder / ORIGINALS
        if not file.exists():
            return []
        with file.open() as lines:
            return [Original(*json.loads(line)) for line in lines]

    def indexed(self) -> Entries:
        """Returns the entries as a sequence, without holding them in memory."""
        with (self.folder / MANIFEST).open("rb") as lines:
            bounds = array("q", accumulate(map(len, lines), initial=0))
        return Entries(self.folder / MANIFEST, bounds[:-1])

    def mixed(self, options: Options) -> Entries:
        """Returns the entries in a fixed shuffled order, unless the option `shuffle_store` is false.

        It is for formats that are read sequentially, whose batches would barely mix the classes of a sorted dataset.
        """
        entries = self.indexed()
        if options.get("shuffle_store", True):
            random.Random(0).shuffle(entries.starts)
        return entries

    def mixed_entries(self, options: Options) -> list[Entry]:
        """Returns what `mixed` does, as a list."""
        return list(self.mixed(options))

    def location(self, entry: Entry) -> str:
        """Returns the path of a sample's file. A sample of a `bundled` medium has no such file."""
        folder = self.source if entry.in_source and self.source else self.folder
        return f"{folder}/{entry.file}"

    def path(self, entry: Entry) -> Path:
        return Path(self.location(entry))

    def read(self, entry: Entry) -> bytes:
        """Returns a sample's bytes, in a form that every decoder reads alike."""
        self.progress()
        if self.traits.bundled:
            data = read_bundled(self.folder, entry.id)
        else:
            with open(self.location(entry), "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
                data = file.read()
        if not entry.hash:
            return self._checked_now(entry, data)
        if content_hash(data) != entry.hash:
            raise UserError(f"{self.path(entry)} changed while it was being read; run it again")
        return data

    def _checked_now(self, entry: Entry, data: bytes) -> bytes:
        from loaderkit.media.medium import medium_of  # imported here to avoid an import cycle

        try:
            return medium_of(self.medium).plain_bytes(data, entry, self)
        except Unreadable as error:
            raise UserError(f"{self.path(entry)} can't be read ({error})") from None

    def samples(self, entries: Iterable[Entry] | None = None) -> Iterator[tuple[Entry, bytes]]:
        """Yields every entry, or only these, with its bytes."""
        remaining = iter(self.entries() if entries is None else entries)
        for first in islice(remaining, 1):  # nothing is read ahead yet, as often only this one is wanted
            yield first, self.read(first)
        for group in batched(remaining, lambda: REQUESTED_FILES):
            self._read_ahead(group)
            for entry in group:
                yield entry, self.read(entry)

    def sample_at(self, entries: Entries, place: int) -> tuple[Entry, bytes]:
        """Returns one of the entries with its bytes, for a library that asks for them one after another by number."""
        if place % REQUESTED_FILES == 0:
            self._read_ahead(entries[place : place + REQUESTED_FILES])
        entry = entries[place]
        return entry, self.read(entry)

    def _read_ahead(self, entries: Iterable[Entry]) -> None:
        if not self.traits.bundled:
            request_files(map(self.location, entries))


# These fields depend on where and by which process the dataset is opened.
NOT_STORED = ("folder", "source", "origin", "progress", "faults")
FACTS = tuple(item.name for item in fields(Dataset) if item.name not in NOT_STORED)
