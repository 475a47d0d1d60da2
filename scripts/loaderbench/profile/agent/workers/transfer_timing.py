"""Timing a batch's way from a worker to the loop: pickling, the pipe and unpickling. Users see it as "handing over"."""

from __future__ import annotations

import multiprocessing.queues
import threading
import time
from typing import Any


class TimeTotal:
    """A sum of seconds."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def take(self) -> float:
        """Returns the sum, and resets it."""
        seconds = self.seconds
        self.seconds = 0.0
        return seconds


sent = TimeTotal()  # the worker's side
_receiving = threading.local()  # its `pending` is the total to add to, and the time when this thread began to receive


def install() -> None:
    """Replaces the pickler of multiprocessing's queues with a timed one."""
    queues: Any = multiprocessing.queues
    pickler = queues._ForkingPickler

    class TimedPickler:
        @staticmethod
        def dumps(*arguments: Any) -> Any:
            began = time.thread_time()  # CPU time, as this thread shares the interpreter with the next batch
            try:
                return pickler.dumps(*arguments)
            finally:
                sent.seconds += time.thread_time() - began

        @staticmethod
        def loads(*arguments: Any) -> Any:
            total, began = vars(_receiving).pop("pending", (None, 0.0))
            content = pickler.loads(*arguments)
            if total:
                total.seconds += time.monotonic() - began
            return content

    queues._ForkingPickler = TimedPickler


def time_receiving(total: TimeTotal, iterator: Any) -> None:
    """Adds to `total` the time that a loader's iterator takes to receive its batches.

    The queue reads only once something is there, so none of that time is waiting for a worker.
    """
    queue: Any = getattr(iterator, "_worker_result_queue", None)
    if hasattr(queue, "_reader"):  # workers that are threads have no pipe
        receive = queue._reader.recv_bytes

        def timed_receive() -> bytes:
            _receiving.pending = (total, time.monotonic())
            return receive()

        queue._recv_bytes = timed_receive
