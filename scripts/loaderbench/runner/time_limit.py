"""The time limit that a plan's jobs share, such as what is left of a race's budget."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from loaderbench.results.history import read_all
from loaderbench.schema.jobs import Job
from loaderbench.schema.plan import Plan


def start_time_limit(plan: Plan, to_do: list[Job]) -> None:
    """Starts the plan's time limit, if it has one, for the jobs that are about to run. It changes its arguments.

    On one machine it sets a deadline in each job's `limits`. On a cluster the time in the queue doesn't count, so it
    only lists the jobs' records in the plan, and each job works out its own deadline when it starts.
    """
    if plan.time_limit_s is None:
        return
    if plan.cluster:
        plan.time_limited_records = [job.output for job in to_do]
        return
    deadline = time.time() + plan.time_limit_s
    for job in to_do:
        if job.can_be_cut_short:
            job.limits = replace(job.limits, deadline=deadline)


def deadline_of(job: Job, plan: Plan) -> float | None:
    """Returns the time on the wall clock at which a job that starts now is stopped, or None if it has no limit."""
    if not plan.cluster or plan.time_limit_s is None or not job.can_be_cut_short:
        return job.limits.deadline
    return time.time() + plan.time_limit_s - running_time(plan.time_limited_records)


def running_time(record_paths: Iterable[str]) -> float:
    """Returns for how long at least one of the jobs with these records was running. Time in a queue is not in it."""
    spans = []
    for stored in read_all(map(Path, record_paths)):
        start = datetime.fromisoformat(stored.started).timestamp()
        spans.append((start, start + stored.record.job_s))
    return union_length(spans)


def union_length(spans: Iterable[tuple[float, float]]) -> float:
    """Returns the length of the union of these spans, each a start and an end."""
    total = 0.0
    reached = float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
