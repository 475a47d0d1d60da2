"""How the loop's time divides into waiting and its own steps."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean, median
from typing import NamedTuple

from loaderbench.profile.agent.events import CLOSELY_WATCHED
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.roles import TRAINING

WARM_UP = 2  # steps of the first epoch, in which a model is compiled or tuned
FEWEST_STEPS = 2


class Step(NamedTuple):
    asked: float
    wait: float
    work: float | None  # what the loop then did; None if that wasn't seen, or had another loader's epoch in it
    spent: tuple[float, float, float] | None  # in that work: its thread's CPU time, the process's, and queueing


class Lap(NamedTuple):
    """An epoch's steps. The first one's wait has all that the epoch's start and end cost."""

    steps: list[Step]
    is_over: bool


@dataclass(frozen=True)
class Pace:
    start_s: float
    wait_s: float  # for a batch other than the first
    work_s: float
    batches: float  # in an epoch; those that were seen, if its length isn't known
    knows_length: bool
    samples_per_batch: float  # of all ranks
    steps: list[Step]  # whose work is known

    @property
    def waiting_s(self) -> float:
        return self.start_s + (self.batches - 1) * self.wait_s

    @property
    def epoch_s(self) -> float:
        return self.waiting_s + self.batches * self.work_s

    @property
    def waiting(self) -> float:
        return self.waiting_s / self.epoch_s


def steps_of(epoch: Epoch, interruptions: list[float]) -> list[Step]:
    def idle(asked: float, seconds: float) -> float:
        return max(min(epoch.idle.get(asked, seconds), seconds), 0.0)

    steps = []
    for batch, after in zip(epoch.batches, [*epoch.batches[1:], epoch.end], strict=True):
        seconds = batch.got - batch.asked - batch.watching_s
        wait, work = idle(batch.asked, seconds), None
        if after and bisect_left(interruptions, batch.got) == bisect_left(interruptions, after.asked):
            work = after.asked - batch.got + seconds - wait
        steps.append(Step(batch.asked, wait, work, after.spent if after else None))
    start, end = epoch.start, epoch.end
    around = idle(start.began, start.ready - start.began) + (idle(end.asked, end.got - end.asked) if end else 0)
    steps[0] = steps[0]._replace(wait=steps[0].wait + around)
    after_the_end = max(epoch.last_learned - end.got, 0) if end else 0  # the loop has read ahead
    if "accelerate" in start.libraries:  # by one batch, so the first step is empty
        steps[0] = steps[0]._replace(work=after_the_end or None, spent=None)
    elif after_the_end and steps[-1].work is not None:
        steps[-1] = steps[-1]._replace(work=steps[-1].work + after_the_end)
    return steps


def pace_of(loader: Loader, everything: list[Loader]) -> Pace | None:
    """None if too few steps were seen."""
    by_rank = []
    for epochs in loader.ranks.values():
        others = (other for each in everything if each.role != loader.role for other in each.everywhere())
        begins = sorted(each.batches[0].asked for each in others if each.pid == epochs[0].pid)
        by_rank.append([Lap(steps_of(epoch, begins), epoch.is_over) for epoch in epochs])
        if ends := [epoch.end.got - epoch.end.asked for epoch in epochs if epoch.end]:
            first, *_ = steps = by_rank[-1][-1].steps  # the watch may have ended before this epoch did
            steps[0] = first._replace(wait=first.wait + fmean(ends) * (not epochs[-1].is_over))
        for lap, epoch, later in zip(by_rank[-1], epochs, epochs[1:], strict=False):
            if len(lap.steps) == 1 and not epoch.end:  # `next(iter(loader))` in each step
                lap.steps[0] = lap.steps[0]._replace(work=later.start.began - epoch.batches[0].got)
    if loader.role == TRAINING and _are_in_step(by_rank):
        by_rank = [[_slowest(laps) for laps in zip(*by_rank, strict=False)]]
    laps = [lap for own in by_rank for lap in _settled(own)]
    steps = [step for lap in laps for step in lap.steps if step.work is not None]
    samples = [[fetch.samples for epoch in own for fetch in epoch.fetches] for own in loader.ranks.values()]
    if len(steps) < FEWEST_STEPS and not (steps and laps[0].is_over):
        return None
    over = [len(lap.steps) for lap in laps if lap.is_over]
    length = fmean(over) if over else loader.epochs[-1].length
    waits = [step.wait for lap in laps for step in lap.steps[1:]]
    starts = [lap.steps[0].wait for own in by_rank for lap in (_settled(own[1:]) if own[1:] else own)]
    return Pace(
        start_s=fmean(lap.steps[0].wait for lap in laps) if len(laps) > len(by_rank) else fmean(starts),
        wait_s=fmean(waits) if waits else 0.0,
        work_s=fmean(step.work or 0.0 for step in steps),
        batches=length or max(len(lap.steps) for lap in laps),
        knows_length=bool(length),
        samples_per_batch=sum(fmean(own) if own else math.nan for own in samples),
        steps=steps,
    )


def _settled(laps: list[Lap]) -> list[Lap]:
    """Whole epochs where there are any, and the later of them: the first is cold, and the next are closely watched."""
    over = [lap for lap in laps if lap.is_over]
    if len(over) > CLOSELY_WATCHED + 2:
        return over[CLOSELY_WATCHED:]
    if len(over) > 1:
        return over[1:]
    steps = laps[0].steps
    if len(steps) > 3 * WARM_UP:
        steps = [step._replace(work=None) for step in steps[:WARM_UP]] + steps[WARM_UP:]
    return [Lap(steps, laps[0].is_over), *laps[1:]]


def _are_in_step(by_rank: list[list[Lap]]) -> bool:
    """Ranks that average their gradients ask for the next batch at the same time."""
    moments = [[step.asked for lap in laps for step in lap.steps] for laps in by_rank]
    together = list(zip(*moments, strict=False))
    if len(by_rank) < 2 or len(together) < 3:
        return False
    period = (together[-1][0] - together[0][0]) / (len(together) - 1)
    return median(max(each) - min(each) for each in together) < period / 4


def _slowest(laps: tuple[Lap, ...]) -> Lap:
    """While one rank waits for its batch, the others wait for it within their steps."""
    together = zip_longest(*(lap.steps for lap in laps))
    steps = [max(filter(None, each), key=lambda step: step.wait) for each in together]
    return Lap(steps, all(lap.is_over for lap in laps))
