"""The window of a run whose consumer is slow enough for a queue to build up. docs/method.md gives the reasons."""

from dataclasses import dataclass

from loaderbench.timing.window import (
    BURSTS_PER_WINDOW,
    HICCUP_S,
    SHORTEST_WINDOW_S,
    TOLERANCE,
    WAITING,
    WARM_UP_STEPS,
    Mark,
    Window,
)

UNDISTURBED_STEPS = 10  # the early rate is taken from them
SURELY_EMPTY_S = 0.5  # of waiting in a drain, which is more than hiccups add up to
LONGEST_DRAIN = 4  # times what the loader can hold, for one that is always ready


@dataclass
class Drain:
    """Told of every batch that is taken without a step, it says when nothing that was made earlier is left."""

    capacity: int  # in samples
    pickup_s: float
    step_s: float
    samples: int = 0
    seconds: float = 0
    waiting_s: float = 0
    done: bool = False

    def take(self, samples: int, waited: float) -> None:
        self.samples += samples
        self.seconds += waited
        is_wait = waited - self.pickup_s > min(self.step_s, HICCUP_S) / 2
        self.waiting_s += waited * is_wait
        made_meanwhile = (self.samples - self.capacity) / samples  # batches, at the least
        outruns_consumer = made_meanwhile * (self.pickup_s + self.step_s) >= self.seconds
        self.done |= (
            (made_meanwhile > 0 and (is_wait or outruns_consumer))
            or self.waiting_s >= SURELY_EMPTY_S
            or self.samples > LONGEST_DRAIN * self.capacity
        )


@dataclass
class DrainedWindow(Window):
    """It opens on an empty queue, and closes on one that is as empty again, or that has shown that it keeps up."""

    workers: int
    uneven: bool = False  # its batches differ from epoch to epoch, so none need end just where one did before

    def __post_init__(self) -> None:
        super().__post_init__()
        self._round = max(self.workers, 1)  # steps in which each worker delivers once
        self._drain: Drain | None = None
        self._at_epoch_start = False
        self._drained_at = self._too_short_at = 0  # in steps
        self._last_wait_at = 0  # in samples
        self._opening_wait = self._longest_wait = self._waiting_s = 0.0
        self._epoch_start_waits = (0.0, 0.0)  # the latest two

    def skips(self, now: float, samples: int, waited: float) -> bool:
        assert self._drain
        self._drain.take(samples, waited)
        # A window of whole epochs must not begin in one that the drain has changed.
        if self._drain.done and (self._at_epoch_start or not self._near_epoch_end):
            self.draining, self._drained_at, self._last_wait_at = False, self.steps, self.samples
            return False
        self.steps += 1
        self.samples += samples
        self._last_step_at, self._at_epoch_start = now, False
        return True

    def end_epoch(self, last: bool = False) -> None:
        super().end_epoch(last)
        self._at_epoch_start = True
        if self._drain and self._epochs_done == 1:
            self._leave_first_epoch()

    def _place_ends(self, now: float, gap: float, waited: float) -> None:
        at_epoch_start, self._at_epoch_start = self._at_epoch_start, False
        if at_epoch_start and self.steps == self._epochs_done + 1:
            self._pickup_s = 0  # with one batch to an epoch, none has been seen to be ready
        if not self._drain:
            warm = self.steps >= UNDISTURBED_STEPS or self.samples >= min(self.read_ahead, self.epoch_samples)
            if warm and self.steps >= WARM_UP_STEPS:
                self._drain, self.draining = Drain(self.read_ahead, self._pickup_s, self._step_s), True
            return

        if self.opened:  # reading the counters is no wait
            waited -= max(self.opened.time - (now - gap), 0)
        is_wait = self._is_wait(waited) and waited > self._opening_wait / 2
        if is_wait:
            self._last_wait_at = self.samples
        if at_epoch_start:
            self._epoch_start_waits = (self._epoch_start_waits[1], waited)
        if self.opened:
            self._longest_wait = max(self._longest_wait, waited)
            self._waiting_s += max(waited - self._pickup_s, 0)
            self._longest_gap = max(self._longest_gap, gap)

        if self._near_epoch_end and not self._epochs_done and not self._was_fed_before_epoch_end(now):
            self._leave_first_epoch()
        elif not self.opened or self._opened_too_early(self.opened, waited):
            if self._warmed_up(now):
                self._open(waited)
        elif self._may_close(self.opened, now, is_wait):
            self.closed = self._mark()
            self.whole_epochs = self._in_epochs(self.opened)[0] if self._epochs_done else 0
            self._finish()

    def _open(self, waited: float) -> None:
        self.opened, self._opening_wait = self._mark(opening=True), waited
        self._longest_gap = self._longest_wait = self._waiting_s = 0.0
        self._too_short_at = self.steps
        if self._is_wait(waited):
            self._last_wait_at = self.samples

    def _leave_first_epoch(self) -> None:
        """Its queues were unlike any later epoch's, so a window of whole epochs begins with the next."""
        self.opened, self._opening_wait, self.draining = None, 0.0, True

    def _was_fed_before_epoch_end(self, now: float) -> bool:
        """If so, the consumer sets the pace, and it is no matter that the loader looks too fast from there on."""
        if not self.opened:
            return False
        batch = (self.samples - self.opened.samples) / (self.steps - self.opened.steps)
        fed_samples = self.epoch_samples - self.read_ahead - max(self._last_wait_at, self.opened.samples)
        return fed_samples >= self._round * batch and _is_negligible(self._waiting_s, now - self.opened.time)

    def _opened_too_early(self, opened: Mark, waited: float) -> bool:
        samples = self.samples - opened.samples
        if self.steps - self._drained_at <= self._round and not self._restarts_workers:
            # The drain has put the consumer ahead of some workers, and even a fed one waits for those once.
            return self._waiting_s > WAITING * self._step_s
        # This is where a burst begins, so the window opened inside one.
        return samples <= self.read_ahead and self._is_wait(waited) and waited > 2 * self._opening_wait

    def _in_epochs(self, opened: Mark) -> tuple[int, int]:
        """The whole ones since then, and the samples by which it is off."""
        samples = self.samples - opened.samples
        epochs = max(round(samples / self.epoch_samples), 1) if self.uneven else samples // self.epoch_samples
        return epochs, abs(samples - epochs * self.epoch_samples)

    def _may_close(self, opened: Mark, now: float, is_wait: bool) -> bool:
        steps, samples, length = self.steps - opened.steps, self.samples - opened.samples, now - opened.time
        shortest = self.bound.seconds or 0
        if not self._epochs_done:
            shortest = max(shortest, SHORTEST_WINDOW_S, BURSTS_PER_WINDOW * self._longest_gap)
        elif self._in_epochs(opened)[1] >= samples / steps / 2:
            return False  # not the same point of a later epoch
        if length < shortest:
            self._too_short_at = self.steps
            return False

        # Workers may be spread unevenly over a round, so it is best to have the same one at both ends.
        whole_rounds = steps % self._round == 0
        evenly = whole_rounds or _is_negligible(self._waiting_s * self._round / steps, length)
        # Too slow a loader makes the consumer wait within one burst, however large.
        largest_burst = min(self.read_ahead, max(self.epoch_samples, self._round * samples / steps))
        if self._epochs_done:
            return self._restarts_workers or (evenly and samples >= largest_burst)
        if is_wait:
            return whole_rounds or self.steps - self._too_short_at > self._round
        return evenly and self.samples - self._last_wait_at >= largest_burst

    @property
    def _restarts_workers(self) -> bool:
        """Then every epoch begins with nothing queued. Other loaders read on into the next."""
        waited = min(self._epoch_start_waits)
        return self._is_wait(waited) and waited > max(self._longest_wait, *self._epoch_start_waits) / 2


def _is_negligible(seconds: float, window_s: float) -> bool:
    return seconds <= TOLERANCE / 2 * max(window_s, SHORTEST_WINDOW_S)
