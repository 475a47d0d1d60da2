"""Keeping something from one epoch for the next, without keeping it for the rest of the script."""

import os
import threading
from typing import Generic, TypeVar

Kept = TypeVar("Kept")

SECONDS = 1.0  # after a longer pause, starting anew costs too small a share of the time to matter


class Lingering(Generic[Kept]):
    """Holds one value, and drops it if nobody takes it soon. A forked process doesn't get it."""

    def __init__(self) -> None:
        self._held: list[Kept] = []  # empty, or with the value. Whichever thread pops the value has it alone.
        self._timer: threading.Timer | None = None
        os.register_at_fork(after_in_child=self._forget)

    def keep(self, value: Kept) -> None:
        self.take()
        self._held = [value]
        self._timer = threading.Timer(SECONDS, self._held.clear)
        self._timer.daemon = True
        self._timer.start()

    def take(self) -> Kept | None:
        if self._timer is not None:
            self._timer.cancel()
        try:
            return self._held.pop()
        except IndexError:
            return None

    def peek(self) -> Kept | None:
        return next(iter(self._held.copy()), None)

    def _forget(self) -> None:
        self._timer = None
        self._held.clear()
