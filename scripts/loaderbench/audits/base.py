"""What an audit is given, and what it does."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loaderbench.model.findings import Code, Finding
from loaderbench.model.records import AuditResult
from loaderbench.portable.dataset import Dataset, Entry

if TYPE_CHECKING:
    from loaderbench.audits.reference import Reference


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
        """To images."""
        return True

    def sample(self, sample: Sample) -> None:
        pass

    def batch(self, batch: Any) -> None:
        """Of another medium than images, in place of `sample`."""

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
