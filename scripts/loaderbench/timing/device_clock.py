"""When a GPU really began and ended each step. The loop's own clock shows only when it queued them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass
class SettledMarks:
    """Marks that the GPU has passed, and a later event whose time on the run's clock is known."""

    marks: list[torch.cuda.Event]
    anchor: torch.cuda.Event
    anchor_time: float


class DeviceClock:
    """Records CUDA events in the training stream. None is read until the run is over, so no step waits for one."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._events: list[torch.cuda.Event] = []
        self._settled: list[SettledMarks] = []

    def mark(self) -> None:
        """Queues an event behind the work that the GPU has been given so far."""
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        self._events.append(event)

    def settle(self) -> None:
        """Waits for the GPU, and ties the marks so far to the run's clock. Call it before that clock is paused."""
        self.mark()
        anchor = self._events.pop()
        anchor.synchronize()
        self._settled.append(SettledMarks(self._events, anchor, self._now()))
        self._events = []

    def times(self) -> list[float]:
        """Returns the time of each settled mark, on the run's clock."""
        times = []
        for settled in self._settled:
            for mark in settled.marks:
                milliseconds_earlier = mark.elapsed_time(settled.anchor)
                times.append(settled.anchor_time - milliseconds_earlier / 1000)
        return times
