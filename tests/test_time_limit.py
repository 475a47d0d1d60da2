"""The time limit that the jobs of a race's round share."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderbench.results.records import read_plan, write_plan, write_record
from loaderbench.runner.time_limit import deadline_of, start_time_limit, union_length
from loaderbench.schema.jobs import AuditJob, ConvertJob, DatasetJob, MeasureJob
from loaderbench.schema.records import Record, Result
from madeup import MACHINE


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20))))
def test_a_cluster_counts_each_second_in_which_any_job_ran(jobs):
    seconds = {second for start, length in jobs for second in range(start, start + length)}
    assert union_length((start, start + length) for start, length in jobs) == len(seconds)


@pytest.mark.parametrize(("cluster", "left_s"), [(None, 100), ({"name": "test", "gpus_per_node": 0}, 30)])
def test_on_a_cluster_a_job_gets_what_the_rounds_earlier_jobs_have_left(space, monkeypatch, cluster, left_s):
    """The dataset is of an earlier round. The store and the audit each waited in the queue for an hour."""
    monkeypatch.setattr(time, "time", lambda: 10_000)
    plan = space.write({"e": {"dataset": "noise", "loader": "pytorch"}}).plan(cluster=cluster)
    plan.time_limit_s = 100
    dataset, store, audit, run = (plan.jobs_of(kind)[0] for kind in (DatasetJob, ConvertJob, AuditJob, MeasureJob))
    start_time_limit(plan, [store, audit, run])
    write_plan(space.folder / "plan.json", plan)
    for hour, (job, seconds) in enumerate([(dataset, 500), (store, 50), (audit, 20)]):
        provenance = replace(MACHINE, started=datetime.fromtimestamp(3600 * hour, UTC).isoformat())
        write_record(Path(job.output), Record(provenance=provenance, result=Result(), job_s=seconds))

    published = read_plan(space.folder / "plan.json")
    assert deadline_of(published.jobs[run.id], published) == 10_000 + left_s
    assert deadline_of(published.jobs[dataset.id], published) is None
