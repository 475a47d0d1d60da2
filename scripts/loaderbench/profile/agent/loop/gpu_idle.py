"""Measuring how long the GPU really stood idle while the loop waited. It may still have been busy with earlier steps.

One CUDA event goes into the training stream when a wait begins, and one when it ends. The GPU reaches the first once
its work is done, so the time between the two is idle. No event is waited for while the script is watched.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.loader_events import DeviceIdle

SEARCH_INTERVAL = 20  # the first 20 calls look for the GPU in use, and after that every 20th call does


class PendingWait(NamedTuple):
    """A wait whose CUDA events the GPU may not have reached yet."""

    asked: float
    start_event: Any
    end_event: Any


stream: Any = None  # the default stream of the script's GPU, once that is known
_calls_without_gpu = 0
_pending: deque[PendingWait] = deque()


@never_raises
def record_event() -> Any:
    """Puts a CUDA event into the training stream and returns it. Returns None until the script uses a GPU."""
    global stream, _calls_without_gpu
    if not torch.cuda.is_initialized():
        return None
    if stream is None:
        _calls_without_gpu += 1
        if _calls_without_gpu > SEARCH_INTERVAL and _calls_without_gpu % SEARCH_INTERVAL:
            return None
        # The current device won't do: an event on a GPU that the script doesn't use would take memory there.
        reserved = [torch.cuda.memory_reserved(index) for index in range(torch.cuda.device_count())]
        if not any(reserved):
            return None
        stream = torch.cuda.default_stream(reserved.index(max(reserved)))
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream)
    return event


@never_raises
def end_wait(asked: float, start_event: Any) -> None:
    """Ends the wait that began at the time `asked`, when `record_event` returned `start_event`."""
    if start_event is not None:
        _pending.append(PendingWait(asked, start_event, record_event()))
        _write_finished()


@never_raises
def flush() -> None:
    """Waits for the GPU, and records all pending waits."""
    if _pending:
        _pending[-1].end_event.synchronize()
        _write_finished()


def is_capturing() -> bool:
    """Returns whether the script is capturing a CUDA graph, which reading a value from the GPU would spoil."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _write_finished() -> None:
    while _pending and _pending[0].end_event.query():
        wait = _pending.popleft()
        idle_ms = wait.start_event.elapsed_time(wait.end_event)
        event_log.write(DeviceIdle(wait.asked, idle_ms / 1000))
