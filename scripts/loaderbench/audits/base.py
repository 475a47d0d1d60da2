"""The base classes of all audits, and what they are given."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Dataset, Entry

if TYPE_CHECKING:  # these need torch
    from loaderbench.audits.reference import Reference
    from loaderbench.toolkit.api import Feed, Request

NO_SAMPLE = -1  # the id that is reported for a fault which belongs to no one sample

Batches = list[list[int]]  # the ids in each batch of one rank's epoch
Reader = Callable[["Request"], "Feed"]  # an adapter's `read`


class Comparison(StrEnum):
    """How the delivered pixels are compared with the transform."""

    OUTCOMES = "image by image"  # the paper's transform has so few outcomes that each can be tried
    SEEDED = "image by image, seeded"
    DISTRIBUTION = "by distribution"


@dataclass
class Case:
    """What the loader was asked to deliver."""

    dataset: Dataset
    entries: list[Entry]  # all of the dataset's, by id
    expected: set[int]  # the ids that pass the filter
    batch_size: int
    workers: int
    comparison: Comparison = Comparison.OUTCOMES
    reference: "Reference | None" = None  # for any transform but the paper's
    augmented: bool = True  # false in the pass that has the random steps off
    users_order: bool = False  # the loader streams the user's own shards, whose order may already be shuffled
    originals: Dataset | None = None  # the dataset before any shrinking; set for text, audio and video
    ranks: int = 1
    by_duration: bool = False  # batches are filled to a duration, so they hold any number of samples

    def has(self, sample_id: int) -> bool:
        """Returns whether the dataset has this id. Any other id is counted as unexpected, and not looked at."""
        return 0 <= sample_id < len(self.entries)


@dataclass
class Sample:
    """One image, as the loader delivered it."""

    entry: Entry
    labels: list[int]
    boxes: Any  # None but for detection
    image: np.ndarray | None  # None for most, as only some images are compared


class Audit:
    """One check of a loader.

    Each rank has its own instance, which sees that rank's samples. The instances are then pickled and gathered, and one
    of them judges what all have seen.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        self.faults: dict[Finding, int] = {}  # for each fault, the first id on which it was seen

    def __getstate__(self) -> dict[str, object]:
        """Leaves the case out, which is large, and which every rank has."""
        return {name: value for name, value in vars(self).items() if name != "case"}

    @classmethod
    def applies(cls, case: Case) -> bool:
        return True

    def sample(self, sample: Sample) -> None:
        """Is shown each image as it arrives."""

    def epoch(self, batches: Batches) -> None:
        """Is shown the ids of an epoch when it has ended."""

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        """Adds to the result's `findings` or `not_checked`. What was passed to `fault` has been added already."""

    def fault(self, code: Code, message: str, sample_id: int) -> None:
        """Notes a fault. It is reported once, however many samples have it."""
        self.faults.setdefault(Finding(code, message), sample_id)

    def conclude(self, ranks: list[Self], result: AuditResult) -> None:
        """Puts what the instances of all ranks have found into the result."""
        faults: dict[Finding, int] = {}
        for rank in ranks:
            faults |= rank.faults
        for fault, sample_id in faults.items():
            is_reported = any(finding.message.startswith(fault.message) for finding in result.findings)
            if not is_reported:
                result.findings.append(Finding(fault.code, f"{fault.message} (first on sample {sample_id})"))
        self.judge(ranks, result)


class BatchAudit(Audit):
    """The audit of the content of text, audio or video. It sees whole batches in place of samples."""

    @classmethod
    def applies(cls, case: Case) -> bool:
        """Returns false, as it is never run on images. media_batches.py chooses it by its medium."""
        return False

    @classmethod
    def for_request(cls, case: Case, request: "Request") -> Self:
        return cls(case)

    def adapt_request(self, request: "Request") -> "Request":
        """Returns the request that the loader is built from."""
        return request

    def adapt_reader(self, read: Reader) -> Reader:
        """Returns the function that the loader is built with."""
        return read

    def start_epoch(self) -> None:
        """Is called before the loader is asked for each epoch."""

    def batch(self, batch: Any) -> None:
        """Is shown each batch as it arrives."""
        raise NotImplementedError

    def delivered_ids(self, batches: Batches) -> Batches:
        """Returns the ids that the loader has delivered in this epoch, given those that its batches carried."""
        return batches


def first_id(ids: list[int]) -> int:
    """Returns the id on which a fault of a whole batch is reported."""
    return ids[0] if ids else NO_SAMPLE


def describe_feed(feed: "Feed", request: "Request", result: AuditResult) -> None:
    """Copies what the adapter says about its loader into the result."""
    result.notes = feed.notes
    result.operators = feed.operators
    result.filter_method = request.filter_method
    result.gpu_decodes = feed.gpu_decodes
    result.has_state = bool(feed.state_dict)
    result.steps = feed.operators or request.transform.where
