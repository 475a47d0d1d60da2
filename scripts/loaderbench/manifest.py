"""A dataset on disk: a manifest over encoded images, written and read as a stream."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TextIO

from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.records import Json, read_record

MANIFEST = "manifest.jsonl"
HELD_OUT = "held-out"

# {"label": 3} for classification; {"labels": [3, 7], "boxes": [[x0, y0, x1, y1], ...]} for detection.
Target = dict[str, Any]


def labels_of(target: Target) -> list[int]:
    return [target["label"]] if "label" in target else target["labels"]


def image_name(sample_id: int) -> str:
    """Numbered, a thousand to a folder, so that no library ever meets a user's file name."""
    return f"{sample_id // 1000:04d}/{sample_id:07d}.jpg"


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class Entry:
    id: int  # counts from 0, in the manifest's order
    file: str
    in_source: bool  # `file` is under the user's folder, not under the dataset's own
    hash: str
    width: int
    height: int
    target: Target


@dataclass(frozen=True)
class Dataset:
    folder: Path
    source: Path | None
    task: Literal["classification", "detection"]
    classes: list[str]
    count: int
    total_bytes: int
    max_bytes: int  # of one image
    size: int  # the side of the square images that the consumer gets
    resize: bool  # false if the stored images already have that size
    mean: list[float]
    std: list[float]
    encoding: Literal["jpeg", "png"] = "jpeg"  # of every image, whatever its file's ending
    held_out_count: int = 0  # images set aside for validation, which `count` leaves out

    @classmethod
    def open(cls, job: Json) -> "Dataset":
        """The dataset that a job works on."""
        record = Path(job["dataset"]["record"])
        source = job["dataset"]["source"]
        facts = read_record(record)["result"]["dataset"]
        return cls(folder=record.parent / "data", source=Path(source) if source else None, **facts)

    @property
    def detection(self) -> bool:
        return self.task == "detection"

    def held_out(self) -> "Dataset":
        return replace(self, folder=self.folder / HELD_OUT, count=self.held_out_count, held_out_count=0)

    def entries(self) -> Iterator[Entry]:
        with (self.folder / MANIFEST).open() as lines:
            for line in lines:
                yield Entry(**json.loads(line))

    def read(self, entry: Entry) -> bytes:
        path = (self.source if entry.in_source and self.source else self.folder) / entry.file
        beat()
        data = path.read_bytes()
        if content_hash(data) != entry.hash:
            raise UserError(f"{path} changed while the study was running; run it again")
        return data

    def samples(self) -> Iterator[tuple[Entry, bytes]]:
        """Every entry with its encoded bytes, one at a time."""
        for entry in self.entries():
            yield entry, self.read(entry)


class ManifestWriter:
    """Takes a dataset's images one at a time, and keeps only totals."""

    def __init__(self, folder: Path, manifest: TextIO) -> None:
        self.folder = folder
        self.count = 0
        self.total_bytes = self.max_bytes = 0
        self.sizes: set[tuple[int, int]] = set()
        self.tally: Counter[str] = Counter()  # what was converted, passed over or left out
        self._manifest = manifest
        self.held_out: ManifestWriter | None = None
        self.held_out_share = 0.0

    def add(self, jpeg: bytes, size: tuple[int, int], target: Target, source_file: str | None = None) -> None:
        """Add an encoded RGB image. With `source_file` it stays where it is; otherwise it is written out."""
        beat()
        # At even steps, so that each class of a sorted dataset gives its share.
        if (aside := self.held_out) and aside.count < int((self.count + aside.count + 1) * self.held_out_share + 1e-6):
            return aside.add(jpeg, size, target, source_file)
        if source_file is None:
            path = self.folder / image_name(self.count)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(jpeg)
        entry = {
            "id": self.count,
            "file": source_file or image_name(self.count),
            "in_source": source_file is not None,
            "hash": content_hash(jpeg),
            "width": size[0],
            "height": size[1],
            "target": target,
        }
        self._manifest.write(json.dumps(entry) + "\n")
        self.count += 1
        self.total_bytes += len(jpeg)
        self.max_bytes = max(self.max_bytes, len(jpeg))
        self.sizes.add(size)
