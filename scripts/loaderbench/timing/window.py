"""When a run's timed window opens and closes. docs/method.md gives the reasons.

The window is the part of a run that its rate is taken from. These words are used here and in drained_window.py:

- A step's *gap* is the time since the step before it. Its *wait* is the part of the gap in which it had no batch.
- A *burst* is the batches that arrive together after a wait, such as one from each worker.
- A loader's *read-ahead* is the number of samples that its queues and shuffle buffers can hold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from loaderbench.schema.parts import Bound

BURSTS_PER_WINDOW = 8  # a window spans at least this many times its own longest gap
BURST_GAP = 0.9  # a burst begins with a gap of at least this share of the usual one
SHORTEST_WINDOW_S = 1.0
WAITING_SHARE = 0.1  # a consumer that waits for more than this share of its time is held up by the loader
AVERAGED_STEPS = 32  # the usual gap and wait are means over about so many steps, so that one hiccup doesn't count
WARM_UP_STEPS = 2  # a model's first steps allocate memory and pick kernels
HICCUP_S = 0.02  # a shorter wait may be the scheduler's doing
TOLERANCE = 0.02  # the relative error of a rate that is accepted


class Mark(NamedTuple):
    """A moment of a run, with the totals up to it."""

    time: float
    usage: Any  # the CPU and disk counters
    steps: int
    samples: int


@dataclass
class Window:
    """Is told of every step, and decides where the window opens and closes, and when the run is over."""

    bound: Bound
    warm_up_s: float
    epoch_samples: int  # over all ranks
    read_ahead: int  # over all ranks
    start: Mark  # of the whole run, before the loader was built
    read_meter: Callable[[bool], tuple[float, Any]]  # takes whether the window opens; returns the time and the usage

    def __post_init__(self) -> None:
        self.steps = 0
        self.samples = 0
        self.finished = False
        self.draining = False  # while it is set, the loop must ask `skips` about each batch
        self.opened: Mark | None = None
        self.closed: Mark | None = None
        self.whole_epochs = 0  # in the window; 0 if it lies within the first epoch

        self._epochs_done = 0
        self._first_step_time = 0.0
        self._last_step_time = self.start.time
        self._usual_gap = 0.0
        self._usual_wait = 0.0
        self._longest_gap = 0.0  # since the window opened
        self._pickup_s = math.inf  # the shortest wait, which is what it costs to take a batch that is ready
        self._step_s = math.inf  # the shortest time that the consumer has spent on a batch
        self._has_waited = False
        self._first_dry_step = math.inf  # the first step that found the loader's queue empty
        self._needed_length = 0.0  # a window that is shorter than this shows no steady state
        self._awaiting_burst_since: float | None = None

    def step(self, now: float, samples: int, waited: float = 0) -> None:
        """Counts a step that has just ended. `waited` is how long the consumer had to wait for its batch."""
        gap = now - self._last_step_time
        self._last_step_time = now
        self.steps += 1
        self.samples += samples
        if self.steps == 1:
            self._first_step_time = now
        else:
            averaged = min(self.steps - 1, AVERAGED_STEPS)
            self._usual_gap += (gap - self._usual_gap) / averaged
            self._usual_wait += (waited - self._usual_wait) / averaged
        if waited < self._pickup_s:
            self._pickup_s = waited
        if gap - waited < self._step_s:
            self._step_s = gap - waited
        if WARM_UP_STEPS < self.steps < self._first_dry_step and (self._is_wait(waited) or self._keeps_waiting):
            self._first_dry_step = self.steps
        # With several epochs the first is the warm-up, and end_epoch places both ends.
        if (self.bound.epochs or 1) == 1:
            self._place_ends(now, gap, waited)

    def skips(self, now: float, samples: int, waited: float) -> bool:
        """Returns whether the batch that has just arrived gets no step. If so, it has been counted."""
        return False

    def end_epoch(self, last: bool = False) -> None:
        """Counts an epoch that has just ended. `last` ends the run, whatever its bound."""
        self._epochs_done += 1
        epochs = self.bound.epochs or 0
        if last:
            epochs = self._epochs_done
        if epochs > 1 and self._epochs_done == 1:
            self.opened = self._mark(opening=True)
        elif epochs > 1 and self._epochs_done == epochs:
            self.closed = self._mark()
            self.whole_epochs = epochs - 1
        if self._epochs_done == epochs:
            self._finish()

    def ends(self) -> tuple[Mark, Mark, bool]:
        """Returns the two ends, and whether they bound a steady state. If not, they are those of the whole run."""
        if self.opened and self.closed:
            length = self.closed.time - self.opened.time
            if self.whole_epochs or length >= max(SHORTEST_WINDOW_S, self._needed_length):
                return self.opened, self.closed, True
        return self.start, self._end, False

    def may_be_queued(self) -> bool:
        """Returns whether batches that were made before the window may have raised its rate beyond the tolerance."""
        opened, closed, steady = self.ends()
        queue_matters = self.read_ahead > TOLERANCE * (closed.samples - opened.samples)
        opened_on_empty_queue = self._first_dry_step <= opened.steps + 1
        return steady and queue_matters and not self.bound.seconds and not opened_on_empty_queue

    def _place_ends(self, now: float, gap: float, waited: float) -> None:
        """Opens or closes the window at the step that has just ended, if that is the place for it."""
        if not self._has_waited and self.steps > WARM_UP_STEPS and self._keeps_waiting:
            self._has_waited = True
            if self.bound.seconds and not self._near_epoch_end:
                # Until now the consumer was taking batches that had been queued earlier, so an open window began too
                # early.
                self.opened = None
                self._longest_gap = 0.0
        if self.opened is not None:
            self._longest_gap = max(self._longest_gap, gap)
            self._consider_closing(self.opened, now, gap)
        elif self._warmed_up(now) and self._burst_begins(now, gap):
            self.opened = self._mark(opening=True)
        if self.steps == self.bound.batches:
            self._finish()

    def _consider_closing(self, opened: Mark, now: float, gap: float) -> None:
        seconds = self.bound.seconds
        length = now - opened.time
        needed_length = BURSTS_PER_WINDOW * self._longest_gap
        if not self._near_epoch_end:
            if seconds and length >= max(seconds, needed_length, SHORTEST_WINDOW_S) and self._burst_begins(now, gap):
                self._finish()
            return

        epochs = (self.samples - opened.samples) // self.epoch_samples
        if epochs > self.whole_epochs:
            # This is the same point of a later epoch, so whatever was queued at one end is queued at the other.
            self.whole_epochs = epochs
            if not seconds:
                self.closed = self._mark()
            elif length >= seconds:
                self.closed = self._mark()
                self._finish()
        elif not seconds and not self.closed and opened.samples + self.read_ahead < self.epoch_samples:
            # The queues start to empty here. The run goes on to its bound, but the window ends.
            self.closed = self._mark()
            self._needed_length = needed_length

    def _mark(self, opening: bool = False) -> Mark:
        time, usage = self.read_meter(opening)
        return Mark(time, usage, self.steps, self.samples)

    def _finish(self) -> None:
        """Ends the run. A window that is still open closes here, unless the queues are already emptying."""
        self.finished = True
        self._end = self._mark()
        if self.opened and not self.closed and not self._near_epoch_end:
            self.closed = self._end
            self._needed_length = BURSTS_PER_WINDOW * self._longest_gap

    @property
    def _near_epoch_end(self) -> bool:
        """Whether the rest of the first epoch fits in the loader's read-ahead. It stays true in all later epochs."""
        return self.samples + self.read_ahead >= self.epoch_samples

    @property
    def _keeps_waiting(self) -> bool:
        return self._usual_wait > WAITING_SHARE * self._usual_gap

    def _is_wait(self, waited: float) -> bool:
        """Returns whether this is clearly longer than it takes to pick up a batch that is ready."""
        return waited - self._pickup_s > max(WAITING_SHARE * self._step_s, HICCUP_S)

    def _warmed_up(self, now: float) -> bool:
        return (
            self.steps >= WARM_UP_STEPS
            and now - self._first_step_time >= self.warm_up_s
            and self.samples >= min(self.read_ahead, self.epoch_samples)
        )

    def _burst_begins(self, now: float, gap: float) -> bool:
        """Returns whether this step is the first of a burst, or a burst has been awaited for too long.

        Both ends of the window go at such a step, so that it holds whole bursts.
        """
        if self._awaiting_burst_since is None:
            self._awaiting_burst_since = now
        if gap >= BURST_GAP * self._usual_gap or now - self._awaiting_burst_since > SHORTEST_WINDOW_S:
            self._awaiting_burst_since = None
            return True
        return False
