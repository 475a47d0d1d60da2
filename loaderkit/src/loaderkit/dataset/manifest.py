"""A dataset: where it comes from, and the manifest of its checked samples."""

import hashlib
import json
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TypeVar, overload

from loaderkit.files.bundle import read_bundled
from loaderkit.media.traits import TRAITS, Traits
from loaderkit.parallel import REQUESTED_FILES, batched, cores, is_large, request_files

MANIFEST = "manifest.jsonl"
PLACES = "places.jsonl"  # beside it: where each image lies in the user's shards or bucket
EXTENTS = "extents.json"  # and how far into each shard that goes
IMAGES_IN_A_FOLDER = 1000

# {"label": 3} for classification; {"labels": [3, 7], "boxes": [[x0, y0, x1, y1], ...]} for detection.
# Other media's also have what their check found, such as a "length" in tokens, or in samples at 16 kHz.
Target = dict[str, Any]
Options = dict[str, Any]
Item = TypeVar("Item")


class UserError(Exception):
    """Bad input or a bad environment. The message is all that a user needs to see."""


class Unsupported(Exception):
    """The library or the machine can't do what is asked. The message is the reason."""


def labels_of(target: Target) -> list[int]:
    return [target["label"]] if "label" in target else target["labels"]


def image_name(sample_id: int, suffix: str = ".jpg") -> str:
    return f"{sample_id // IMAGES_IN_A_FOLDER:04d}/{sample_id:07d}{suffix}"


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


@dataclass(frozen=True)
class Source:
    kind: str
    task: str
    size: int
    mean: list[float]
    std: list[float]
    classes: list[str] = field(default_factory=list)  # where they are known before it is read
    path: str = ""
    split: str = ""
    samples: int | None = None
    at_most: bool = False  # there may be fewer images than `samples`
    seed: int = 0
    skip_unreadable: bool = False
    encoding: str = "jpeg"
    holdout: float = 0
    levels: dict[str, list[float]] = field(default_factory=dict)  # black and white, by the kind of pixel
    own: Options = field(default_factory=dict)  # the settings that only its kind has
    archives: dict[str, str] = field(default_factory=dict)  # downloaded files, by role

    @property
    def medium(self) -> str:
        return self.kind if self.kind in TRAITS else self.own.get("medium", "image")

    @property
    def traits(self) -> Traits:
        return TRAITS[self.medium]

    @property
    def remote(self) -> bool:
        return self.path.startswith("s3://")

    @property
    def is_whole_folder(self) -> bool:
        """On a disk; and not only some files that it names there."""
        return bool(self.path) and not self.remote and "**" in self.own.get("file", "**")

    @property
    def tokenizer_hash(self) -> str:
        """Empty unless the tokenizer is a file of the user's."""
        file = Path(self.own.get("tokenizer", ""))
        return content_hash(file.read_bytes()) if file.is_absolute() and file.is_file() else ""

    def too_few(self, count: int) -> UserError:
        return UserError(f"`samples: {self.samples}` is more than the {count} {self.traits.noun}s that there are")

    def subset(self, items: Sequence[Item]) -> Sequence[Item]:
        """`samples` of the items, in their own order."""
        if self.samples is None or (self.at_most and self.samples >= len(items)):
            return items
        if self.samples > len(items):
            raise self.too_few(len(items))
        return [items[index] for index in sorted(random.Random(self.seed).sample(range(len(items)), self.samples))]


@dataclass(frozen=True, slots=True)
class Entry:
    id: int  # counts from 0, in the manifest's order
    file: str
    in_source: bool  # `file` is under the user's folder, not under the dataset's own
    hash: str
    width: int
    height: int
    target: Target

    def line(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__}) + "\n"


class Entries(Sequence[Entry]):
    """Some of a manifest's, of which only the places are in memory."""

    def __init__(self, manifest: Path, starts: "array[int]") -> None:
        self.manifest, self.starts = manifest, starts

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> "Entries": ...
    def __getitem__(self, index: int | slice) -> "Entry | Entries":
        if isinstance(index, slice):
            return Entries(self.manifest, self.starts[index])
        return next(iter(Entries(self.manifest, array("q", [self.starts[index]]))))

    def __iter__(self) -> Iterator[Entry]:
        with self.manifest.open("rb", buffering=512) as file:
            for start in self.starts:
                file.seek(start)
                yield Entry(**json.loads(file.readline()))

    def in_parts(self, size: int) -> Iterator["Entries"]:
        return (self[start : start + size] for start in range(0, len(self), size))


@dataclass(frozen=True)
class Dataset:
    folder: Path
    source: Path | None
    task: str  # classification or detection
    classes: list[str]
    count: int
    total_bytes: int
    max_bytes: int  # of one image
    size: int  # the side of the square images that preset transforms give
    resize: bool  # false if the stored images already have that size
    mean: list[float]
    std: list[float]
    encoding: str = "jpeg"  # or png; mixed, for both; or ppm, for raw pixels. Files' endings say nothing.
    origin: str = field(default="", kw_only=True)  # the user's folder, or its URL
    levels: dict[str, list[float]] = field(default_factory=dict, kw_only=True)  # that deeper pixels were scaled by
    medium: str = field(default="image", kw_only=True)
    settings: Options = field(default_factory=dict, kw_only=True)  # of its medium, such as the window of text
    units: int = field(default=0, kw_only=True)  # the sum of its samples' lengths, if they have any

    @property
    def traits(self) -> Traits:
        return TRAITS[self.medium]

    @property
    def units_per_sample(self) -> float:
        """In what a batch counts."""
        return self.units / self.count if self.units else 1

    @property
    def most_rows(self) -> int:
        """In all of an epoch's batches. Text may have more windows than documents."""
        return max(self.count, self.units // self.settings["window"] if "window" in self.settings else 0)

    def in_units(self, samples: float) -> float:
        """Tokens, audio seconds, clips or images."""
        return samples * self.units_per_sample / self.traits.counted_in

    def file_name(self, sample_id: int) -> str:
        """In a store of loose files."""
        return image_name(sample_id, self.traits.suffix)

    @staticmethod
    def lying_at(path: str) -> dict[str, Any]:
        """The fields that say so."""
        return {"source": Path(path) if path and not path.startswith("s3://") else None, "origin": path}

    @property
    def writers(self) -> int:
        """How many processes convert it."""
        return cores() if is_large(self.count, self.total_bytes) else 1

    @property
    def detection(self) -> bool:
        return self.task == "detection"

    def entries(self) -> Iterator[Entry]:
        with (self.folder / MANIFEST).open() as lines:
            for line in lines:
                yield Entry(**json.loads(line))

    def indexed(self) -> Entries:
        with (self.folder / MANIFEST).open("rb") as lines:
            return Entries(self.folder / MANIFEST, array("q", accumulate(map(len, lines), initial=0))[:-1])

    def mixed(self, options: Options) -> Entries:
        """The order in which to write a format that is read in stretches. Sorted by class, they would barely mix."""
        entries = self.indexed()
        if options.get("shuffle_store", True):
            random.Random(0).shuffle(entries.starts)
        return entries

    def mixed_entries(self, options: Options) -> list[Entry]:
        return list(self.mixed(options))

    def location(self, entry: Entry) -> str:
        """Its own file, which a sample of a `bundled` medium doesn't have."""
        return f"{self.source if entry.in_source and self.source else self.folder}/{entry.file}"

    def path(self, entry: Entry) -> Path:
        return Path(self.location(entry))

    def read(self, entry: Entry) -> bytes:
        if self.traits.bundled:
            data = read_bundled(self.folder, entry.id)
        else:
            with open(self.location(entry), "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
                data = file.read()
        if content_hash(data) != entry.hash:
            raise UserError(f"{self.path(entry)} changed while it was being read; run it again")
        return data

    def samples(self, entries: Iterable[Entry] | None = None) -> Iterator[tuple[Entry, bytes]]:
        """Every entry, or these, with its encoded bytes, one at a time."""
        rest = iter(self.entries() if entries is None else entries)
        yield from ((entry, self.read(entry)) for entry in islice(rest, 1))  # which is often all that is wanted
        for some in batched(rest, lambda: REQUESTED_FILES):
            self._request(some)
            yield from ((entry, self.read(entry)) for entry in some)

    def sample_at(self, entries: Entries, place: int) -> tuple[Entry, bytes]:
        """For a library that asks for them by number, in turn."""
        if place % REQUESTED_FILES == 0:
            self._request(entries[place : place + REQUESTED_FILES])
        return (entry := entries[place]), self.read(entry)

    def _request(self, entries: Iterable[Entry]) -> None:
        if not self.traits.bundled:
            request_files(map(self.location, entries))
