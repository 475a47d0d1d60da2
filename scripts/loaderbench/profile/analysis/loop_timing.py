"""How the loop's time divides into waiting for batches and its own work."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from statistics import fmean, median
from typing import NamedTuple

from loaderbench.profile.agent.events.loader_events import CLOSELY_WATCHED
from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader, delivered_fetches_of

WARM_UP_STEPS = 2  # of the first epoch, in which a model is compiled or tuned
FEWEST_STEPS = 2


class CpuTimes(NamedTuple):
    thread_s: float
    process_s: float
    queued_s: float  # waiting for a core; NaN if Linux doesn't tell


@dataclass
class Step:
    """The wait for one batch, and the work that the loop then did."""

    asked: float
    wait_s: float
    work_s: float | None  # None if the work wasn't seen, or had another loader's epoch in it
    cpu: CpuTimes | None  # during the work


@dataclass
class EpochSteps:
    """An epoch's steps. The first step's wait includes all that the epoch's start and end cost."""

    steps: list[Step]
    is_over: bool


@dataclass(frozen=True)
class LoopTiming:
    """A loader's typical epoch."""

    start_s: float
    wait_s: float  # for a batch other than the first
    work_s: float
    batches: float  # in an epoch; those that were seen, if its length isn't known
    knows_length: bool
    samples_per_batch: float  # of all ranks
    steps: list[Step]  # those whose work is known

    @property
    def waiting_s(self) -> float:
        return self.start_s + (self.batches - 1) * self.wait_s

    @property
    def epoch_s(self) -> float:
        return self.waiting_s + self.batches * self.work_s

    @property
    def waiting_fraction(self) -> float:
        return self.waiting_s / self.epoch_s

    @property
    def period_s(self) -> float:
        """The time from one batch to the next."""
        return self.wait_s + self.work_s


def steps_of(epoch: Epoch, interruptions: list[float]) -> list[Step]:
    """Returns an epoch's steps. `interruptions` are the sorted times at which other loaders' epochs began."""

    def idle_part(asked: float, seconds: float) -> float:
        """Returns how much of a wait counts. On a GPU, that is only the time in which it had nothing to do."""
        return max(min(epoch.gpu_idle.get(asked, seconds), seconds), 0.0)

    steps = []
    for batch, following in zip(epoch.batches, [*epoch.batches[1:], epoch.end], strict=True):
        in_next_s = batch.got - batch.asked - batch.watching_s
        step = Step(asked=batch.asked, wait_s=idle_part(batch.asked, in_next_s), work_s=None, cpu=None)
        if following and bisect_left(interruptions, batch.got) == bisect_left(interruptions, following.asked):
            step.work_s = following.asked - batch.got + in_next_s - step.wait_s
        if following and following.cpu_times:
            step.cpu = CpuTimes(*following.cpu_times)
        steps.append(step)

    start_and_end_s = idle_part(epoch.start.began, epoch.start.ready - epoch.start.began)
    work_after_end_s = 0.0  # there is some if the loop reads ahead
    if epoch.end:
        start_and_end_s += idle_part(epoch.end.asked, epoch.end.got - epoch.end.asked)
        work_after_end_s = max(epoch.last_learned - epoch.end.got, 0)
    steps[0].wait_s += start_and_end_s
    if "accelerate" in epoch.start.libraries:  # it reads one batch ahead, so the first step is empty
        steps[0].work_s = work_after_end_s or None
        steps[0].cpu = None
    elif steps[-1].work_s is not None:
        steps[-1].work_s += work_after_end_s
    return steps


def time_loop(loader: Loader, all_loaders: list[Loader]) -> LoopTiming | None:
    """Returns the loader's typical epoch, or None if too few steps were seen."""
    by_rank = []
    for rank_epochs in loader.ranks.values():
        interruptions = _starts_of_other_roles(loader, all_loaders, rank_epochs[0].pid)
        by_rank.append(_steps_of_a_rank(rank_epochs, interruptions))
    if loader.role == TRAINING and _are_synchronised(by_rank):
        by_rank = [[_longest_waits(same_epoch) for same_epoch in zip(*by_rank, strict=False)]]

    epochs = list(chain.from_iterable(map(_without_warm_up, by_rank)))
    steps = [step for step in _all_steps(epochs) if step.work_s is not None]
    if len(steps) < FEWEST_STEPS and not (steps and epochs[0].is_over):
        return None
    seen_lengths = [len(epoch.steps) for epoch in epochs if epoch.is_over]
    length = fmean(seen_lengths) if seen_lengths else loader.epochs[-1].length
    waits = []
    for epoch in epochs:
        waits += [step.wait_s for step in epoch.steps[1:]]
    return LoopTiming(
        start_s=_mean_start_s(by_rank, epochs),
        wait_s=fmean(waits) if waits else 0.0,
        work_s=fmean(step.work_s or 0.0 for step in steps),
        batches=length or max(len(epoch.steps) for epoch in epochs),
        knows_length=bool(length),
        samples_per_batch=sum(map(_mean_batch_size, loader.ranks.values())),
        steps=steps,
    )


def _starts_of_other_roles(loader: Loader, all_loaders: list[Loader], pid: int) -> list[float]:
    """Returns when the process began the epochs of the other role, such as the validations within a training."""
    times = []
    for other in all_loaders:
        if other.role != loader.role:
            times += [epoch.batches[0].asked for epoch in other.epochs_of_all_ranks() if epoch.pid == pid]
    return sorted(times)


def _steps_of_a_rank(epochs: list[Epoch], interruptions: list[float]) -> list[EpochSteps]:
    timed = [EpochSteps(steps_of(epoch, interruptions), epoch.is_over) for epoch in epochs]
    end_costs = [epoch.end.got - epoch.end.asked for epoch in epochs if epoch.end]
    if end_costs and not epochs[-1].is_over:  # the watch ended before this epoch could end its workers
        timed[-1].steps[0].wait_s += fmean(end_costs)
    for epoch_steps, epoch, following in zip(timed, epochs, epochs[1:], strict=False):
        if len(epoch_steps.steps) == 1 and not epoch.end:  # the script calls `next(iter(loader))` in each step
            epoch_steps.steps[0].work_s = following.start.began - epoch.batches[0].got
    return timed


def _without_warm_up(epochs: list[EpochSteps]) -> list[EpochSteps]:
    """Returns one rank's epochs without the warm-up.

    The first epoch is dropped, as it is cold. If there are enough, so are all the closely watched ones, in which the
    agent also takes fingerprints. With fewer than two finished epochs, only the work of the first steps is left out.
    """
    finished = [epoch for epoch in epochs if epoch.is_over]
    if len(finished) > CLOSELY_WATCHED + 2:
        return finished[CLOSELY_WATCHED:]
    if len(finished) > 1:
        return finished[1:]
    steps = epochs[0].steps
    if len(steps) > 3 * WARM_UP_STEPS:
        steps = [replace(step, work_s=None) for step in steps[:WARM_UP_STEPS]] + steps[WARM_UP_STEPS:]
    return [EpochSteps(steps, epochs[0].is_over), *epochs[1:]]


def _mean_start_s(by_rank: list[list[EpochSteps]], warm_epochs: list[EpochSteps]) -> float:
    """Returns the mean wait for an epoch's first batch, over the epochs after the warm-up.

    If that leaves only one epoch for each rank, it may be the cold first one, whose start is not typical. The later
    epochs are then used, even unfinished ones, since an epoch's start is known as soon as it has a batch.
    """
    epochs = warm_epochs
    if len(warm_epochs) <= len(by_rank):
        epochs = []
        for rank_epochs in by_rank:
            epochs += _without_warm_up(rank_epochs[1:]) if len(rank_epochs) > 1 else rank_epochs
    return fmean(epoch.steps[0].wait_s for epoch in epochs)


def _mean_batch_size(epochs: list[Epoch]) -> float:
    sizes = [fetch.samples for fetch in delivered_fetches_of(epochs)]
    return fmean(sizes) if sizes else math.nan


def _all_steps(epochs: list[EpochSteps]) -> list[Step]:
    return list(chain.from_iterable(epoch.steps for epoch in epochs))


def _are_synchronised(by_rank: list[list[EpochSteps]]) -> bool:
    """Returns whether the ranks ask for their batches at the same times, as they do if they average gradients."""
    times_by_rank = []
    for epochs in by_rank:
        times_by_rank.append([step.asked for step in _all_steps(epochs)])
    times_by_step = list(zip(*times_by_rank, strict=False))
    if len(by_rank) < 2 or len(times_by_step) < 3:
        return False
    period_s = (times_by_step[-1][0] - times_by_step[0][0]) / (len(times_by_step) - 1)
    return median(max(times) - min(times) for times in times_by_step) < period_s / 4


def _longest_waits(same_epoch: tuple[EpochSteps, ...]) -> EpochSteps:
    """Merges one epoch of all ranks, by taking each step from the rank that waited longest for its batch.

    The other ranks are held up by that rank, but in their own steps that time looks like work.
    """
    steps = []
    for same_step in zip_longest(*(epoch.steps for epoch in same_epoch)):
        steps.append(max(filter(None, same_step), key=lambda step: step.wait_s))
    return EpochSteps(steps, is_over=all(epoch.is_over for epoch in same_epoch))
