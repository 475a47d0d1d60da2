"""Comparing what a resumed loader delivered with the run that wasn't stopped.

In the functions here, `wanted` is the epochs of that run from the stop's epoch on. `before` is what the stop's epoch
had delivered by the stop, and `after` is the epochs of the resumed run. `expected` is the samples in an epoch.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from loaderbench.schema.resuming import Batches, Case, Verdict

# The time to resume "grows" if a later stop adds more than this share of the time that it took to reach that stop.
GROWS = 0.25
# The time to a first batch varies by the larger of these.
NOISE_S = 0.15
NOISE_SHARE = 0.3

Epoch = Sequence[Batches]  # by rank


class Miscount(NamedTuple):
    """How many samples an epoch lacks, and how many it has again."""

    lost: int
    repeated: int

    @property
    def total(self) -> int:
        return self.lost + self.repeated


class LaterStop(NamedTuple):
    first_batch_s: float  # how long the resumed loader took to give a batch
    reached_s: float  # how long the run that wasn't stopped took to get to the stop


def miscount(epoch: Epoch, expected: int) -> Miscount:
    seen = Counter[int]()
    for batches in epoch:
        seen.update(chain.from_iterable(batches))
    return Miscount(lost=max(expected - len(seen), 0), repeated=seen.total() - len(seen))


def judge(name: str, wanted: Sequence[Epoch], before: Epoch, after: Sequence[Epoch], expected: int) -> Case:
    """Judges a loader that went on with the same workers and ranks, and so should give the very same batches."""
    stopped_epoch = [done + rest for done, rest in zip(before, after[0], strict=True)]
    delivered = [stopped_epoch, *after[1:]]
    case = _judge_counts(name, wanted, delivered, expected, global_batch=0)
    same_batches = [list(epoch) for epoch in wanted] == [list(epoch) for epoch in delivered]
    if case.verdict == Verdict.EXACT and not same_batches:
        case.verdict = Verdict.REORDERED
    _fail_if_ranks_are_uneven(case, after)
    return case


def judge_elsewhere(
    name: str, wanted: Sequence[Epoch], before: Epoch, after: Sequence[Epoch], expected: int, batch_size: int
) -> Case:
    """Judges a loader that went on with other workers or ranks, so that only its ids count, and not their order."""
    ranks = len(after[0])
    global_batch = ranks * batch_size if ranks > 1 else 0
    stopped_epoch = [*before, *after[0]]
    case = _judge_counts(name, wanted, [stopped_epoch, *after[1:]], expected, global_batch)
    _fail_if_ranks_are_uneven(case, after)
    return case


def _judge_counts(
    name: str, wanted: Sequence[Epoch], delivered: Sequence[Epoch], expected: int, global_batch: int
) -> Case:
    """Counts the samples that were lost or repeated because of the stop.

    Ranks drop or repeat a few samples to stay in step, so two things are not counted: the losses and repeats that the
    run that wasn't stopped has too, and an epoch that only drops, or only repeats, fewer than `global_batch` samples.
    """
    lost = 0
    repeated = 0
    remarks = []
    for number, (wanted_epoch, delivered_epoch) in enumerate(zip(wanted, delivered, strict=True)):
        usual = miscount(wanted_epoch, expected)
        actual = miscount(delivered_epoch, expected)
        extra = Miscount(lost=max(actual.lost - usual.lost, 0), repeated=max(actual.repeated - usual.repeated, 0))
        if extra.total == 0:
            continue
        if actual.total < global_batch and not (actual.lost and actual.repeated):
            remarks.append(f"{actual.total} {'dropped' if actual.lost else 'repeated'} to even out the ranks")
            continue
        lost += extra.lost
        repeated += extra.repeated
        if number > 0:
            remarks.append(f"{extra.lost:,} lost and {extra.repeated:,} repeated in the epoch after")
    verdict = Verdict.LOSSY if lost or repeated else Verdict.EXACT
    distinct_remarks = dict.fromkeys(remarks)
    return Case(name=name, verdict=verdict, lost=lost, repeated=repeated, remark="; ".join(distinct_remarks))


def _fail_if_ranks_are_uneven(case: Case, after: Sequence[Epoch]) -> None:
    for epoch in after:
        steps = [len(batches) for batches in epoch]
        if len(set(steps)) > 1:
            remark = f"its ranks take {steps} steps, so training would hang"
            case.remark = f"{case.remark}; {remark}" if case.remark else remark
            case.verdict = Verdict.LOSSY
            return


def worst(cases: Sequence[Case]) -> Case:
    """Returns the first of the worst cases. A refusal to go on with other workers or ranks doesn't count."""
    best_to_worst = list(Verdict)
    tried = [case for case in cases if case.verdict != Verdict.UNSUPPORTED]
    return max(tried, key=lambda case: (best_to_worst.index(case.verdict), case.lost + case.repeated))


def growth(early_s: float, later: Sequence[LaterStop]) -> str:
    """Returns whether the time to resume "grows" with the position in the epoch, is "flat", or is "not known".

    `early_s` is the time to the first batch after an early stop.
    """
    noise_s = max(NOISE_S, NOISE_SHARE * early_s)
    extra_s = median(first_batch_s - early_s for first_batch_s, _ in later)
    growing_s = GROWS * median(reached_s for _, reached_s in later)
    if extra_s > max(growing_s, noise_s):
        return "grows"
    return "flat" if growing_s > noise_s else "not known"
