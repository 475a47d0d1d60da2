"""The audit that each epoch has a new order, and that data which is sorted by class gets mixed.

`shuffle_score` measures the mixing, by distances between samples' positions in the dataset and in the epoch.
"""

import math
import random
from collections.abc import Sequence
from itertools import chain, pairwise, zip_longest
from statistics import fmean
from typing import Self

import numpy as np

from loaderbench.audits.base import Audit, Batches, Case
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.index import is_sorted_by_class

LOWEST_SHUFFLE_SCORE = 0.5
FEWEST_TO_JUDGE = 16  # with fewer samples a true shuffle can look like none
PAIR_NOISE = math.sqrt(0.4)  # in a full shuffle, the mean distance of n pairs has a relative error of PAIR_NOISE / √n
ERRORS_ALLOWED = 3  # a distance up to this many standard errors below a full shuffle's mean still scores 1
MOST_REPEATED_PAIRS = 0.6  # the share of neighbouring pairs that may recur in the next epoch


class Order(Audit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.epochs: list[Batches] = []

    @classmethod
    def applies(cls, case: Case) -> bool:
        return case.augmented  # the pass without random steps reads only part of an epoch

    def epoch(self, batches: Batches) -> None:
        self.epochs.append(batches)

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        orders_by_rank = [rank._orders() for rank in ranks]
        longest_order = max(map(len, chain.from_iterable(orders_by_rank)), default=0)
        score = self._mean_score(ranks)
        if score is None or longest_order < FEWEST_TO_JUDGE:
            message = f"the order, with fewer than {FEWEST_TO_JUDGE} samples"
            result.not_checked.append(Finding(Code.NOT_CHECKED, message))
            return
        if any(repeats_order(orders[0], orders[1]) for orders in orders_by_rank):
            message = "the second epoch repeats the first one's order"
            result.findings.append(Finding(Code.SAME_ORDER_EVERY_EPOCH, message))
        self._judge_mixing(score, result)

    def _judge_mixing(self, score: float, result: AuditResult) -> None:
        if self.case.users_order and len(self.case.dataset.classes) == 1:
            result.not_checked.append(Finding(Code.NOT_CHECKED, "how well your shards are mixed, with no classes"))
            return
        result.shuffle_score = score
        if score >= LOWEST_SHUFFLE_SCORE:
            return
        if self.case.by_duration and score > self._best_score_by_duration() / 2:
            message = "how well it is mixed, as recordings of like durations lie together in your data"
            result.not_checked.append(Finding(Code.NOT_CHECKED, message))
            return
        message = f"class-sorted data is barely mixed (shuffle score {score:.2f})"
        if self.case.users_order:
            message += "; `as_is: false` on the dataset gives it mixed shards"
        result.findings.append(Finding(Code.POORLY_SHUFFLED, message))

    def _orders(self) -> list[list[int]]:
        """Returns this rank's ids in each epoch."""
        return [list(chain.from_iterable(batches)) for batches in self.epochs]

    def _mean_score(self, ranks: list[Self]) -> float | None:
        """Returns the mean shuffle score of the epochs that are long enough to have one."""
        places = self._places_if_sorted()
        scores = []
        for batches_by_rank in zip(*(rank.epochs for rank in ranks), strict=True):
            score = self._score(batches_by_rank, places)
            if score is not None:
                scores.append(score)
        return fmean(scores) if scores else None

    def _best_score_by_duration(self) -> float:
        """Returns the best score that batching by duration allows: that of such batches in a random order."""
        entries = self.case.entries
        batch_size = self.case.batch_size
        ids = sorted(self.case.expected, key=lambda sample_id: (entries[sample_id].target["length"], sample_id))
        batches = [ids[start : start + batch_size] for start in range(0, len(ids), batch_size)]
        shuffled = random.Random(0).sample(batches, len(batches))
        return self._score([shuffled], places={}) or 0

    def _places_if_sorted(self) -> dict[int, int]:
        """Returns each id's position if the dataset were sorted by class. It is empty if the ids are the positions."""
        entries = self.case.entries
        if not self.case.users_order or is_sorted_by_class([entry.target["label"] for entry in entries]):
            return {}
        by_class = sorted(entries, key=lambda entry: (entry.target["label"], entry.hash))
        return {entry.id: place for place, entry in enumerate(by_class)}

    def _score(self, batches_by_rank: Sequence[Batches], places: dict[int, int]) -> float | None:
        """Returns one epoch's shuffle score. Gradients are averaged over the ranks, so a step is one batch of each."""
        steps = [list(chain.from_iterable(batches)) for batches in zip_longest(*batches_by_rank, fillvalue=())]
        expected = {places.get(sample_id, sample_id) for sample_id in self.case.expected}
        order = [places.get(sample_id, sample_id) for sample_id in chain.from_iterable(steps)]
        return shuffle_score(expected, order, step_sizes=[len(step) for step in steps])


def repeats_order(first: list[int], second: list[int]) -> bool:
    """Returns whether the second epoch mostly has the order of the first.

    It compares neighbours and not places, so that workers which finish in another order don't pass as a shuffle.
    """
    if len(first) < FEWEST_TO_JUDGE:
        return False
    repeated_pairs = set(pairwise(first)) & set(pairwise(second))
    return len(repeated_pairs) > MOST_REPEATED_PAIRS * (len(first) - 1)


def shuffle_score(expected: set[int], order: list[int], step_sizes: Sequence[int] = ()) -> float | None:
    """Returns how well class-sorted input gets mixed: 0 for not at all, and 1 for as well as by a full shuffle.

    A shuffle scatters the dataset's neighbours over the epoch, and fills each step from all over the dataset. The score
    is the worse of the two, as either can hold alone: workers that each shuffle one sorted shard do only the first,
    and sorted shards that are interleaved do only the second. Without `step_sizes` the epoch is one step.
    """
    # For each sample, in the dataset's order, its place in the epoch. If ranks pad with repeats, the first counts.
    ids, arrivals = np.unique(np.array(order, np.int64), return_index=True)
    arrivals = arrivals[np.isin(ids, list(expected))]
    if len(arrivals) < FEWEST_TO_JUDGE:
        return None
    steps = np.searchsorted(np.cumsum(step_sizes), arrivals, side="right")
    places_without_gaps = arrivals.argsort().argsort()
    return min(_scatter_of_neighbours(places_without_gaps), _spread_of_steps(steps))


def _scatter_of_neighbours(arrivals: np.ndarray) -> float:
    """Scores how far apart in the epoch two samples arrive that are next to each other in the dataset."""
    distance = np.abs(np.diff(arrivals)).mean()
    return _share_of_full_shuffle(distance, len(arrivals), pairs=len(arrivals) - 1)


def _spread_of_steps(steps: np.ndarray) -> float:
    """Scores how far apart in the dataset two samples of one step lie.

    `steps` has each sample's step, in the dataset's order.
    """
    places_by_step = np.split(steps.argsort(kind="stable"), np.bincount(steps).cumsum())
    groups = [places for places in places_by_step if len(places) > 1]
    if not groups:
        return 1.0
    sizes = [len(places) for places in groups]
    distance = fmean([_mean_distance(places) for places in groups], sizes)
    # Steps count by their samples, so the pairs of a short one weigh more, and add more noise.
    pairs = sum(sizes) ** 2 / sum(2 * size / (size - 1) for size in sizes)
    return _share_of_full_shuffle(distance, len(steps), pairs)


def _mean_distance(ascending: np.ndarray) -> float:
    """Returns the mean distance over all pairs of these sorted numbers, without forming the pairs."""
    count = len(ascending)
    # Each number is added once for every smaller one, and subtracted once for every larger one.
    times_counted = np.arange(1.0 - count, count, 2)
    return float((ascending * times_counted).sum() / math.comb(count, 2))


def _share_of_full_shuffle(distance: float, samples: int, pairs: float) -> float:
    """Scales a mean distance to a score from 0 to 1.

    No shuffling gives a distance of 1, which scores 0. The distance of an unlucky full shuffle, or more, scores 1.
    """
    full_shuffle = (samples + 1) / 3
    unlucky = full_shuffle * (1 - ERRORS_ALLOWED * PAIR_NOISE / math.sqrt(pairs))
    return 1.0 if distance >= unlucky else float((distance - 1) / (unlucky - 1))
