"""When a run's timed window opens and closes. docs/method.md gives the reasons."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from loaderbench.schema.parts import Bound

BURSTS_PER_WINDOW = 8  # a window spans at least this many of its own longest gap between batches
SHORTEST_WINDOW_S = 1.0
WAITING = 0.1  # of the time, over the last few dozen steps, so that one hiccup doesn't count
WARM_UP_STEPS = 2  # a model's first steps allocate memory and pick kernels
HICCUP_S = 0.02  # a shorter wait may be the scheduler's doing
TOLERANCE = 0.02  # of the rate


class Mark(NamedTuple):
    time: float
    usage: Any  # the counters at that time
    steps: int
    samples: int


@dataclass
class Window:
    """Told of every step, it decides on the window's two ends and on when the run is over."""

    bound: Bound
    warm_up_s: float
    epoch_samples: int  # over all ranks, as is read_ahead
    read_ahead: int
    start: Mark  # of the whole run, before the loader was built
    read_clocks: Callable[[bool], tuple[float, Any]]  # (is an opening) -> time, usage

    def __post_init__(self) -> None:
        self.steps = self.samples = 0
        self.finished = False
        self.draining = False  # if so, `skips` is asked about the next batch
        self.opened: Mark | None = None
        self.closed: Mark | None = None
        self.whole_epochs = 0  # in the window; 0 if it lies within the first epoch
        self._epochs_done = 0
        self._has_waited = False
        self._ran_dry_at = math.inf  # the first step that found the loader's queue empty
        self._pickup_s = self._step_s = math.inf  # the quickest that a batch was taken, and consumed
        self._longest_gap = self._usual_gap = self._usual_wait = self._first_step_at = self._needed_length = 0.0
        self._waiting_for_burst_since: float | None = None
        self._last_step_at = self.start.time

    def step(self, now: float, samples: int, waited: float = 0) -> None:
        """`waited` is the part of the time since the last step that was spent waiting for this batch."""
        gap, self._last_step_at = now - self._last_step_at, now
        self.steps += 1
        self.samples += samples
        if self.steps == 1:
            self._first_step_at = now
        else:
            self._usual_gap += (gap - self._usual_gap) / min(self.steps - 1, 32)
            self._usual_wait += (waited - self._usual_wait) / min(self.steps - 1, 32)
        if waited < self._pickup_s:
            self._pickup_s = waited
        if gap - waited < self._step_s:
            self._step_s = gap - waited
        if self._ran_dry_at > self.steps > WARM_UP_STEPS and (self._is_wait(waited) or self._keeps_waiting):
            self._ran_dry_at = self.steps
        if (self.bound.epochs or 1) == 1:  # otherwise the first epoch is the warm-up, and end_epoch sets the marks
            self._place_ends(now, gap, waited)

    def skips(self, now: float, samples: int, waited: float) -> bool:
        """Whether the batch that has just arrived goes without a step. If so, it has been counted."""
        return False

    def end_epoch(self, last: bool = False) -> None:
        self._epochs_done += 1
        epochs = self._epochs_done if last else self.bound.epochs or 0
        if epochs > 1 and self._epochs_done == 1:
            self.opened = self._mark(opening=True)
        elif epochs > 1 and self._epochs_done == epochs:
            self.closed, self.whole_epochs = self._mark(), epochs - 1
        if self._epochs_done == epochs:
            self._finish()

    def ends(self) -> tuple[Mark, Mark, bool]:
        """The two ends, and whether they bound a steady state. If not, they are the whole run's."""
        if self.opened and self.closed:
            length = self.closed.time - self.opened.time
            if self.whole_epochs or length >= max(SHORTEST_WINDOW_S, self._needed_length):
                return self.opened, self.closed, True
        return self.start, self._end, False

    def may_be_queued(self) -> bool:
        """Whether batches that were made before the window may have raised its rate by more than the tolerance."""
        opened, closed, steady = self.ends()
        matters = self.read_ahead > TOLERANCE * (closed.samples - opened.samples)
        return steady and matters and not self.bound.seconds and self._ran_dry_at > opened.steps + 1

    def _place_ends(self, now: float, gap: float, waited: float) -> None:
        if not self._has_waited and self.steps > WARM_UP_STEPS and self._keeps_waiting:
            self._has_waited = True
            if self.bound.seconds and not self._near_epoch_end:
                # Until now the consumer lived on what was queued, so a window that is open began too early.
                self.opened, self._longest_gap = None, 0.0
        if self.opened is not None:
            self._longest_gap = max(self._longest_gap, gap)
            self._consider_closing(self.opened, now, gap)
        elif self._warmed_up(now) and self._burst_begins(now, gap):
            self.opened = self._mark(opening=True)
        if self.steps == self.bound.batches:
            self._finish()

    def _mark(self, opening: bool = False) -> Mark:
        return Mark(*self.read_clocks(opening), self.steps, self.samples)

    def _finish(self) -> None:
        self.finished = True
        self._end = self._mark()
        if self.opened and not self.closed and not self._near_epoch_end:
            self.closed, self._needed_length = self._end, BURSTS_PER_WINDOW * self._longest_gap

    @property
    def _near_epoch_end(self) -> bool:
        """From here on the loader has nothing new to prepare, and only empties its queues."""
        return self.samples + self.read_ahead >= self.epoch_samples

    @property
    def _keeps_waiting(self) -> bool:
        return self._usual_wait > WAITING * self._usual_gap

    def _is_wait(self, waited: float) -> bool:
        """Taking a batch that is ready costs time too, which is no wait."""
        return waited - self._pickup_s > max(WAITING * self._step_s, HICCUP_S)

    def _warmed_up(self, now: float) -> bool:
        return (
            self.steps >= WARM_UP_STEPS
            and now - self._first_step_at >= self.warm_up_s
            and self.samples >= min(self.read_ahead, self.epoch_samples)
        )

    def _burst_begins(self, now: float, gap: float) -> bool:
        """Both ends go just after a wait, so that the window holds whole bursts."""
        if self._waiting_for_burst_since is None:
            self._waiting_for_burst_since = now
        if gap >= 0.9 * self._usual_gap or now - self._waiting_for_burst_since > SHORTEST_WINDOW_S:
            self._waiting_for_burst_since = None
            return True
        return False

    def _consider_closing(self, opened: Mark, now: float, gap: float) -> None:
        length, seconds = now - opened.time, self.bound.seconds
        needed = BURSTS_PER_WINDOW * self._longest_gap
        if not self._near_epoch_end:
            if seconds and length >= max(seconds, needed, SHORTEST_WINDOW_S) and self._burst_begins(now, gap):
                self._finish()
        elif (epochs := (self.samples - opened.samples) // self.epoch_samples) > self.whole_epochs:
            # The same point of a later epoch: whatever was queued at one end is queued at the other.
            self.whole_epochs = epochs
            if not seconds or length >= seconds:
                self.closed = self._mark()
                if seconds:
                    self._finish()
        elif not seconds and not self.closed and opened.samples + self.read_ahead < self.epoch_samples:
            self.closed, self._needed_length = self._mark(), needed
