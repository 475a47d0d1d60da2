"""The window of a run whose consumer is slow enough for a queue to build up.

A window inside a full queue would make a slow loader look fast enough. So the run first *drains* the queue: it takes
batches without stepping. A *round* is the steps in which each worker delivers once. window.py has the other words,
and docs/method.md gives the reasons.
"""

from dataclasses import dataclass

from loaderbench.timing.window import (
    BURSTS_PER_WINDOW,
    HICCUP_S,
    SHORTEST_WINDOW_S,
    TOLERANCE,
    WAITING_SHARE,
    WARM_UP_STEPS,
    Mark,
    Window,
)

UNDISTURBED_STEPS = 10  # ordinary steps before the drain, from which the run's early rate is taken
SURELY_EMPTY_S = 0.5  # this much waiting in a drain can't be scheduling noise, so the queue is empty
LONGEST_DRAIN = 4  # a drain ends after this many times the loader's capacity, even if it never waited


@dataclass
class Drain:
    """Counts the batches that are taken without a step, and sets `done` once nothing queued earlier is left."""

    capacity: int  # the samples that the loader can hold
    pickup_s: float  # what it costs to take a batch that is ready
    step_s: float  # what the consumer spends on a batch
    samples: int = 0
    seconds: float = 0
    waiting_s: float = 0
    done: bool = False

    def take(self, samples: int, waited: float) -> None:
        self.samples += samples
        self.seconds += waited
        is_wait = waited - self.pickup_s > min(self.step_s, HICCUP_S) / 2
        if is_wait:
            self.waiting_s += waited
        # Whatever came beyond the loader's capacity must have been made during the drain.
        fresh_batches = (self.samples - self.capacity) / samples
        outruns_consumer = fresh_batches * (self.pickup_s + self.step_s) >= self.seconds
        is_conclusive = fresh_batches > 0 and (is_wait or outruns_consumer)
        if is_conclusive or self.waiting_s >= SURELY_EMPTY_S or self.samples > LONGEST_DRAIN * self.capacity:
            self.done = True


@dataclass
class DrainedWindow(Window):
    """Opens on an empty queue. It closes when the queue is as empty again, or the loader has shown that it keeps up."""

    workers: int
    uneven: bool = False  # batches differ from epoch to epoch, so none may end exactly one epoch after another

    def __post_init__(self) -> None:
        super().__post_init__()
        self._round_steps = max(self.workers, 1)
        self._drain: Drain | None = None
        self._at_epoch_start = False
        self._drained_at_step = 0
        self._last_too_short_step = 0  # the latest step at which the window was still too short to close
        self._samples_at_last_wait = 0
        self._opening_wait = 0.0  # of the step at which the window opened
        self._longest_wait = 0.0  # since the window opened
        self._waiting_s = 0.0  # since the window opened
        self._epoch_start_waits = (0.0, 0.0)  # for the first batch of the latest two epochs

    def skips(self, now: float, samples: int, waited: float) -> bool:
        assert self._drain
        self._drain.take(samples, waited)
        # A window of whole epochs must not begin in an epoch that the drain has changed.
        if self._drain.done and (self._at_epoch_start or not self._near_epoch_end):
            self.draining = False
            self._drained_at_step = self.steps
            self._samples_at_last_wait = self.samples
            return False
        self.steps += 1
        self.samples += samples
        self._last_step_time = now
        self._at_epoch_start = False
        return True

    def end_epoch(self, last: bool = False) -> None:
        super().end_epoch(last)
        self._at_epoch_start = True
        if self._drain and self._epochs_done == 1:
            self._leave_first_epoch()

    def _place_ends(self, now: float, gap: float, waited: float) -> None:
        at_epoch_start = self._at_epoch_start
        self._at_epoch_start = False
        if at_epoch_start and self.steps == self._epochs_done + 1:
            # With one batch per epoch, every wait so far included starting an epoch, so none shows the cost of taking a
            # ready batch.
            self._pickup_s = 0
        if not self._drain:
            self._start_drain_if_warm()
            return

        if self.opened:  # reading the counters when the window opened took time, which is not a wait
            waited -= max(self.opened.time - (now - gap), 0)
        is_wait = self._is_wait(waited) and waited > self._opening_wait / 2
        if is_wait:
            self._samples_at_last_wait = self.samples
        if at_epoch_start:
            self._epoch_start_waits = (self._epoch_start_waits[1], waited)
        if self.opened:
            self._longest_wait = max(self._longest_wait, waited)
            self._waiting_s += max(waited - self._pickup_s, 0)
            self._longest_gap = max(self._longest_gap, gap)

        if self._near_epoch_end and not self._epochs_done and not self._kept_up_before_epoch_end(now):
            self._leave_first_epoch()
        elif not self.opened or self._opened_too_early(self.opened, waited):
            if self._warmed_up(now):
                self._open(waited)
        elif self._may_close(self.opened, now, is_wait):
            self.closed = self._mark()
            self.whole_epochs = self._epochs_since(self.opened) if self._epochs_done else 0
            self._finish()

    def _start_drain_if_warm(self) -> None:
        is_warm = self.steps >= UNDISTURBED_STEPS or self.samples >= min(self.read_ahead, self.epoch_samples)
        if is_warm and self.steps >= WARM_UP_STEPS:
            self._drain = Drain(capacity=self.read_ahead, pickup_s=self._pickup_s, step_s=self._step_s)
            self.draining = True

    def _open(self, waited: float) -> None:
        self.opened = self._mark(opening=True)
        self._opening_wait = waited
        self._longest_gap = 0.0
        self._longest_wait = 0.0
        self._waiting_s = 0.0
        self._last_too_short_step = self.steps
        if self._is_wait(waited):
            self._samples_at_last_wait = self.samples

    def _leave_first_epoch(self) -> None:
        """Skips the rest of the first epoch, whose queues are unlike any later one's. The window opens in the next."""
        self.opened = None
        self._opening_wait = 0.0
        self.draining = True

    def _kept_up_before_epoch_end(self, now: float) -> bool:
        """Returns whether the loader kept up for a whole round before its queues began to empty.

        If so, the consumer sets the pace, and it doesn't matter that the loader looks too fast from there on.
        """
        if not self.opened:
            return False
        batch_samples = (self.samples - self.opened.samples) / (self.steps - self.opened.steps)
        emptying_begins = self.epoch_samples - self.read_ahead
        samples_without_wait = emptying_begins - max(self._samples_at_last_wait, self.opened.samples)
        if samples_without_wait < self._round_steps * batch_samples:
            return False
        return _is_negligible(self._waiting_s, now - self.opened.time)

    def _opened_too_early(self, opened: Mark, waited: float) -> bool:
        """Returns whether the window should open again at this step."""
        if self.steps - self._drained_at_step <= self._round_steps and not self._restarts_workers:
            # The drain has put the consumer ahead of some workers. It must wait for each of those once, however fast
            # they are, and that waiting doesn't belong in the window.
            return self._waiting_s > WAITING_SHARE * self._step_s
        # A much longer wait soon after the opening is where a burst begins, so the window opened inside one.
        is_soon = self.samples - opened.samples <= self.read_ahead
        return is_soon and self._is_wait(waited) and waited > 2 * self._opening_wait

    def _epochs_since(self, opened: Mark) -> int:
        samples = self.samples - opened.samples
        if self.uneven:
            return max(round(samples / self.epoch_samples), 1)
        return samples // self.epoch_samples

    def _may_close(self, opened: Mark, now: float, is_wait: bool) -> bool:
        steps = self.steps - opened.steps
        samples = self.samples - opened.samples
        length = now - opened.time
        shortest = self.bound.seconds or 0
        if self._epochs_done:
            # The window covers whole epochs, so it closes within half a batch of the same point of a later one.
            samples_off = abs(samples - self._epochs_since(opened) * self.epoch_samples)
            if samples_off >= samples / steps / 2:
                return False
        else:
            shortest = max(shortest, SHORTEST_WINDOW_S, BURSTS_PER_WINDOW * self._longest_gap)
        if length < shortest:
            self._last_too_short_step = self.steps
            return False

        # Workers may deliver at uneven intervals within a round, so the window should span whole rounds, unless the
        # waiting in one round is too little to matter.
        whole_rounds = steps % self._round_steps == 0
        ends_alike = whole_rounds or _is_negligible(self._waiting_s * self._round_steps / steps, length)
        # A loader that is too slow makes the consumer wait at least once per burst. So the loader has kept up only once
        # the largest possible burst has passed without a wait.
        round_samples = self._round_steps * samples / steps
        largest_burst = min(self.read_ahead, max(self.epoch_samples, round_samples))
        if self._epochs_done:
            return self._restarts_workers or (ends_alike and samples >= largest_burst)
        if is_wait:
            return whole_rounds or self.steps - self._last_too_short_step > self._round_steps
        return ends_alike and self.samples - self._samples_at_last_wait >= largest_burst

    @property
    def _restarts_workers(self) -> bool:
        """Whether every epoch begins with nothing queued. Other loaders read on into the next epoch."""
        waited = min(self._epoch_start_waits)
        return self._is_wait(waited) and waited > max(self._longest_wait, *self._epoch_start_waits) / 2


def _is_negligible(seconds: float, window_s: float) -> bool:
    return seconds <= TOLERANCE / 2 * max(window_s, SHORTEST_WINDOW_S)
