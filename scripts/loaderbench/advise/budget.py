"""The clock of a race, which says how much of its budget is left."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

REPORTING_S = 15  # this much of the budget is kept for the tables and the export


class Clock:
    """Counts the time since its creation, except while it is paused."""

    def __init__(self, budget_s: float) -> None:
        self.budget_s = budget_s
        self._counted_s = 0.0
        self._running_since: float | None = time.monotonic()

    @property
    def spent_s(self) -> float:
        if self._running_since is None:
            return self._counted_s
        return self._counted_s + time.monotonic() - self._running_since

    @property
    def left_s(self) -> float:
        """The time that is left for runs."""
        return self.budget_s - REPORTING_S - self.spent_s

    def add(self, seconds: float) -> None:
        """Counts time that passed while the clock was paused."""
        self._counted_s += seconds

    def refund(self, seconds: float) -> None:
        """Takes back time that was counted, but that the budget doesn't cover."""
        self._counted_s -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._counted_s = self.spent_s
        self._running_since = None
        try:
            yield
        finally:
            self._running_since = time.monotonic()
