"""Runs of loaders whose true speeds are known, in turns on a machine that drifts."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

from loaderbench.schema.cell import Cell
from loaderbench.schema.records import Record, RunResult, TimedWindow, Timeline, Turns
from loaderbench.timing.turns import TURN_S
from madeup import MACHINE

BATCH = 32


@dataclass
class Loader:
    steady: float  # samples per second
    start_s: float = 0
    burst: int = 2
    epoch_steps: int = 40
    buffer_steps: int = 0  # made before an epoch's first batch, and handed out at its end

    def epoch_rate(self, samples=None):
        samples = samples or self.epoch_steps * BATCH
        return samples / (self.start_s + samples / self.steady)

    def work_before(self, step):
        """In seconds of a machine at its usual speed."""
        place = step % self.epoch_steps
        made = min(self.burst, self.epoch_steps - self.buffer_steps - place) if place % self.burst == 0 else 0
        return (self.start_s + self.buffer_steps * BATCH / self.steady) * (not place) + max(
            made, 0
        ) * BATCH / self.steady


def run_of(loader, speeds):
    """With a speed of the machine for each turn, after one epoch to warm up."""
    done_by = [0]
    for speed in speeds:
        done_by.append(done_by[-1] + speed * TURN_S)
    stamps, work, steps = [], 0, loader.epoch_steps
    for step in range(steps):
        stamps.append(work := work + loader.work_before(step) + 1e-5)
    warm, work = work, 0
    while (work := work + loader.work_before(len(stamps)) + 1e-5) < done_by[-1]:
        turn = bisect_left(done_by, work) - 1
        stamps.append(warm + turn * TURN_S + (work - done_by[turn]) / speeds[turn])
    epochs = len(stamps) // steps - 1
    timed = epochs * steps or (len(stamps) - steps) // loader.burst * loader.burst
    window = TimedWindow(stamps[steps + timed - 1] - warm, steps, timed, timed * BATCH, 1, True, epochs, warm)
    result = RunResult(
        init_s=0,
        total_s=stamps[-1],
        epoch_ends_s=stamps[steps - 1 :: steps],
        window=window,
        ranks=[Timeline(stamps, stamps, [BATCH] * len(stamps))],
        read_ahead=(2 * loader.burst + loader.buffer_steps) * BATCH,
        epoch_samples=steps * BATCH,
    )
    return result, [(warm + turn * TURN_S, warm + (turn + 1) * TURN_S) for turn in range(len(speeds))]


def drifting(generator, turns):
    """By 15% over seconds, and by 5% from one turn to the next."""
    level, speeds = generator.gauss(0, 0.15), []
    for _ in range(turns):
        level = 0.99 * level + generator.gauss(0, 0.15 * math.sqrt(1 - 0.99**2))
        speeds.append(math.exp(level + generator.gauss(0, 0.05)))
    return speeds


def pair(own, reference, generator, seconds=3, whole_samples=None):
    speeds = drifting(generator, 2 * round(seconds / TURN_S))
    own = replace(own, steady=own.steady * math.exp(generator.gauss(0, 0.015)))  # this process's luck
    (result, own_s), (theirs, reference_s) = run_of(own, speeds[::2]), run_of(reference, speeds[1::2])
    turns = Turns(own_s, reference_s, Cell("noise", "pytorch"), theirs)
    return Record(provenance=MACHINE, result=result, turns=turns, whole_samples=whole_samples)
