"""What it costs to get a batch from a worker to the loop: pickling it, the pipe, and unpickling it."""

from __future__ import annotations

import multiprocessing.queues
import threading
import time
from typing import Any


class Total:
    def __init__(self) -> None:
        self.seconds = 0.0

    def take(self) -> float:
        seconds, self.seconds = self.seconds, 0.0
        return seconds


sent = Total()
_receiving = threading.local()


def watch() -> None:
    queues: Any = multiprocessing.queues
    pickler = queues._ForkingPickler

    class Timed:
        @staticmethod
        def dumps(*arguments: Any) -> Any:
            began = time.thread_time()  # in a thread that shares the interpreter with the next batch
            try:
                return pickler.dumps(*arguments)
            finally:
                sent.seconds += time.thread_time() - began

        @staticmethod
        def loads(*arguments: Any) -> Any:
            total, began = vars(_receiving).pop("since", (None, 0.0))
            content = pickler.loads(*arguments)
            if total:
                total.seconds += time.monotonic() - began
            return content

    queues._ForkingPickler = Timed


def receive_into(total: Total, iterator: Any) -> None:
    """The queue reads only once something is there, so none of this is waiting for a worker."""
    if queue := getattr(iterator, "_worker_result_queue", None):
        receive = queue._reader.recv_bytes

        def timed() -> bytes:
            _receiving.since = total, time.monotonic()
            return receive()

        queue._recv_bytes = timed
