"""A run's pace in each part of an epoch, which separates its steady rate from the cost of starting an epoch.

A run is cut into *bursts*: the batches that arrive after one wait, such as one batch from each worker. An epoch's
*start* is its first burst. Its *end* is the bursts in which the loader may only be emptying its queues. The rest is its
*middle*. The *window* is the timed part of a run, after its warm-up.

A *rate* is in samples per second. A *speed* has no unit: it is 1 at the run's average for that part of an epoch.
`whole_samples` is the size of the whole dataset, where the run read only a sample of it.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Literal

from loaderbench.schema.records import RunResult
from loaderbench.timing.window import BURST_GAP

# An accelerator counts as busy if it works for this share of the time, as in MLPerf Storage.
ACCELERATOR_BUSY_SHARE = 0.9
LONGEST_END_SHARE = 0.25  # at most this share of an epoch counts as its end
# If an epoch's start and end together save more than this share of the epoch's time, compared with the steady rate, the
# loader was filling a buffer in the middle, and the steady rate is too low.
MOST_SAVED_SHARE = 0.03
FEWEST_MIDDLE_BURSTS = 4  # a steady rate needs at least this many
UNEVEN_EPOCH_SLACK = 0.05  # the share of an epoch of text or audio that packing may drop and ranks may pad
STAMP_PRECISION_S = 1e-6  # the times of steps are rounded to this
NO_TIME_S = 1e-9  # stands in for a zero that is divided by

Part = Literal["start", "middle", "end"]


@dataclass
class Step:
    """One step of all ranks."""

    began: float  # when the step before it ended
    ended: float
    position: float  # the samples of its epoch that came before it
    samples: float


@dataclass
class Burst:
    """The batches that come after one wait."""

    part: Part
    began: float
    ended: float
    samples: float = 0


class Pace:
    """How fast a run was at each moment, from the start of its window to the end of the run."""

    def __init__(self, result: RunResult) -> None:
        self.result = result
        self.epoch_samples = result.epoch_samples or 0
        self.bursts = _bursts(result) if self.epoch_samples and result.window.steady else []
        self.seconds = defaultdict[Part, float](float)
        self.samples = defaultdict[Part, float](float)
        for burst in self.bursts:
            self.seconds[burst.part] += burst.ended - burst.began
            self.samples[burst.part] += burst.samples
        self._epoch_starts = self._count("start")
        # For each edge between two bursts: its time, and the seconds that the work before it usually takes.
        self._edges = [burst.ended for burst in self.bursts]
        if self.bursts:
            self._edges.insert(0, self.bursts[0].began)
        self._work_s = list(accumulate(map(self._usual_s, self.bursts), initial=0.0))

    @property
    def span(self) -> tuple[float, float]:
        """The times between which the pace is known."""
        return (self._edges[0], self._edges[-1]) if self._edges else (0, 0)

    def speed(self, start: float, end: float) -> float:
        """Returns the speed between these times. 1 is what is usual for the parts of the epoch that the run was in."""
        return (self._work_s_by(end) - self._work_s_by(start)) / (end - start)

    def steady_and_start(self) -> tuple[float | None, float | None]:
        """Returns the samples per second in an epoch's middle, and the seconds that an epoch takes on top of that.

        Each is None if the run doesn't show it.
        """
        if self._count("middle") < FEWEST_MIDDLE_BURSTS:
            return None, None
        steady_rate = self.samples["middle"] / self.seconds["middle"]
        read_ahead = self.result.read_ahead or 0
        if not self._epoch_starts:
            delivered = sum(sum(rank.samples) for rank in self.result.ranks)
            if delivered > self.epoch_samples - read_ahead:  # the queues were already emptying
                return None, None
            return steady_rate, None

        start_s = self._extra_s("start", steady_rate)
        end_s = self._extra_s("end", steady_rate)
        epoch_s = self.epoch_samples / steady_rate
        # If the read-ahead is longer than the epoch's end, the loader may be emptying its buffers in the middle too,
        # which inflates the steady rate. That can happen only if the start was long enough to fill the buffers.
        emptied_in_middle = read_ahead > _end_samples(self.result) and start_s > LONGEST_END_SHARE * epoch_s
        filled_in_middle = start_s + end_s < -MOST_SAVED_SHARE * epoch_s
        if emptied_in_middle or filled_in_middle:
            return None, None
        return steady_rate, max(start_s + end_s, 0)

    def is_of(self, whole_samples: int) -> bool:
        """Returns whether the run's epoch has this many samples, allowing for what packing drops and ranks pad."""
        slack = UNEVEN_EPOCH_SLACK * whole_samples if self.result.uneven else 0
        return abs(whole_samples - self.epoch_samples) <= slack

    def rate(self, whole_samples: int | None) -> float:
        """Returns the predicted rate over an epoch of the whole dataset if there is one, and otherwise the window's."""
        predicted = self._predicted_rate(whole_samples)
        if predicted is not None:
            return predicted
        window = self.result.window
        return window.samples / window.seconds

    def is_predicted(self, whole_samples: int | None) -> bool:
        """Returns whether `rate` is a prediction for the whole dataset, and not the window's measured rate."""
        return self._predicted_rate(whole_samples) is not None

    def headroom(self, whole_samples: int | None) -> float:
        """Returns how many times faster than `rate` the loader might be on the whole dataset.

        A run on a sample has short epochs, so it pays the cost of starting an epoch more often. The result is 1 if
        `rate` already corrects for that.
        """
        if not whole_samples or whole_samples <= self.epoch_samples:
            return 1
        _, start_s = self.steady_and_start()
        total_s = sum(self.seconds.values())
        if start_s is not None or not total_s:
            return 1
        return total_s / max(total_s - self.seconds["start"], NO_TIME_S)

    def _predicted_rate(self, whole_samples: int | None) -> float | None:
        """Returns the rate over an epoch of the whole dataset, or None if it needs no prediction or allows none."""
        if not whole_samples:
            return None
        if self.is_of(whole_samples) and self.result.window.whole_epochs:
            return None
        steady_rate, start_s = self.steady_and_start()
        if not steady_rate or start_s is None:
            return None
        return whole_samples / (start_s + whole_samples / steady_rate)

    def _count(self, part: Part) -> int:
        return sum(burst.part == part for burst in self.bursts)

    def _extra_s(self, part: Part, steady_rate: float) -> float:
        """Returns how much longer this part of one epoch takes than it would at the steady rate."""
        return (self.seconds[part] - self.samples[part] / steady_rate) / self._epoch_starts

    def _usual_s(self, burst: Burst) -> float:
        """Returns how long a burst of this size usually takes, in its part of an epoch."""
        # Text and audio fill a pool of samples first, which takes the same time whatever the first burst's size.
        if burst.part == "start" and self.result.uneven:
            return self.seconds["start"] / self._epoch_starts
        return burst.samples * self.seconds[burst.part] / self.samples[burst.part]

    def _work_s_by(self, time: float) -> float:
        """Returns the seconds that the work up to this time usually takes. Within a burst it is interpolated."""
        after = min(max(bisect_left(self._edges, time), 1), len(self._edges) - 1)
        before = after - 1
        share = (time - self._edges[before]) / max(self._edges[after] - self._edges[before], NO_TIME_S)
        return self._work_s[before] + share * (self._work_s[after] - self._work_s[before])


def stall_fraction(result: RunResult, whole_samples: int | None) -> float:
    """Returns the share of the consumer's time that the loader costs it."""
    rate = Pace(result).rate(whole_samples) if whole_samples else result.window.samples / result.window.seconds
    waiting = waiting_fraction(result, rate)
    if not result.cached_samples_per_s:
        return waiting
    # A loader may also slow the steps themselves, so a real model is compared with itself on a cached batch.
    slowdown = 1 - rate / result.cached_samples_per_s
    return max(slowdown, waiting if result.on_device_clock else 0)


def waiting_fraction(result: RunResult, rate: float) -> float:
    """Returns the share of the time that lies between one step's end and the next one's start, at this rate."""
    window = result.window
    timeline = result.ranks[0]
    steps = range(window.first_step, window.first_step + window.steps)
    busy_s = sum(timeline.consumed_s[step] - timeline.arrived_s[step] for step in steps)
    return max(1 - rate * busy_s / window.samples, 0)


def _end_samples(result: RunResult) -> float:
    """Returns how many of an epoch's samples count as its end."""
    longest = LONGEST_END_SHARE * (result.epoch_samples or 0)
    return max(min(result.read_ahead or 0, longest), 1)


def _steps(result: RunResult) -> list[Step]:
    """Returns the steps from the start of the window."""
    stamps = result.ranks[0].consumed_s
    first_step = max(result.window.first_step, 1)
    samples_by_step = zip(*(rank.samples for rank in result.ranks), strict=False)
    steps = []
    epoch = 0
    position = 0.0
    for number, (stamp, samples_by_rank) in enumerate(zip(stamps, samples_by_step, strict=False)):
        epochs_ended = bisect_right(result.epoch_ends_s, stamp - STAMP_PRECISION_S)
        if epochs_ended > epoch:
            epoch = epochs_ended
            position = 0
        samples = sum(samples_by_rank)
        if number >= first_step:
            steps.append(Step(began=stamps[number - 1], ended=stamp, position=position, samples=samples))
        position += samples
    return steps


def _bursts(result: RunResult) -> list[Burst]:
    """Returns the whole bursts from the start of the window."""
    steps = _steps(result)
    gaps = [step.ended - step.began for step in steps if step.position]
    usual_gap = fmean(gaps) if gaps else 0
    end_begins = (result.epoch_samples or 0) - _end_samples(result)
    bursts: list[Burst] = []
    for step in steps:
        if step.position == 0:
            bursts.append(Burst("start", step.began, step.ended))
        elif step.ended - step.began >= BURST_GAP * usual_gap:
            bursts.append(Burst("middle", step.began, step.ended))
        if not bursts:  # the window opened inside a burst
            continue
        burst = bursts[-1]
        burst.ended = step.ended
        burst.samples += step.samples
        if burst.part == "middle" and step.position + step.samples > end_begins + 1:
            burst.part = "end"
    return bursts[:-1]  # the run may have stopped inside the last
