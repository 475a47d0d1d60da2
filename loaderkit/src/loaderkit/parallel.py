"""Work on every core, in order, with only a little of it in memory at once."""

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

PR_SET_PDEATHSIG = 1
REQUESTED_FILES, REQUESTED_BYTES = 256, 1 << 20  # at once, and of each
# Below both, starting processes costs about what they would save.
MANY_IMAGES, MANY_BYTES = 20_000, 2e9

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Iterable[Item]], Iterator[Result]]

_function: Callable[[Any], Any]  # of this worker


def cores() -> int:
    return len(os.sched_getaffinity(0))


def is_large(count: int, total_bytes: float) -> bool:
    """Whether a dataset is converted on every core."""
    return count >= MANY_IMAGES or total_bytes >= MANY_BYTES


def in_order(pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    started = deque[Future[Result]]()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) > ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


@contextmanager
def in_processes(function: Callable[[Item], Result], count: int) -> Iterator[Mapper[Item, Result]]:
    """Gives a `map` of the function. They are forked, so it may be a closure, and no script is imported again."""
    if count < 2 or multiprocessing.current_process().daemon:
        yield partial(map, function)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (function,))
    try:
        pool.submit(int).result()  # forks them now, before the caller starts any thread
        yield partial(in_order, pool, _call, ahead=2 * count)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops them
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # or they would outlive one that is killed


def _call(item: Any) -> Any:
    return _function(item)


def batched(items: Iterable[Item], size: Callable[[], int]) -> Iterator[list[Item]]:
    items = iter(items)
    while some := list(islice(items, size())):
        yield some


def request_files(paths: Iterable[str]) -> None:
    """Has the disk fetch them all at once. One after another, small files that aren't cached take ten times as long."""
    for path in paths:
        with suppress(OSError):  # whoever reads it will say so
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, REQUESTED_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)
