"""Checks on which ids arrive, and in what order."""

from collections import Counter
from itertools import pairwise

import numpy as np

LOWEST_SHUFFLE_SCORE = 0.25
FEWEST_TO_JUDGE = 16  # with fewer samples a true shuffle can look like none
SCORE_CLASSES = 10
SCORE_STRETCH = 32


def count_delivery(expected: set[int], delivered: list[int]) -> dict[str, int]:
    seen = Counter(delivered)
    return {
        "expected": len(expected),
        "delivered": len(delivered),
        "missing": len(expected - seen.keys()),
        "duplicates": len(delivered) - len(seen),
        "unexpected": len(seen.keys() - expected),
    }


def repeats_order(first: list[int], second: list[int]) -> bool:
    """Compares neighbours, not places, so that workers finishing in another order don't pass as a shuffle."""
    if len(first) < FEWEST_TO_JUDGE:
        return False
    return len(set(pairwise(first)) & set(pairwise(second))) > 0.6 * (len(first) - 1)


def shuffle_score(expected: set[int], order: list[int]) -> float | None:
    """How well class-sorted input gets mixed: near 0 for not at all, near 1 for a full shuffle.

    The stored order is cut into ten equal classes. The score is the chance that two samples from one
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
