"""Sampling the stack of each thread that is making a batch, to find the lines where the time goes.

A thread does the sampling. A timer's signal would cut short the system calls of the user's libraries, and would reach
only the main thread.
"""

from __future__ import annotations

import gc
import os
import random
import sys
import threading
import time
from collections import defaultdict
from types import FrameType

from . import hot_lines
from .event_log import never_raises
from .events import REST, LineKey
from .line_ends import LineEnds
from .stage_clock import WATCHING, clock

MEAN_INTERVAL_S = 0.02
# Python lets a thread keep the GIL for 5 ms. A shorter stretch of Python code would then be sampled only at its end.
SWITCH_INTERVAL_S = 0.0001

_batches: dict[int, SampledBatch] = {}  # by the thread that is making the batch
_random = random.Random()  # the script's own generator must not move
_is_running = False


class SampledBatch:
    """The samples of one batch, which the calling thread is about to make."""

    def __init__(self, line_ends: LineEnds) -> None:
        self.began = time.monotonic()
        self.seconds: dict[LineKey, float] = defaultdict(float)
        self.line_ends = line_ends
        self._switch_interval_s = sys.getswitchinterval()
        # A background thread shares the GIL with the training step, which must keep its usual share.
        self._shortens_interval = threading.current_thread() is threading.main_thread()
        if not _is_running:
            _start_thread()
        if self._shortens_interval:
            sys.setswitchinterval(SWITCH_INTERVAL_S)
        _batches[threading.get_ident()] = self
        line_ends.start()

    def finish(self) -> None:
        self.line_ends.stop()
        _batches.pop(threading.get_ident(), None)
        if self._shortens_interval:
            sys.setswitchinterval(self._switch_interval_s + 1e-7)  # Python rounds it down to whole microseconds


@never_raises
def _start_thread() -> None:
    global _is_running
    _is_running = True
    threading.Thread(target=_sample_for_ever, name="loaderbench", daemon=True).start()


def _sample_for_ever() -> None:
    while True:
        interval_s = MEAN_INTERVAL_S * _random.uniform(0.5, 1.5)  # so that it keeps time with nothing in the script
        due = time.monotonic() + interval_s
        time.sleep(interval_s)
        if _batches:
            _sample(due, interval_s)


@never_raises
def _sample(due: float, interval_s: float) -> None:
    """Takes one sample of each batch. It stands for the interval, and for the time that a call has kept the GIL."""
    frames = _current_frames()
    now = time.monotonic()
    for thread, batch in list(_batches.items()):
        is_timed = clock.thread == thread
        if thread not in frames or (is_timed and clock.stage == WATCHING):
            continue
        seconds = interval_s + max(now - max(due, batch.began), 0.0)
        stack = hot_lines.stack_within_fetch(frames[thread], batch.line_ends)
        batch.line_ends.count_sample(frames[thread], seconds)
        if not stack:
            continue
        batch.seconds[hot_lines.line_to_name(stack)] += seconds
        if is_timed and clock.stage == REST:
            stage = hot_lines.stage_of(stack)
            if stage:
                clock.sampled_s[stage] += seconds


def _current_frames() -> dict[int, FrameType]:
    """Returns each thread's innermost frame. Python 3.11 can deadlock if it collects garbage meanwhile."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()


def _forget_parents_thread() -> None:
    global _is_running
    _is_running = False
    _batches.clear()
    _random.seed(os.getpid())


os.register_at_fork(after_in_child=_forget_parents_thread)
