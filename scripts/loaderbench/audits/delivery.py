"""Every sample arrives once in an epoch, in full batches, and the ranks stay in step."""

from collections import Counter
from itertools import chain
from typing import Self

from loaderbench.audits.base import Audit, Case
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult


class Delivery(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.epochs: list[list[int]] = []
        self.steps: list[int] = []
        self.sizes: set[int] = set()

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.augmented

    def epoch(self, batches: list[list[int]]) -> None:
        self.epochs.append(order := list(chain.from_iterable(batches)))
        self.steps.append(len(batches))
        self.sizes.update(map(len, batches))
        short = sum(len(batch) != self.case.batch_size for batch in batches)
        if short > max(self.case.workers, 1) and not self.case.by_duration:  # each worker may end on a short batch
            message = f"{short} batches of an epoch are short of {self.case.batch_size}"
            self.fault(Code.SHORT_BATCHES, message, order[0] if order else -1)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        expected, counts = self.case.expected, []
        for orders in zip(*(rank.epochs for rank in ranks), strict=True):
            seen = Counter(chain.from_iterable(orders))
            counts.append((len(expected - seen.keys()), seen.total() - len(seen), len(seen.keys() - expected)))
        result.missing, result.duplicates, result.unexpected = missing, duplicates, unexpected = max(counts, key=sum)
        result.expected, result.delivered = len(expected), len(expected) - missing + duplicates + unexpected
        result.batch_sizes = sorted({size for rank in ranks for size in rank.sizes}, reverse=True)

        # Ranks may pad or drop to stay in step, but not both, and by less than one global batch.
        few = missing + duplicates < len(ranks) * self.case.batch_size
        evening_out = len(ranks) > 1 and few and not (missing and duplicates) and result.delivered
        steps = [rank.steps for rank in ranks]
        faults = [
            (missing and not evening_out, Code.MISSING, f"{missing} of {len(expected)} samples missing in an epoch"),
            (duplicates and not evening_out, Code.DUPLICATES, f"{duplicates} duplicates in an epoch"),
            (unexpected, Code.UNEXPECTED, f"{unexpected} samples that were not asked for"),
            (steps.count(steps[0]) < len(steps), Code.UNEVEN_RANKS, f"ranks take unequal numbers of steps: {steps}"),
        ]
        result.findings += [Finding(code, message) for found, code, message in faults if found]
