"""Each epoch has a new order, and mixes data that is sorted by class."""

import math
import random
from collections.abc import Sequence
from itertools import chain, pairwise, zip_longest
from statistics import fmean
from typing import Self

import numpy as np

from loaderbench.audits.base import Audit, Case
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.index import is_sorted_by_class

LOWEST_SHUFFLE_SCORE = 0.5
FEWEST_TO_JUDGE = 16  # with fewer samples a true shuffle can look like none
PAIR_NOISE = math.sqrt(0.4)  # in a full shuffle, the mean distance of n pairs has a relative error of this over √n
ERRORS_ALLOWED = 3

Batches = list[list[int]]


class Order(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.epochs: list[Batches] = []

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.augmented

    def epoch(self, batches: Batches) -> None:
        self.epochs.append(batches)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        orders = [[list(chain(*batches)) for batches in rank.epochs] for rank in ranks]
        places = self._sorted_places()
        scores = [self._score(epoch, places) for epoch in zip(*(rank.epochs for rank in ranks), strict=True)]
        known = [score for score in scores if score is not None]
        if not known or max(map(len, chain(*orders))) < FEWEST_TO_JUDGE:
            result.not_checked.append(
                Finding(Code.NOT_CHECKED, f"the order, with fewer than {FEWEST_TO_JUDGE} samples")
            )
            return
        if any(repeats_order(*own[:2]) for own in orders):
            result.findings.append(
                Finding(Code.SAME_ORDER_EVERY_EPOCH, "the second epoch repeats the first one's order")
            )
        if self.case.users_order and len(self.case.dataset.classes) == 1:
            result.not_checked.append(Finding(Code.NOT_CHECKED, "how well your shards are mixed, with no classes"))
            return
        result.shuffle_score = score = fmean(known)
        if score < LOWEST_SHUFFLE_SCORE and self.case.by_duration and score > self._score_by_duration() / 2:
            message = "how well it is mixed, as recordings of like durations lie together in your data"
            result.not_checked.append(Finding(Code.NOT_CHECKED, message))
        elif score < LOWEST_SHUFFLE_SCORE:
            message = f"class-sorted data is barely mixed (shuffle score {score:.2f})"
            message += "; `as_is: false` on the dataset gives it mixed shards" * self.case.users_order
            result.findings.append(Finding(Code.POORLY_SHUFFLED, message))

    def _score_by_duration(self) -> float:
        """Of batches of like durations in a random order, which is as good as those can get."""
        ids = sorted(self.case.expected, key=lambda each: (self.case.entries[each].target["length"], each))
        batches = [ids[start : start + self.case.batch_size] for start in range(0, len(ids), self.case.batch_size)]
        return self._score([random.Random(0).sample(batches, len(batches))], {}) or 0

    def _sorted_places(self) -> dict[int, int]:
        """Where each sample would be in the dataset if that were sorted by class. Empty if it is so already."""
        entries = self.case.entries
        if not self.case.users_order or is_sorted_by_class([entry.target["label"] for entry in entries]):
            return {}
        by_class = sorted(entries, key=lambda entry: (entry.target["label"], entry.hash))
        return {entry.id: place for place, entry in enumerate(by_class)}

    def _score(self, batches_by_rank: Sequence[Batches], places: dict[int, int]) -> float | None:
        """Gradients are averaged over the ranks, so a step is one batch of each."""
        steps = [list(chain(*batches)) for batches in zip_longest(*batches_by_rank, fillvalue=())]
        expected = {places.get(each, each) for each in self.case.expected}
        return shuffle_score(expected, [places.get(each, each) for each in chain(*steps)], list(map(len, steps)))


def repeats_order(first: list[int], second: list[int]) -> bool:
    """Compares neighbours, not places, so that workers finishing in another order don't pass as a shuffle."""
    if len(first) < FEWEST_TO_JUDGE:
        return False
    return len(set(pairwise(first)) & set(pairwise(second))) > 0.6 * (len(first) - 1)


def shuffle_score(expected: set[int], order: list[int], step_sizes: Sequence[int] = ()) -> float | None:
    """How well class-sorted input gets mixed: 0 for not at all, 1 for as well as by a full shuffle.

    A shuffle scatters the dataset's neighbours over the epoch, and fills each step from all over the dataset. The score
    is the worse of the two, as either can hold alone: workers that each shuffle one sorted shard do only the first,
    and sorted shards that are interleaved do only the second. Without `step_sizes` the epoch is one step.
    """
    ids, arrivals = np.unique(np.array(order, np.int64), return_index=True)  # the first, if ranks pad with repeats
    arrivals = arrivals[np.isin(ids, list(expected))]
    if len(arrivals) < FEWEST_TO_JUDGE:
        return None
    steps = np.searchsorted(np.cumsum(step_sizes), arrivals, side="right")
    return min(_scatter_of_neighbours(arrivals.argsort().argsort()), _spread_of_steps(steps))


def _scatter_of_neighbours(arrivals: np.ndarray) -> float:
    """How far apart in the epoch two samples arrive that are next to each other in the dataset."""
    return _share_of_full_shuffle(np.abs(np.diff(arrivals)).mean(), len(arrivals), pairs=len(arrivals) - 1)


def _spread_of_steps(steps: np.ndarray) -> float:
    """How far apart in the dataset two samples of one step lie. `steps` has each sample's, in the dataset's order."""
    places_by_step = np.split(steps.argsort(kind="stable"), np.bincount(steps).cumsum())
    if not (groups := [places for places in places_by_step if len(places) > 1]):
        return 1.0
    sizes = [len(places) for places in groups]
    distance = fmean([_mean_distance(places) for places in groups], sizes)
    # Steps count by their samples, so the pairs of a short one weigh more, and add more noise.
    pairs = sum(sizes) ** 2 / sum(2 * size / (size - 1) for size in sizes)
    return _share_of_full_shuffle(distance, len(steps), pairs)


def _mean_distance(ascending: np.ndarray) -> float:
    """Over all pairs, without forming them."""
    count = len(ascending)
    return float((ascending * np.arange(1.0 - count, count, 2)).sum() / math.comb(count, 2))


def _share_of_full_shuffle(distance: float, samples: int, pairs: float) -> float:
    """0 for a mean distance of 1, which is the least, and 1 from where an unlucky full shuffle would be."""
    unlucky = (samples + 1) / 3 * (1 - ERRORS_ALLOWED * PAIR_NOISE / math.sqrt(pairs))
    return 1.0 if distance >= unlucky else float((distance - 1) / (unlucky - 1))
