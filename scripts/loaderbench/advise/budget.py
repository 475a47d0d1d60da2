"""The clock of a race, which says how much of its budget is left."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from loaderbench.results.history import read_all
from loaderbench.schema.jobs import Job

REPORTING_S = 15  # of the budget, kept for the tables and the export


class Clock:
    """Runs from its creation, but for the time that the budget doesn't cover."""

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
        """The time that there still is for runs."""
        return self.budget_s - REPORTING_S - self.spent_s

    def add(self, seconds: float) -> None:
        """Counts this time too. A negative one gives time back."""
        self._counted_s += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._counted_s = self.spent_s
        self._running_since = None
        try:
            yield
        finally:
            self._running_since = time.monotonic()


def running_time(jobs: Iterable[Job]) -> float:
    """Returns for how long at least one of these jobs was running, by their records. Time in a queue is not in it."""
    spans = []
    for stored in read_all(Path(job.output) for job in jobs):
        start = datetime.fromisoformat(stored.started).timestamp()
        spans.append((start, start + stored.record.job_s))
    return covered(spans)


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """Returns the length of the union of these spans, each a start and an end."""
    total = 0.0
    reached = float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
