"""Decoding a batch's files on threads, for a loader that has no workers.

The threads only read and decode. Every step of the transform, and so every random draw, stays on the calling thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import get_worker_info

MOST_THREADS = 4  # more would only wait for the calling thread's part, which is about a quarter of the work
FEWEST_FILES = 4  # for fewer, starting the threads costs more than they save


def thread_count(files: int) -> int:
    """Returns how many threads are to decode so many files, or 0. It is never more than torch's own operators take."""
    threads = min(torch.get_num_threads(), MOST_THREADS)
    if threads == 1 or files < FEWEST_FILES or get_worker_info() is not None:
        return 0
    # A script may train on a thread that outlives the main one, and Python then refuses work for a pool.
    return threads if threading.main_thread().is_alive() else 0


def ahead(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Generator[Any, None, None]:
    """Yields the function's result for each item, in order. It holds only a few results at a time."""
    started: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="loaderkit-decode") as pool:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
