"""Each epoch has a new order, and mixes data that is sorted by class."""

from itertools import pairwise
from statistics import fmean
from typing import Self

import numpy as np

from loaderbench.audits.base import Audit, Case
from loaderbench.model.findings import Code, Finding
from loaderbench.model.records import AuditResult

LOWEST_SHUFFLE_SCORE = 0.25
FEWEST_TO_JUDGE = 16  # with fewer samples a true shuffle can look like none
SCORE_CLASSES = 10
SCORE_STRETCH = 32


class Order(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.orders: list[list[int]] = []

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.augmented

    def epoch(self, batches: list[list[int]]) -> None:
        self.orders.append([sample_id for batch in batches for sample_id in batch])

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        scores = [shuffle_score(self.case.expected, order) for rank in ranks for order in rank.orders]
        if not (known := [score for score in scores if score is not None]):
            result.not_checked.append(
                Finding(Code.NOT_CHECKED, f"the order, with fewer than {FEWEST_TO_JUDGE} samples")
            )
            return
        result.shuffle_score = score = fmean(known)
        if any(repeats_order(*rank.orders[:2]) for rank in ranks):
            result.findings.append(
                Finding(Code.SAME_ORDER_EVERY_EPOCH, "the second epoch repeats the first one's order")
            )
        if score < LOWEST_SHUFFLE_SCORE:
            message = f"class-sorted data is barely mixed (shuffle score {score:.2f})"
            result.findings.append(Finding(Code.POORLY_SHUFFLED, message))


def repeats_order(first: list[int], second: list[int]) -> bool:
    """Compares neighbours, not places, so that workers finishing in another order don't pass as a shuffle."""
    if len(first) < FEWEST_TO_JUDGE:
        return False
    return len(set(pairwise(first)) & set(pairwise(second))) > 0.6 * (len(first) - 1)


def shuffle_score(expected: set[int], order: list[int]) -> float | None:
    """How well class-sorted input gets mixed: near 0 for not at all, near 1 for a full shuffle.

    The dataset's order is cut into ten equal classes. The score is the chance that two samples from one
    stretch of 32 delivered differ in class, over that chance for a full shuffle.
    """
    if len(order) < FEWEST_TO_JUDGE or len(expected) < FEWEST_TO_JUDGE:
        return None
    classes = np.searchsorted(sorted(expected), order) * SCORE_CLASSES // len(expected)
    stretches = np.array_split(classes, max(len(classes) // SCORE_STRETCH, 1))
    everything = np.arange(len(expected)) * SCORE_CLASSES // len(expected)
    return float(np.mean([_chance_to_differ(stretch) for stretch in stretches]) / _chance_to_differ(everything))


def _chance_to_differ(classes: np.ndarray) -> float:
    counts = np.bincount(classes)
    return float(1 - (counts * (counts - 1)).sum() / (len(classes) * (len(classes) - 1)))
