"""Holding what a resumed loader delivered against the run that wasn't stopped."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from loaderbench.schema.resuming import Batches, Case, Verdict

GROWS = 0.25  # of the time that it took to read that far
NOISE_S, NOISE_SHARE = 0.15, 0.3  # of the time to a first batch

Epoch = Sequence[Batches]  # by rank


class Surplus(NamedTuple):
    lost: int
    repeated: int


def surplus(epoch: Epoch, expected: int) -> Surplus:
    seen = Counter(chain.from_iterable(chain.from_iterable(epoch)))
    return Surplus(max(expected - len(seen), 0), seen.total() - len(seen))


def judge(name: str, wanted: Sequence[Epoch], before: Epoch, after: Sequence[Epoch], expected: int) -> Case:
    """With the same workers and ranks. `before` is what its first epoch had delivered by the stop."""
    whole = [[done + rest for done, rest in zip(before, after[0], strict=True)], *after[1:]]
    case = _counted(name, wanted, whole, expected, 0)
    if case.verdict == Verdict.EXACT and [list(epoch) for epoch in wanted] != [list(epoch) for epoch in whole]:
        case.verdict = Verdict.REORDERED
    return _with_uneven_ranks(case, after)


def judge_elsewhere(
    name: str, wanted: Sequence[Epoch], before: Epoch, after: Sequence[Epoch], expected: int, batch_size: int
) -> Case:
    """With other workers or ranks, so only the ids count."""
    ranks = len(after[0])
    case = _counted(name, wanted, [[*before, *after[0]], *after[1:]], expected, ranks * batch_size * (ranks > 1))
    return _with_uneven_ranks(case, after)


def _counted(name: str, wanted: Sequence[Epoch], whole: Sequence[Epoch], expected: int, global_batch: int) -> Case:
    """Ranks drop or repeat a few samples to stay in step, and those are not the stop's doing."""
    lost = repeated = 0
    remarks = []
    for number, (unstopped, epoch) in enumerate(zip(wanted, whole, strict=True)):
        usual, found = surplus(unstopped, expected), surplus(epoch, expected)
        more = Surplus(max(found.lost - usual.lost, 0), max(found.repeated - usual.repeated, 0))
        if any(more) and sum(found) < global_batch and not all(found):
            remarks.append(f"{sum(found)} {'dropped' if found.lost else 'repeated'} to even out the ranks")
        elif any(more):
            lost, repeated = lost + more.lost, repeated + more.repeated
            remarks += [f"{more.lost:,} lost and {more.repeated:,} repeated in the epoch after"] * (number > 0)
    verdict = Verdict.LOSSY if lost or repeated else Verdict.EXACT
    return Case(name=name, verdict=verdict, lost=lost, repeated=repeated, remark="; ".join(dict.fromkeys(remarks)))


def _with_uneven_ranks(case: Case, after: Sequence[Epoch]) -> Case:
    for steps in ([len(batches) for batches in epoch] for epoch in after):
        if len(set(steps)) > 1:
            case.remark = "; ".join(
                filter(None, [case.remark, f"its ranks take {steps} steps, so training would hang"])
            )
            case.verdict = Verdict.LOSSY
            break
    return case


def worst(cases: Sequence[Case]) -> Case:
    """The first of those that are as bad. A refusal to go on with other workers or ranks is none of them."""
    tried = (case for case in cases if case.verdict != Verdict.UNSUPPORTED)
    return max(tried, key=lambda case: (list(Verdict).index(case.verdict), case.lost + case.repeated))


def growth(early_s: float, later: Sequence[tuple[float, float]]) -> str:
    """`later` has the seconds to the first batch, and those that the unstopped run took to get that far."""
    noise = max(NOISE_S, NOISE_SHARE * early_s)
    extra, reached = median(seconds - early_s for seconds, _ in later), median(reached for _, reached in later)
    if extra > max(GROWS * reached, noise):
        return "grows"
    return "flat" if GROWS * reached > noise else "not known"
