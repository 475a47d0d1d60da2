"""Doing work on every core, in order, with only a little of it in memory at once."""

import ctypes
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

PR_SET_PDEATHSIG = 1  # from linux/prctl.h
REQUESTED_FILES = 256  # how many files a caller passes to `request_files` at once
REQUESTED_BYTES = 1 << 20  # how much of the start of each file is prefetched
# For a dataset below both limits, starting worker processes takes about as long as they would save.
MANY_IMAGES = 20_000
MANY_BYTES = 2e9

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Iterable[Item]], Iterator[Result]]

_worker_function: Callable[[Any], Any]  # is set in each worker of `in_processes`


def cores() -> int:
    """Returns the number of cores that this process may use."""
    return len(os.sched_getaffinity(0))


def is_large(count: int, total_bytes: float) -> bool:
    """Returns whether a dataset is large enough to be converted on every core."""
    return count >= MANY_IMAGES or total_bytes >= MANY_BYTES


def no_progress() -> None:
    """Does nothing. It is the default for the hooks through which long work shows that it hasn't hung."""


def in_order(pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Yields the function's result for each item in turn, while the pool works on up to `ahead` later items."""
    started = deque[Future[Result]]()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) > ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


@contextmanager
def in_processes(function: Callable[[Item], Result], count: int) -> Iterator[Mapper[Item, Result]]:
    """Gives a function that maps `function` over items in `count` processes.

    The processes are forked, so `function` may be a closure, and no script is imported again.
    """
    if count < 2 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield partial(map, function)
        return
    forking = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(count, forking, initializer=_start_worker, initargs=(function,))
    try:
        pool.submit(int).result()  # a dummy task, which forks the workers before the caller starts any thread
        yield partial(in_order, pool, _call_in_worker, ahead=2 * count)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent stops its workers
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # or they would outlive a parent that is killed


def _call_in_worker(item: Any) -> Any:
    return _worker_function(item)


def batched(items: Iterable[Item], size: Callable[[], int]) -> Iterator[list[Item]]:
    """Yields the items in lists. `size` is asked anew for the length of each list."""
    items = iter(items)
    while group := list(islice(items, size())):
        yield group


def request_files(paths: Iterable[str]) -> None:
    """Asks the kernel to prefetch these files. Read one after another, small uncached files take ten times as long."""
    for path in paths:
        with suppress(OSError):  # whoever reads the file will report the error
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, REQUESTED_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)
