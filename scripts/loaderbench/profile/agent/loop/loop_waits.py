"""Timing the loop's waits for a background thread that reads a loader.

That thread's time in `next` says little of the loop's waiting. It hands each batch over through a queue, a future or
an event, which all use `threading.Condition`. So the loop waits for data while it waits on a condition that such a
*feeder* thread notifies.
"""

from __future__ import annotations

import functools
import threading
from time import monotonic
from typing import Any

from .. import event_log
from ..events.loader_events import LoopWait
from . import gpu_idle

ATTRIBUTE = "_loaderbench_epoch"  # on a condition: the number of the epoch whose feeder last notified it

_feeder = threading.local()  # its `epoch` is set in a feeder thread


def note_feeder(epoch: int) -> None:
    """Notes that the calling thread, which is not the main one, reads the epoch of this number."""
    _feeder.epoch = epoch
    _install()


@functools.lru_cache(maxsize=None)  # so that it runs only once
def _install() -> None:
    original_notify = threading.Condition.notify
    original_wait = threading.Condition.wait

    @functools.wraps(original_notify)
    def watched_notify(condition: Any, *arguments: Any, **options: Any) -> None:
        epoch = getattr(_feeder, "epoch", None)
        if epoch:
            vars(condition)[ATTRIBUTE] = epoch
        original_notify(condition, *arguments, **options)

    @functools.wraps(original_wait)
    def watched_wait(condition: Any, *arguments: Any, **options: Any) -> Any:
        asked = monotonic()
        wait_event = gpu_idle.record_event() if ATTRIBUTE in vars(condition) else None
        result = original_wait(condition, *arguments, **options)
        epoch = vars(condition).get(ATTRIBUTE)
        if epoch:
            gpu_idle.end_wait(asked, wait_event)
            event_log.write(LoopWait(epoch, threading.get_ident(), asked, monotonic(), event_log.cpu_clocks()))
            if threading.current_thread() is not threading.main_thread():  # it may pass the batches on
                _feeder.epoch = epoch
        return result

    threading.Condition.notify = watched_notify  # type: ignore[method-assign,assignment]
    threading.Condition.wait = watched_wait  # type: ignore[method-assign,assignment]
