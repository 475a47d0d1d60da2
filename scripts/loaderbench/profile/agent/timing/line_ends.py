"""Letting the stack sampler in at the end of each of the user's lines.

Python hands the GIL to another thread only at calls and at the ends of loops. So the time of a slow operator, as in
`name in long_list`, would be sampled on some later line. A trace function is a call after every line. It slows the
code, so one worker tries it for a moment, and it stays on only while many samples land in it.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from .. import event_log
from ..protocol import SLOW_OPERATORS
from ..script import user_code
from .stack_reading import Call

TRIAL_SAMPLES = 25  # or half as many, if none lands
FEWEST_LANDINGS = 4  # to tell the other workers to trace too
LANDING_SHARE = 0.2  # of the samples, below which tracing ends
EVENT_COST_S = 0.7e-6
HIGHEST_COST = 0.1  # a share of the time


class LineEnds:
    """The tracing of one worker's batches in one epoch."""

    def __init__(self, tries_tracing: bool) -> None:
        self.is_on = False  # until a sample has shown that the user's code takes part
        self._tries_tracing = tries_tracing
        self._has_tried = False
        self._last_lines: dict[int, int] = {}  # by the id of the function's code
        self._events = 0
        self._samples = 0
        self._landings = 0
        self._sampled_s = 0.0
        self._is_tracing = False
        self._line_tracer = self._trace_line  # bound once, as it is returned for every line

    def start(self) -> None:
        if self.is_on and sys.gettrace() is None:  # a debugger keeps its place
            sys.settrace(self._trace_call)
            self._is_tracing = True

    def note_users_code(self) -> None:
        """Starts the trial, in the worker that is to try first, or once that one has found tracing useful."""
        if not self._has_tried and (self._tries_tracing or os.path.exists(event_log.path(SLOW_OPERATORS))):
            self._has_tried = True
            self.is_on = True

    def stop(self) -> None:
        self._is_tracing = False
        if sys.gettrace() == self._trace_call:
            sys.settrace(None)

    def line_that_ended(self, stack: list[Call]) -> int | None:
        """Returns the line that the user's function has just finished, if the stack is in the trace function."""
        if len(stack) < 2 or stack[0].code is not LineEnds._trace_line.__code__:
            return None
        return self._last_lines.get(id(stack[1].code))

    def count_sample(self, has_landed: bool, seconds: float) -> None:
        """Counts a sample, which may have landed in the trace function, and decides whether tracing goes on."""
        if not (self.is_on and self._is_tracing):
            return
        self._samples += 1
        self._sampled_s += seconds
        if has_landed:
            self._landings += 1
        is_useful = self._landings >= LANDING_SHARE * self._samples
        is_costly = self._events * EVENT_COST_S > HIGHEST_COST * self._sampled_s
        is_decided = self._samples >= (TRIAL_SAMPLES if self._landings else TRIAL_SAMPLES // 2)
        if is_costly or (is_decided and not is_useful):
            self.is_on = False
        elif is_useful and self._landings == FEWEST_LANDINGS:
            event_log.touch(SLOW_OPERATORS)

    def _trace_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self._events += 1
        if not self.is_on:
            sys.settrace(None)
        return self._line_tracer if user_code.is_user_file(frame.f_code.co_filename) else None

    def _trace_line(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self._events += 1
        self._last_lines[id(frame.f_code)] = frame.f_lineno
        if not self.is_on:
            sys.settrace(None)
        return self._line_tracer
