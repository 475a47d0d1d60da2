"""What an audit is given, and what it does."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Dataset, Entry

if TYPE_CHECKING:
    from loaderbench.audits.reference import Reference
    from loaderbench.toolkit.api import Feed, Request


class Comparison(StrEnum):
    """How pixels are held against the transform."""

    OUTCOMES = "image by image"  # the paper's has so few that each can be tried
    SEEDED = "image by image, seeded"
    DISTRIBUTION = "by distribution"


@dataclass
class Case:
    dataset: Dataset
    entries: list[Entry]
    expected: set[int]
    batch_size: int
    workers: int
    comparison: Comparison = Comparison.OUTCOMES
    reference: "Reference | None" = None  # for any transform but the paper's
    augmented: bool = True
    users_order: bool = False  # it streams the user's own shards, which may be mixed already
    originals: Dataset | None = None  # if `dataset` is a shrunk copy
    ranks: int = 1
    by_duration: bool = False  # its batches hold any number of samples


@dataclass
class Sample:
    entry: Entry
    labels: list[int]
    boxes: Any  # for detection
    image: np.ndarray | None  # only some are looked at


class Audit:
    """Each rank's instance sees that rank's samples. Then one of them judges what all have seen."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.faults: dict[Finding, int] = {}  # the first id on which each was seen

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "case"}

    @classmethod
    def applies(cls, case: Case) -> bool:
        return True

    def sample(self, sample: Sample) -> None:
        pass

    def epoch(self, batches: list[list[int]]) -> None:
        """The ids of a whole epoch."""

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        """Add to `findings` or `not_checked`. Those passed to `fault` are added already."""

    def fault(self, code: Code, message: str, sample_id: int) -> None:
        self.faults.setdefault(Finding(code, message), sample_id)

    def conclude(self, ranks: list[Self], result: AuditResult) -> None:
        for found, sample_id in {found: first for rank in ranks for found, first in rank.faults.items()}.items():
            if not any(each.message.startswith(found.message) for each in result.findings):
                result.findings.append(Finding(found.code, f"{found.message} (first on sample {sample_id})"))
        self.judge(ranks, result)


class BatchAudit(Audit):
    """Of another medium than images. It sees whole batches in place of samples."""

    @classmethod
    def applies(cls, case: Case) -> bool:
        """Its medium chooses it."""
        return False

    def batch(self, batch: Any) -> None:
        raise NotImplementedError


def describe_feed(feed: "Feed", request: "Request", result: AuditResult) -> None:
    result.notes, result.operators, result.filter_method = feed.notes, feed.operators, request.filter_method
    result.gpu_decodes, result.has_state = feed.gpu_decodes, bool(feed.state_dict)
    result.steps = feed.operators or request.transform.where
