"""What a layout finds in a user's files, before any sample is opened."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from loaderkit.dataset.manifest import Target
from loaderkit.dataset.source import Options
from loaderkit.errors import UserError

UNLABELLED = "unlabelled"  # the one class of samples that have no label
FEWEST_TO_JUDGE = 16  # with fewer labels than this, they never count as sorted by class


class Sample(NamedTuple):
    """One sample, as its layout found it."""

    name: str
    # The label, or the boxes as annotated. The key "size" has the image's size, if the annotations state it. The key
    # "relative" is set if the boxes are fractions of that size.
    target: Target
    data: bytes | None = None  # its bytes, if it is not a file of its own
    pack: str = ""  # the shard or Parquet file that it is in,
    key: str = ""  # the key of its row in that file
    part: str = ""  # its column in that row
    fault: str | None = None  # why it can't be read, if its layout knows already
    may_hide_more_rows: bool = False  # the fault is in a file of many samples, and may have cost any number of them


@dataclass
class Account:
    """The files that a reading explains. Those that it doesn't are its *leftovers*, which layouts/accounting finds."""

    reads: Callable[[str], bool]  # whether a file holds samples of this split, even if only a subset is taken
    suffixes: Collection[str]  # of the files that could hold samples
    lists: Collection[str] = ()  # the tables, lists and annotations that are read for this split
    other_lists: Collection[str] = ()  # those of its other splits
    other_folders: tuple[str, ...] = ()  # where the samples of its other splits may lie
    label_suffixes: Collection[str] = ()  # of the files that hold one sample's labels, and are named as it is
    takes_every_file: bool = False  # of some folders, as nothing names the samples; the key `without` leaves some out
    is_of_folders: bool = False  # its labels, if any, are the names of folders
    base: str = ""  # the folder that holds the class folders
    joined_labels: str | None = None  # says so if a table's cells have several labels, of which it makes one class


@dataclass
class Index:
    """The samples of one split. If the source sets `samples`, `images` and `files` yield only that subset.

    Despite its name, `images` yields the samples of any medium. A *pack* is a shard or Parquet file of many samples.
    """

    classes: list[str]
    images: Callable[[], Iterable[Sample]]
    files: Callable[[], Iterable[str]]  # all the files whose change makes it another dataset
    count: int
    counted: str = ""  # "about" or "at least", if the count isn't exact
    split: str = ""
    splits: list[str] = field(default_factory=list)
    boxes: int | None = None  # the total number of boxes, if that is known without further reading
    per_class: Counter[int] | None = None  # the count for each label, if that is known without further reading
    # The next two fields are for layouts that discover their classes while `images` is iterated. `classes` is complete
    # only after that, and the samples have provisional labels.
    learns_classes: bool = False
    relabel: list[int] | None = None  # the final label for each provisional label
    extents: dict[str, int] = field(default_factory=dict)  # how many bytes of each pack have been read
    packed_bytes: int = 0  # of all packs
    sorted_by_class: bool = False  # judged by the rows of the packs that have been read so far
    lost_folders: list[str] = field(default_factory=list)  # broken links, which may have had any number of samples
    account: Account | None = None
    notes: list[str] = field(default_factory=list)  # what was chosen, where there was a choice
    warnings: list[str] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)

    def lost_samples(self) -> list[Sample]:
        """Returns an unreadable sample for each broken link to a folder."""
        return [
            Sample(link, {}, fault="a broken link to a folder", may_hide_more_rows=True) for link in self.lost_folders
        ]

    def all_classes(self) -> list[str]:
        """Returns all classes. If the layout discovers them while reading, this first reads every sample."""
        if self.learns_classes:
            for _ in self.images():
                pass
        return self.classes


class Unclear(UserError):
    """The data can be read in several ways. Each reading has the dataset's keys that choose it, and a description."""

    def __init__(self, question: str, readings: list[tuple[Options, str]]) -> None:
        self.question = question
        self.readings = readings
        choices = []
        for keys, description in readings:
            settings = ", ".join(f"{key}: {value}" for key, value in keys.items())
            choices.append(f"`{settings}` for {description}" if description else f"`{settings}`")
        super().__init__(f"{question}; set {' or '.join(choices)}" if choices else question)


class NoSuchSplit(UserError):
    """The data has no split of the name that was asked for."""


def is_sorted_by_class(labels: list[int]) -> bool:
    """Returns whether neighbours share their class far more often than they would by chance.

    "Far more" is over halfway from the rate expected by chance to always.
    """
    by_chance = sum((count / len(labels)) ** 2 for count in Counter(labels).values())
    alike = sum(one == other for one, other in pairwise(labels))
    return len(labels) >= FEWEST_TO_JUDGE and by_chance < 1 and alike / len(labels) > (1 + by_chance) / 2
