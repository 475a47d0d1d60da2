"""What a source finds in a user's files, before any image is opened."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from loaderkit.dataset.manifest import Target
from loaderkit.dataset.source import Options
from loaderkit.errors import UserError
from loaderkit.errors import some_of as some_of

UNLABELLED = "unlabelled"  # the one class of images that have none
FEWEST_TO_JUDGE = 16


class Sample(NamedTuple):
    name: str
    # Boxes are as they were annotated. "size" is the image's, if that was stated; "relative" ones are fractions.
    target: Target
    data: bytes | None = None  # of an image that is not a file of its own
    pack: str = ""  # the shard or Parquet file that it is in,
    key: str = ""  # its row there,
    part: str = ""  # and the column
    fault: str = ""  # why it can't be read, if its source knows already
    hides_more: bool = False  # the fault is of a file of many samples, and nobody can tell how many it loses


@dataclass
class Index:
    """With `samples`, its `images` and `files` are only those of the sample."""

    classes: list[str]
    images: Callable[[], Iterable[Sample]]
    files: Callable[[], Iterable[str]]  # all whose change makes it another dataset
    count: int
    counted: str = ""  # "about" or "at least", if it isn't exact
    split: str = ""
    splits: list[str] = field(default_factory=list)
    boxes: int | None = None  # of all its images, where that takes no further reading
    per_class: Counter[int] | None = None  # likewise
    # These two are for labels that are known only as the images go by. `classes` is right once they all have.
    learns_classes: bool = False
    relabel: list[int] | None = None  # from the numbers that they got meanwhile
    extents: dict[str, int] = field(default_factory=dict)  # how many bytes of each pack have been read
    packed_bytes: int = 0  # of all packs
    sorted_by_class: bool = False  # the packs are, as far as they have been read
    lost_folders: list[str] = field(default_factory=list)  # broken links, which may have had any number of samples
    notes: list[str] = field(default_factory=list)  # what was chosen
    warnings: list[str] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)

    def lost_samples(self) -> list[Sample]:
        return [Sample(link, {}, fault="a broken link to a folder", hides_more=True) for link in self.lost_folders]

    def all_classes(self) -> list[str]:
        for _ in self.images() if self.learns_classes else ():
            pass
        return self.classes


class Unclear(UserError):
    """There is more than one likely reading. Each has the dataset's keys that choose it."""

    def __init__(self, question: str, readings: list[tuple[Options, str]]) -> None:
        self.question, self.readings = question, readings
        keys = ["`" + ", ".join(f"{key}: {value}" for key, value in each.items()) + "`" for each, _ in readings]
        choices = (f"{key} for {text}" if text else key for key, (_, text) in zip(keys, readings, strict=True))
        super().__init__(question + f"; set {' or '.join(choices)}" * bool(readings))


class NoSuchSplit(UserError):
    pass


def is_sorted_by_class(labels: list[int]) -> bool:
    """Whether neighbours share their class far more often than they would by chance."""
    by_chance = sum((count / len(labels)) ** 2 for count in Counter(labels).values())
    alike = sum(one == other for one, other in pairwise(labels))
    return len(labels) >= FEWEST_TO_JUDGE and by_chance < 1 and alike / len(labels) > (1 + by_chance) / 2
