"""Whether an epoch was for training or for validation."""

from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING

from loaderbench.profile.agent.events import Learned

if TYPE_CHECKING:
    from loaderbench.profile.recording import Epoch

TRAINING, VALIDATION = "training", "validation"
MOST_PER_BATCH = 4  # backward passes; with more between two of its batches, they are another loader's


def assign_roles(epochs: list["Epoch"], learned: list[Learned]) -> None:
    """Of one process. Training is what backward passes follow; a script with none is judged by its other signs."""
    backwards, updates = ([each.at for each in learned if each.is_update == kind] for kind in (False, True))
    uses = sorted([each.start.began for each in epochs] + [batch.asked for each in epochs for batch in each.batches])
    any_shuffles = any(not _is_in_order(each) and not each.start.iterable for each in epochs)
    for epoch in epochs:
        first, usual, last = epoch.batches[0], epoch.batches[len(epoch.batches) // 2], epoch.batches[-1]
        next_use = next(iter(uses[(place := bisect_right(uses, last.got)) : place + 1]), float("inf"))
        within, after = _between(backwards, first.got, last.got), _between(backwards, last.got, next_use)
        if not backwards:
            trains = usual.has_gradients and not usual.is_evaluating and not (any_shuffles and _is_in_order(epoch))
        elif usual.is_evaluating and updates and not _between(updates, first.got, next_use):
            trains = False  # gradients of the input, as for an attack or a saliency map
        elif usual.has_gradients:
            trains = bool(within or after)
        else:  # it may be read under no_grad, for the features of a frozen model
            trains = 0 < len(within) <= MOST_PER_BATCH * len(epoch.batches)
        epoch.role, epoch.backwards = TRAINING if trains else VALIDATION, (len(within), len(after))
        if trains and after:
            epoch.last_learned = max(after + _between(updates, last.got, next_use))


def _between(times: list[float], start: float, end: float) -> list[float]:
    return times[bisect_left(times, start) : bisect_left(times, end)]


def _is_in_order(epoch: "Epoch") -> bool:
    return epoch.start.sampler == "SequentialSampler"
