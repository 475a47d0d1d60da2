"""Where a dataset comes from, and how it is to be read."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from loaderkit.errors import UserError
from loaderkit.media.traits import TRAITS, Traits

HASH_LENGTH = 24  # hexadecimal digits

Options = dict[str, Any]
Item = TypeVar("Item")


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:HASH_LENGTH]


@dataclass(frozen=True)
class Source:
    """A user's data, a download or generated data, with the settings of a study's dataset."""

    kind: str  # the name of its module in layouts/
    task: str  # classification or detection
    size: int  # the side of the square images that preset transforms give
    mean: list[float]
    std: list[float]
    classes: list[str] = field(default_factory=list)  # if they are known before the data is read
    path: str = ""  # a folder or an s3:// URL; empty for data that is downloaded or generated
    split: str = ""
    samples: int | None = None  # how many to take; None takes all
    at_most: bool = False  # the data may have fewer than `samples`
    seed: int = 0
    skip_unreadable: bool = False
    encoding: str = "jpeg"  # with png, JPEGs are converted too; empty if the samples are no images
    holdout: float = 0  # the share that is set aside for validation
    levels: dict[str, list[float]] = field(default_factory=dict)  # the values of black and white, by the kind of pixel
    own: Options = field(default_factory=dict)  # the settings that are specific to its layout or medium, such as `file`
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
        """Whether the source is everything in a local folder, and not only some named files there."""
        return bool(self.path) and not self.remote and "**" in self.own.get("file", "**")

    @property
    def tokenizer_hash(self) -> str:
        """The hash of the tokenizer if that is a file of the user's, or else an empty text."""
        file = Path(self.own.get("tokenizer", ""))
        return content_hash(file.read_bytes()) if file.is_absolute() and file.is_file() else ""

    def too_few(self, count: int) -> UserError:
        """Returns the error for data that has only `count` samples, which is fewer than were asked for."""
        return UserError(f"`samples: {self.samples}` is more than the {count} {self.traits.noun}s that there are")

    def subset(self, items: Sequence[Item]) -> Sequence[Item]:
        """Returns a seeded choice of `samples` of the items, in their own order."""
        if self.samples is None or (self.at_most and self.samples >= len(items)):
            return items
        if self.samples > len(items):
            raise self.too_few(len(items))
        chosen = random.Random(self.seed).sample(range(len(items)), self.samples)
        return [items[index] for index in sorted(chosen)]
