"""How long the GPU really stood idle while the loop waited. It may still have been busy with earlier steps.

One CUDA event goes into the training stream when a wait begins, and one when it ends. The GPU reaches the first once
its work is done, so the time between the two is idle. None is waited for while the script is watched.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from . import journal
from .events import DeviceIdle
from .journal import harmless

LOOKS = 20  # for the GPU in use, before only every so many marks look

stream: Any = None
_marks = 0
_pending: deque[tuple[float, Any, Any]] = deque()


@harmless
def mark() -> Any:
    """None until the script uses a GPU."""
    global stream, _marks
    if not torch.cuda.is_initialized():
        return None
    if stream is None:
        _marks += 1
        if _marks > LOOKS and _marks % LOOKS:
            return None
        # Not the current device: an event on one that the script doesn't use would take memory there.
        held = [torch.cuda.memory_reserved(index) for index in range(torch.cuda.device_count())]
        if not any(held):
            return None
        stream = torch.cuda.default_stream(held.index(max(held)))
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream)
    return event


@harmless
def waited(asked: float, began: Any) -> None:
    if began is not None:
        _pending.append((asked, began, mark()))
        _write_finished()


@harmless
def settle() -> None:
    if _pending:
        _pending[-1][2].synchronize()
        _write_finished()


def _write_finished() -> None:
    while _pending and _pending[0][2].query():
        asked, began, ended = _pending.popleft()
        journal.write(DeviceIdle(asked, began.elapsed_time(ended) / 1000))
