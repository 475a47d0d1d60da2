"""Telling whether an epoch was for training or for validation."""

import math
from bisect import bisect_left, bisect_right

from loaderbench.profile.agent.events.loader_events import Learned
from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION, Epoch, batches_of

MOST_BACKWARDS_PER_BATCH = 4  # if more come between an epoch's batches, they are another loader's


def assign_roles(epochs: list[Epoch], learned: list[Learned]) -> None:
    """Sets the role and the counts of backward passes on one process's epochs.

    An epoch is for training if backward passes follow its batches. In a script with no backward pass, it is for
    training if gradients are on and the model is not in eval mode, unless it is sequential while another loader
    shuffles.
    """
    backwards = [event.at for event in learned if not event.is_update]
    updates = [event.at for event in learned if event.is_update]
    uses = sorted([epoch.start.began for epoch in epochs] + [batch.asked for batch in batches_of(epochs)])
    some_loader_shuffles = any(not _is_sequential(epoch) and not epoch.start.iterable for epoch in epochs)
    for epoch in epochs:
        first = epoch.batches[0]
        typical = epoch.batches[len(epoch.batches) // 2]
        last = epoch.batches[-1]
        next_use = _first_after(uses, last.got)  # of any loader
        within = _between(backwards, first.got, last.got)
        after = _between(backwards, last.got, next_use)
        if not backwards:
            is_the_unshuffled_one = some_loader_shuffles and _is_sequential(epoch)
            trains = typical.has_gradients and not typical.is_evaluating and not is_the_unshuffled_one
        elif typical.is_evaluating and updates and not _between(updates, first.got, next_use):
            trains = False  # it takes gradients of the input, as for an attack or a saliency map
        elif typical.has_gradients:
            trains = bool(within or after)
        else:  # it may be read under no_grad, for the features of a frozen model
            trains = 0 < len(within) <= MOST_BACKWARDS_PER_BATCH * len(epoch.batches)
        epoch.role = TRAINING if trains else VALIDATION
        epoch.backwards_within = len(within)
        epoch.backwards_after = len(after)
        if trains and after:
            epoch.last_learned = max(after + _between(updates, last.got, next_use))


def _first_after(times: list[float], moment: float) -> float:
    position = bisect_right(times, moment)
    return times[position] if position < len(times) else math.inf


def _between(times: list[float], start: float, end: float) -> list[float]:
    return times[bisect_left(times, start) : bisect_left(times, end)]


def _is_sequential(epoch: Epoch) -> bool:
    return epoch.start.sampler == "SequentialSampler"
