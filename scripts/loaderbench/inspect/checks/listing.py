"""Entering each split's samples in the ledger, with their sizes, and counting their classes."""

import hashlib
import os
import stat
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from loaderbench.errors import UserError
from loaderbench.inspect.checks.blanks import is_blank
from loaderbench.inspect.checks.effort import Deadline, Effort
from loaderbench.inspect.checks.ledger import Ledger
from loaderbench.inspect.checks.split_pairs import holds_everything
from loaderbench.inspect.survey import LISTED_IN_A_BUCKET, Survey
from loaderbench.study.datasets import reader_of
from loaderkit.dataset.index import UNLABELLED, Index, Sample
from loaderkit.dataset.manifest import labels_of
from loaderkit.files.bucket_tree import Bucket
from loaderkit.files.trees import as_path
from loaderkit.layouts.common.paths import parent_of

HASH_BYTES = 16
# A quick check of a bucket lists at most so many names in a split or a folder, and so many folders.
MOST_NAMES_IN_A_BUCKET = 10_000
MOST_FOLDERS_IN_A_BUCKET = 32
NO_TIME = "there was no time for it"


@dataclass
class ListedSplit:
    name: str
    samples: int = 0  # that it has; 0 if it could not be listed
    is_estimate: bool = False  # whether `samples` is one
    compared: int = 0
    unreadable: int = 0
    fault: str | None = None  # why its listing failed or broke off
    has_labels: bool = False
    class_names: list[str] | None = None  # by the labels in the ledger; None if they are not known
    per_class: Counter[str] = field(default_factory=Counter)
    has_all_classes: bool = False  # whether a class that `per_class` lacks is surely not in the split


class Identified(NamedTuple):
    size: int
    identity: bytes


class Lister:
    def __init__(self, survey: Survey, ledger: Ledger, effort: Effort) -> None:
        self.survey = survey
        self.tree = survey.tree
        self.ledger = ledger
        self.effort = effort
        self._listed_folders: set[str] = set()  # of a bucket

    def list_splits(self) -> list[ListedSplit]:
        """Lists the splits. Each one's number in the ledger is its place in the result."""
        splits = [ListedSplit(name) for name in split_names(self.survey)]
        indexing_s = self.effort.indexing_s
        listing_s = self.effort.listing_s
        # The smallest split goes first, and leaves the time that it doesn't need to the larger ones.
        by_size = sorted(splits, key=self._surveyed_count)
        for done, split in enumerate(by_size):
            try:
                indexing = Deadline(indexing_s)
                index = self._index(split.name, indexing)
                indexing_s = indexing.seconds_left
                if index is None:
                    split.fault = NO_TIME
                    continue
                listing = Deadline(listing_s)
                self._enter(index, split, splits.index(split), Deadline(listing_s / (len(splits) - done)))
                listing_s = listing.seconds_left
            except (UserError, OSError) as error:
                split.fault = str(error)
        return splits

    def _surveyed_count(self, split: ListedSplit) -> int:
        surveyed = self.survey.indexes.get(split.name)
        return surveyed.index.count if surveyed else 0

    def _index(self, name: str, deadline: Deadline) -> Index | None:
        """Returns the index of a whole split if there is time to make it, or else the survey's index of a sample."""
        surveyed = self.survey.indexes.get(name)
        if surveyed and (surveyed.seconds > deadline.seconds_left or surveyed.is_whole):
            return surveyed.index
        if deadline.has_passed:
            return None
        source = surveyed.source if surveyed else replace(self.survey.source, split=name, classes=[])
        return reader_of(source.kind).index(self.tree, replace(source, samples=self._most_indexed(), at_most=True))

    def _most_indexed(self) -> int | None:
        if self.effort.is_unlimited or not self.tree.remote:
            return None
        fetches_each_sample = self.survey.packed or self.survey.source.kind == "yolo"  # YOLO's labels are files
        return LISTED_IN_A_BUCKET if fetches_each_sample else MOST_NAMES_IN_A_BUCKET

    def _enter(self, index: Index, split: ListedSplit, number: int, deadline: Deadline) -> None:
        split.samples = index.count
        split.is_estimate = bool(index.counted)
        split.has_labels = index.learns_classes or index.classes != [UNLABELLED]
        per_label = Counter[int]()
        seen = 0
        has_ended = False
        with self.effort.progress_bar(f"listing {split.name}".strip(), index.count) as bar:
            for sample in index.images():
                if seen == self.effort.most_samples or deadline.has_passed:
                    break
                if split.has_labels:
                    per_label.update(labels_of(sample.target))
                self._enter_sample(sample, split, number)
                seen += 1
                bar.update()
            else:
                has_ended = True

        # A layout of shards corrects its count while they are read.
        split.samples = max(index.count, seen if has_ended else seen + 1)
        split.is_estimate = bool(index.counted)
        split.class_names = _class_names(index, has_ended, self.survey.packed)
        if split.has_labels and split.class_names:
            for label, count in (index.per_class or per_label).items():
                split.per_class[split.class_names[label]] += count
            is_whole = has_ended and not index.counted and seen == split.samples
            split.has_all_classes = is_whole or bool(index.per_class)
        if self._has_only_a_placeholder(split):
            split.has_labels = False
            split.class_names = None

    def _has_only_a_placeholder(self, split: ListedSplit) -> bool:
        """Returns whether a split's only class is a new one, as in test/unknown/. ImageFolder needs such a folder."""
        source = self.survey.source
        is_new = set(split.per_class).isdisjoint(source.classes)
        return source.task == "classification" and split.name != source.split and len(split.per_class) == 1 and is_new

    def _enter_sample(self, sample: Sample, split: ListedSplit, number: int) -> None:
        try:
            identified = self._identify(sample)
        except (OSError, ValueError):  # a name with a null character gives the latter
            split.unreadable += 1
            return
        if identified:
            label = sample.target.get("label") if split.has_labels else None
            self.ledger.add_sample(number, label, sample.name, identified.size, identified.identity)

    def _identify(self, sample: Sample) -> Identified | None:
        """Returns None if that would take too many requests. Raises `OSError` if the sample is missing or damaged."""
        if sample.fault:
            raise OSError(sample.fault)
        if sample.data is not None:
            return self._identify_row(sample.data)
        if isinstance(self.tree, Bucket):
            return self._identify_object(self.tree, sample.name)
        return _identify_file(self.tree.location(sample.name))

    def _identify_row(self, data: bytes) -> Identified:
        identity = hashlib.sha256(data).digest()[:HASH_BYTES]
        if self.ledger.note_row(identity) and is_blank(data, self.survey.source.medium):
            self.ledger.add_blank(identity)
        return Identified(len(data), identity)

    def _identify_object(self, bucket: Bucket, name: str) -> Identified | None:
        """Takes an object's size and ETag from its folder's listing, which needs one request for a thousand."""
        folder = parent_of(name)
        may_list = self.effort.is_unlimited or len(self._listed_folders) < MOST_FOLDERS_IN_A_BUCKET
        if not bucket.has_listed(name) and folder not in self._listed_folders and may_list:
            self._listed_folders.add(folder)
            for _ in islice(bucket.walk(folder), None if self.effort.is_unlimited else MOST_NAMES_IN_A_BUCKET):
                pass
        if bucket.has_listed(name):
            size, etag = bucket.stamp(name)
            return Identified(size, f"{size} {etag or name}".encode())
        if self.effort.is_unlimited:
            raise FileNotFoundError(name)
        return None


def split_names(survey: Survey) -> list[str]:
    """Returns the splits to check, starting with the one that is read. Other lists of all samples are left out."""
    chosen = survey.source.split
    return [chosen, *(name for name in survey.splits if name != chosen and not holds_everything(name))]


def _identify_file(path: str) -> Identified:
    status = os.stat(as_path(path))  # noqa: PTH116  (pathlib is slower)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is not a file")
    # Some network file systems have no inodes, or reuse their numbers. So the size and the time must agree too.
    identity = f"{status.st_dev:x} {status.st_ino or path!a} {status.st_size:x} {status.st_mtime_ns:x}"
    return Identified(status.st_size, identity.encode())


def _class_names(index: Index, has_ended: bool, is_packed: bool) -> list[str] | None:
    """Returns the class of each label that the samples had. Shards tell that only at the end of a pass."""
    if not (index.learns_classes and is_packed):
        return index.classes
    if not has_ended or index.relabel is None:
        return None
    return [index.classes[label] for label in index.relabel]
