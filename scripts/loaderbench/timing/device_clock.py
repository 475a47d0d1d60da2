"""When a GPU really began and ended each step. The loop's own clock shows only when it queued them."""

from collections.abc import Callable

import torch


class DeviceClock:
    """CUDA events in the training stream. None is read until the run is over, so no step waits for one."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._events: list[torch.cuda.Event] = []
        self._stretches: list[tuple[list[torch.cuda.Event], float]] = []

    def mark(self) -> None:
        self._events.append(event := torch.cuda.Event(enable_timing=True))
        event.record()

    def settle(self) -> None:
        """Waits for the GPU, and ties the marks so far to the run's clock. Call it before that clock is paused."""
        self.mark()
        self._events[-1].synchronize()
        self._stretches.append((self._events, self._now()))
        self._events = []

    def times(self) -> list[float]:
        """Of each mark, on the run's clock."""
        return [now - mark.elapsed_time(last) / 1000 for (*marks, last), now in self._stretches for mark in marks]
