"""An epoch that is under way, and the timing of each of its batches in the training loop."""

from __future__ import annotations

import itertools
import operator
import threading
from time import monotonic
from typing import Any, Callable

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.loader_events import Batch, ReadOnThread
from ..stopping import pause
from ..tuning import trials
from ..values.snapshots import Snapshots
from ..workers import fetch_hooks, transfer_timing
from . import gpu_idle, learning_hooks, loop_waits

QUICK_STEP_S = 0.005
QUICK_STEP_INTERVAL = 11  # if steps take less than QUICK_STEP_S, only one in this many has its CPU time read

_numbers = itertools.count(1)


class RunningEpoch:
    def __init__(self) -> None:
        self.snapshots: Snapshots | None = None
        self.number = next(_numbers)
        self.began = monotonic()
        self.batches = 0
        self.has_ended = False
        self.received = transfer_timing.TimeTotal()
        self._thread = threading.main_thread().ident  # that took the last batch
        self._cpu_clocks: tuple[float, float, float] | None = None  # when the last `next` returned

    def take(self, next_batch: Callable[[Any], Any], source: Any) -> Any:
        """Returns `next_batch(source)`, and records the wait for it. The loop pauses here when the watch is over."""
        if threading.get_ident() != self._thread:
            self._note_thread()
        cpu_times = self._cpu_times_of_the_step()
        asked = monotonic()
        if asked > pause.next_check and not trials.running:
            pause.pause_if_due()
            asked = monotonic()
        wait_event = None
        if torch.cuda.is_initialized():
            wait_event = gpu_idle.record_event()
        try:
            batch = next_batch(source)
        except StopIteration:
            self._record(asked, monotonic(), wait_event, cpu_times, is_end=True)
            raise
        got = monotonic()
        self._record(asked, got, wait_event, cpu_times, is_end=False)
        if self.snapshots and got > self.snapshots.due:
            self.snapshots.take(batch, self.number, self.batches - 1)
        return batch

    def end(self) -> None:
        """Records the end of an epoch whose iterator goes on, and so raises no StopIteration."""
        now = monotonic()
        self._record(now, now, None, self._cpu_times_of_the_step(), is_end=True)

    @never_raises
    def _note_thread(self) -> None:
        self._thread = threading.get_ident()
        self._cpu_clocks = None  # they were another thread's
        if threading.current_thread() is not threading.main_thread() and not trials.running:
            event_log.write(ReadOnThread(self.number, self._thread))
            loop_waits.note_feeder(self.number)

    def _cpu_times_of_the_step(self) -> Any:
        if not self._cpu_clocks:
            return None
        return tuple(map(operator.sub, event_log.cpu_clocks(), self._cpu_clocks))

    def _record(self, asked: float, got: float, wait_event: Any, cpu_times: Any, is_end: bool) -> None:
        if wait_event:
            gpu_idle.end_wait(asked, wait_event)
        received_s = self.received.take()
        watching_s = fetch_hooks.overhead.take()
        has_gradients = torch.is_grad_enabled()
        is_evaluating = learning_hooks.is_evaluating
        # The arguments are positional because this runs for every batch.
        event = Batch(self.number, asked, got, is_end, cpu_times, received_s, watching_s, has_gradients, is_evaluating)
        event_log.write(event)
        if self.batches < pause.FIRST_BATCHES and not trials.running:
            pause.note_batch()
        steps_are_quick = got - self.began < QUICK_STEP_S * self.batches
        if steps_are_quick and self.batches % QUICK_STEP_INTERVAL:
            self._cpu_clocks = None
        else:
            self._cpu_clocks = event_log.cpu_clocks()
        self.batches += 1
        self.has_ended = is_end
