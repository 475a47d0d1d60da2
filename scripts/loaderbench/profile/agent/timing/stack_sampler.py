"""Sampling the stack of each thread that is making a batch, to find the lines where the time goes.

A thread does the sampling. A timer's signal would cut short the system calls of the user's libraries, and would reach
only the main thread.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import time
from collections import defaultdict

from ..event_log import never_raises
from ..events.loader_events import REST, LineKey
from ..script import user_code
from . import hot_lines, stack_reading
from .line_ends import LineEnds
from .stage_clock import WATCHING, clock

# A sample takes about 0.2 ms. The first ones of a closely watched epoch come quickly, so a short watch has enough.
FIRST_SAMPLES = 60
FIRST_INTERVAL_S = 0.025
LATER_INTERVAL_S = 0.05
# Python lets a thread keep the GIL for 5 ms. A shorter stretch of Python code would then be sampled only at its end.
SWITCH_INTERVAL_S = 0.0001

_batches: dict[int, SampledBatch] = {}  # by the thread that is making the batch
_random = random.Random()  # the script's own generator must not move
_is_running = False
_quick_samples = 0  # that are still to be taken at the short interval


def begin_quickly() -> None:
    """Makes the next samples come at the short interval."""
    global _quick_samples
    _quick_samples = FIRST_SAMPLES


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
    if stack_reading.is_safe():
        threading.Thread(target=_sample_for_ever, name="loaderbench", daemon=True).start()


def _sample_for_ever() -> None:
    global _quick_samples
    while True:
        mean_s = FIRST_INTERVAL_S if _quick_samples > 0 else LATER_INTERVAL_S
        interval_s = mean_s * _random.uniform(0.5, 1.5)  # so that it keeps time with nothing in the script
        due = time.monotonic() + interval_s
        time.sleep(interval_s)
        if _batches:
            _sample(due, interval_s)
            _quick_samples -= 1


@never_raises
def _sample(due: float, interval_s: float) -> None:
    """Takes one sample of each batch. It stands for the interval, and for the time that a call has kept the GIL."""
    now = time.monotonic()
    for thread, batch in list(_batches.items()):
        stage = clock.stage if clock.thread == thread else None
        stack = hot_lines.stack_of_fetch(thread)
        seconds = interval_s + max(now - max(due, batch.began), 0.0)
        ended_line = batch.line_ends.line_that_ended(stack)
        batch.line_ends.count_sample(ended_line is not None, seconds)
        calls = hot_lines.calls_within_fetch(stack, ended_line)
        if not calls or stage == WATCHING:
            continue
        batch.seconds[hot_lines.line_to_name(calls)] += seconds
        if any(user_code.is_user_file(call.code.co_filename) for call in calls):
            batch.line_ends.note_users_code()
        library_stage = hot_lines.stage_of(calls) if stage == REST else None
        if library_stage:
            clock.sampled_s[library_stage] += seconds


def _forget_parents_thread() -> None:
    global _is_running, _quick_samples
    _is_running = False
    _quick_samples = 0
    _batches.clear()
    _random.seed(os.getpid())


os.register_at_fork(after_in_child=_forget_parents_thread)
