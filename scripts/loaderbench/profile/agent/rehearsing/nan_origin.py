"""Finding the line or transform that first makes a sample's values NaN or infinite. This runs in the rehearsal."""

from __future__ import annotations

import itertools
import sys
from time import monotonic
from types import FrameType
from typing import Any

import torch

from .. import event_log
from ..events.snapshot_events import NanOrigin
from ..script import user_code
from ..values import batch_fields

SEARCH_S = 2
MOST_TRACES = 5  # of one sample, as its augmentation may be random


def record(instance: int, dataset: Any) -> None:
    """Reads samples until one isn't finite, and then reads that one again, line by line."""
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return
    until = monotonic() + SEARCH_S
    for index in itertools.takewhile(lambda _: monotonic() < until, range(len(dataset))):
        if not _has_nan(dataset[index]):
            continue
        for _ in range(MOST_TRACES):
            tracer = Tracer()
            sys.settrace(tracer.on_call)
            try:
                dataset[index]
            finally:
                sys.settrace(None)
            if tracer.place or tracer.step:
                event_log.write(NanOrigin(instance, index, tracer.place, tracer.step))
                return


def _has_nan(value: Any) -> bool:
    numpy = sys.modules["numpy"]
    for field in batch_fields.fields_of(value, batch_size=None):
        if field.is_float and not all(numpy.isfinite(batch_fields.as_numpy(array)).all() for array in field.arrays):
            return True
    return False


def _is_an_array(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, sys.modules["numpy"].ndarray))


class Tracer:
    """Looks at the arrays after each line of the user's code, and at the result of each step of a Compose."""

    def __init__(self) -> None:
        self.place = ""
        self.step = ""
        self._lines: dict[FrameType, int] = {}  # the line that each frame ran last

    def on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if self.place or self.step:
            return None
        if user_code.is_user_file(frame.f_code.co_filename):
            return self._on_users_line
        return self._on_step if _compose_step(frame) else None

    def _on_users_line(self, frame: FrameType, event: str, result: Any) -> Any:
        if not self.place and not self.step and frame in self._lines:
            arrays = list(filter(_is_an_array, frame.f_locals.values()))
            if any(map(_has_nan, arrays)) or (event == "return" and _has_nan(result)):
                self.place = user_code.place(frame.f_code.co_filename, self._lines[frame])
        if event == "line":
            self._lines[frame] = frame.f_lineno
        return self._on_users_line

    def _on_step(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and not self.place and not self.step and _has_nan(result):
            self.step = _compose_step(frame)
        return self._on_step


def _compose_step(frame: FrameType) -> str:
    """Returns the name of the transform whose call this is, if a Compose made the call."""
    caller = frame.f_back
    if caller is None or "Compose" not in type(caller.f_locals.get("self")).__name__:
        return ""
    step = frame.f_locals.get("self")
    return "" if step is None or step is caller.f_locals["self"] else type(step).__name__
