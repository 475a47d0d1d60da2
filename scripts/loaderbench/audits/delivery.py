"""The audit that every sample arrives once in an epoch, in full batches, and that the ranks stay in step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

from loaderbench.audits.base import Audit, Batches, Case, first_id
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult


@dataclass(frozen=True)
class Errors:
    """How the ids of one epoch, over all ranks, differ from those that were expected."""

    missing: int
    duplicates: int
    unexpected: int

    @property
    def total(self) -> int:
        return self.missing + self.duplicates + self.unexpected


class Delivery(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.epochs: list[list[int]] = []  # the ids of each epoch
        self.steps: list[int] = []  # the number of batches in each epoch
        self.batch_sizes: set[int] = set()

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.augmented  # the pass without random steps reads only part of an epoch

    def epoch(self, batches: Batches) -> None:
        ids = list(chain.from_iterable(batches))
        self.epochs.append(ids)
        self.steps.append(len(batches))
        self.batch_sizes.update(len(batch) for batch in batches)
        short = sum(len(batch) != self.case.batch_size for batch in batches)
        if short > max(self.case.workers, 1) and not self.case.by_duration:  # each worker may end on a short batch
            message = f"{short} batches of an epoch are short of {self.case.batch_size}"
            self.fault(Code.SHORT_BATCHES, message, first_id(ids))

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        epochs = zip(*(rank.epochs for rank in ranks), strict=True)
        worst = max(map(self._errors_in, epochs), key=lambda errors: errors.total)
        expected = len(self.case.expected)
        result.missing = worst.missing
        result.duplicates = worst.duplicates
        result.unexpected = worst.unexpected
        result.expected = expected
        result.delivered = expected - worst.missing + worst.duplicates + worst.unexpected
        result.batch_sizes = sorted(set().union(*(rank.batch_sizes for rank in ranks)), reverse=True)

        excused = result.delivered > 0 and self._only_evens_out(worst, len(ranks))
        if worst.missing and not excused:
            result.findings.append(Finding(Code.MISSING, f"{worst.missing} of {expected} samples missing in an epoch"))
        if worst.duplicates and not excused:
            result.findings.append(Finding(Code.DUPLICATES, f"{worst.duplicates} duplicates in an epoch"))
        if worst.unexpected:
            result.findings.append(Finding(Code.UNEXPECTED, f"{worst.unexpected} samples that were not asked for"))
        steps = [rank.steps for rank in ranks]
        if any(rank_steps != steps[0] for rank_steps in steps):
            result.findings.append(Finding(Code.UNEVEN_RANKS, f"ranks take unequal numbers of steps: {steps}"))

    def _errors_in(self, ids_by_rank: Sequence[list[int]]) -> Errors:
        seen = Counter(chain.from_iterable(ids_by_rank))
        return Errors(
            missing=len(self.case.expected - seen.keys()),
            duplicates=seen.total() - len(seen),
            unexpected=len(seen.keys() - self.case.expected),
        )

    def _only_evens_out(self, errors: Errors, ranks: int) -> bool:
        """Returns whether the ranks only pad or only drop, by less than a global batch, to stay in step."""
        if ranks == 1 or (errors.missing and errors.duplicates):
            return False
        return errors.missing + errors.duplicates < ranks * self.case.batch_size
