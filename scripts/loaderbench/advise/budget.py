"""When a race's time is up. On a cluster the clock runs only while one of its jobs does, and not in the queue."""

import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from loaderbench.results.history import read_all
from loaderbench.schema.jobs import DatasetJob, Job
from loaderbench.schema.plan import Plan


def deadline_of(job: Job, plan: Plan) -> float | None:
    """On the wall clock, if it were to start now."""
    if job.limits.budget_s is None:
        return job.limits.deadline
    counted = (each for each in plan.jobs.values() if each.limits.budget_s is not None or isinstance(each, DatasetJob))
    records = (found.record for found in read_all(Path(each.output) for each in counted))
    starts = ((datetime.fromisoformat(record.provenance.started).timestamp(), record.job_s) for record in records)
    return time.time() + job.limits.budget_s - covered((start, start + seconds) for start, seconds in starts)


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """Jobs that run side by side count once."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total
