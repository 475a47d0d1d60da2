"""Keeping a loader from changing the number of threads that torch trains with."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
