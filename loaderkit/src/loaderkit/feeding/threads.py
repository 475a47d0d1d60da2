"""Keeping a loader from changing the number of threads that torch trains with."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")


def use_one_thread() -> None:
    """Limits torch to one thread in a worker thread, as DataLoader does in its processes.

    The training thread keeps its own number.
    """
    if torch.get_num_threads() > 1 and threading.current_thread() is not threading.main_thread():
        torch.set_num_threads(1)


@contextmanager
def threads_kept(meanwhile: int | None = None) -> Iterator[None]:
    """Restores torch's number of threads on exit. `meanwhile` is the number to use inside the block."""
    before = torch.get_num_threads()
    if meanwhile and meanwhile != before:
        torch.set_num_threads(meanwhile)
    try:
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)


def fetched_on_one_thread(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items of a library that copies tensors in the training thread, which it then does with one thread.

    After each copy, torch's other threads would spin for a while, on the cores that the workers need.
    """
    iterator = iter(items)
    while True:
        with threads_kept(meanwhile=1):
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item
