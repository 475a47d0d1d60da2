"""Keeping something from one epoch for the next, without keeping it for the rest of the script."""

import os
import threading
from typing import Generic, TypeVar

Kept = TypeVar("Kept")

SECONDS = 1.0  # after a longer pause, starting anew costs too small a share of the time to matter


class Lingering(Generic[Kept]):
    """Holds one value, and drops it if nobody takes it soon. A forked process doesn't get it.

    It has no lock, as finalisers and forks use it too. Whichever thread pops the value has it alone.
    """

    def __init__(self) -> None:
        self._held: list[tuple[Kept, threading.Timer]] = []  # empty, or the value with the timer that drops it
        os.register_at_fork(after_in_child=lambda: self._held.clear())

    def keep(self, value: Kept) -> None:
        self.take()
        if not threading.main_thread().is_alive():  # Python is exiting, and may refuse to start a thread
            return
        held: list[tuple[Kept, threading.Timer]] = []
        timer = threading.Timer(SECONDS, held.clear)
        timer.daemon = True
        held.append((value, timer))
        self._held = held
        timer.start()

    def take(self) -> Kept | None:
        try:
            value, timer = self._held.pop()
        except IndexError:
            return None
        timer.cancel()
        return value

    def peek(self) -> Kept | None:
        try:
            value, _ = self._held[0]
        except IndexError:
            return None
        return value
