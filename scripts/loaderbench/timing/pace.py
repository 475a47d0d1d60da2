"""A run's pace in each part of an epoch, which tells its steady rate from the cost of starting an epoch."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Literal

from loaderbench.schema.records import RunResult

FED = 0.9  # MLPerf Storage calls an accelerator fed when it is this busy
LONGEST_END = 0.25  # of an epoch
MOST_SAVED = 0.03  # of an epoch; if its ends are quicker still, its middle was filling a buffer
FEWEST_BURSTS = 4

Part = Literal["start", "middle", "end"]
ENDS: tuple[Part, Part] = ("start", "end")


@dataclass
class Burst:
    """The batches that come after one wait."""

    part: Part
    began: float
    ended: float
    samples: float = 0


class Pace:
    """Of all that a run did from the opening of its window."""

    def __init__(self, result: RunResult) -> None:
        self.result, self.epoch_samples = result, result.epoch_samples or 0
        self.bursts = _bursts(result) if self.epoch_samples and result.window.steady else []
        self.seconds, self.samples = defaultdict[Part, float](float), defaultdict[Part, float](float)
        for burst in self.bursts:
            self.seconds[burst.part] += burst.ended - burst.began
            self.samples[burst.part] += burst.samples
        self._starts = self._count("start")
        self._times = [*(burst.began for burst in self.bursts[:1]), *(burst.ended for burst in self.bursts)]
        self._due = list(accumulate(map(self._usual_s, self.bursts), initial=0.0))

    def _usual_s(self, burst: Burst) -> float:
        if burst.part == "start" and self.result.uneven:  # a pool takes as long to fill, however much then comes
            return self.seconds["start"] / self._starts
        return burst.samples * self.seconds[burst.part] / self.samples[burst.part]

    @property
    def span(self) -> tuple[float, float]:
        return (self._times[0], self._times[-1]) if self._times else (0, 0)

    def speed(self, start: float, end: float) -> float:
        """Between these times, as a share of what is usual for the parts of the epoch that it was in."""
        return (self._due_by(end) - self._due_by(start)) / (end - start)

    def _due_by(self, time: float) -> float:
        after = min(max(bisect_left(self._times, time), 1), len(self._times) - 1)
        share = (time - self._times[after - 1]) / max(self._times[after] - self._times[after - 1], 1e-9)
        return self._due[after - 1] + share * (self._due[after] - self._due[after - 1])

    def steady_and_start(self) -> tuple[float | None, float | None]:
        """Samples per second in the middle of an epoch, and the seconds that each epoch takes on top of that."""
        if self._count("middle") < FEWEST_BURSTS:
            return None, None
        steady, starts = self.samples["middle"] / self.seconds["middle"], self._count("start")
        # Buffers deeper than the end may be emptying in the middle too, unless the start was too short to fill them.
        deep = (self.result.read_ahead or 0) > _end_samples(self.result)
        if not starts:
            before_the_end = self.epoch_samples - (self.result.read_ahead or 0)
            return steady if sum(sum(rank.samples) for rank in self.result.ranks) <= before_the_end else None, None
        start_s, end_s = ((self.seconds[part] - self.samples[part] / steady) / starts for part in ENDS)
        epoch_s = self.epoch_samples / steady
        if (deep and start_s > LONGEST_END * epoch_s) or start_s + end_s < -MOST_SAVED * epoch_s:
            return None, None
        return steady, max(start_s + end_s, 0)

    def _count(self, part: Part) -> int:
        return sum(burst.part == part for burst in self.bursts)

    def is_of(self, whole_samples: int) -> bool:
        """Whether its epoch is that long, but for what packing drops and ranks pad."""
        return abs(whole_samples - self.epoch_samples) <= 0.05 * whole_samples * bool(self.result.uneven)

    def rate(self, whole_samples: int | None) -> float:
        """The window's, or that over an epoch of so many samples where it can be predicted."""
        window = self.result.window
        if whole_samples and not (self.is_of(whole_samples) and window.whole_epochs):
            steady, start_s = self.steady_and_start()
            if steady and start_s is not None:
                return whole_samples / (start_s + whole_samples / steady)
        return window.samples / window.seconds

    def headroom(self, whole_samples: int | None) -> float:
        """How many times faster an epoch of so many samples may be than `rate` says, where that is no prediction."""
        if not whole_samples or whole_samples <= self.epoch_samples or self.steady_and_start()[1] is not None:
            return 1
        total_s = sum(self.seconds.values())
        return total_s / max(total_s - self.seconds["start"], 1e-9) if total_s else 1


def stall_fraction(result: RunResult, whole_samples: int | None) -> float:
    rate = Pace(result).rate(whole_samples) if whole_samples else result.window.samples / result.window.seconds
    waiting = waiting_fraction(result, rate)
    if not result.cached_samples_per_s:
        return waiting
    # A loader may also slow the steps themselves, so a real model is held against itself on a cached batch.
    return max(1 - rate / result.cached_samples_per_s, waiting if result.on_device_clock else 0)


def waiting_fraction(result: RunResult, rate: float) -> float:
    """The share of the time that lies between one step's end and the next one's start."""
    window, first = result.window, result.ranks[0]
    steps = range(window.first_step, window.first_step + window.steps)
    busy = sum(first.consumed_s[step] - first.arrived_s[step] for step in steps)
    return max(1 - rate * busy / window.samples, 0)


def _end_samples(result: RunResult) -> float:
    return max(min(result.read_ahead or 0, LONGEST_END * (result.epoch_samples or 0)), 1)


def _bursts(result: RunResult) -> list[Burst]:
    stamps, steps = result.ranks[0].consumed_s, []
    epoch, position = 0, 0.0
    for step, (stamp, *counts) in enumerate(zip(stamps, *(rank.samples for rank in result.ranks), strict=False)):
        if (now_in := bisect_right(result.epoch_ends_s, stamp - 1e-6)) > epoch:
            epoch, position = now_in, 0
        if step >= max(result.window.first_step, 1):
            steps.append((stamps[step - 1], stamp, position, sum(counts)))
        position += sum(counts)
    usual_gap = fmean([ended - began for began, ended, position, _ in steps if position] or [0])
    end_begins = (result.epoch_samples or 0) - _end_samples(result)
    bursts: list[Burst] = []
    for began, ended, position, samples in steps:
        if not position or ended - began >= 0.9 * usual_gap:
            bursts.append(Burst("middle" if position else "start", began, ended))
        if bursts:
            last = bursts[-1]
            last.ended, last.samples = ended, last.samples + samples
            if last.part == "middle" and position + samples > end_begins + 1:
                last.part = "end"
    return bursts[:-1]  # the run may have stopped inside the last
