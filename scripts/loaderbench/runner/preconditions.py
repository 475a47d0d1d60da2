"""What is settled before a timed run starts: whether it is made at all, and for how long."""

from dataclasses import replace

from loaderbench.errors import JobFailed
from loaderbench.results.inventory import damage
from loaderbench.results.records import read_outcome, read_record
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.parts import Bound
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Record, Result, RunResult
from loaderbench.timing.precision import next_run_length

NOT_NEEDED = "not needed"
READ_BYTES = 2e9  # before a run, this much of a store is checked by content, and the rest by sizes and times


def prepare_run(job: MeasureJob, plan: Plan) -> MeasureJob | Result:
    """Returns the job as it is to be run. If it isn't to be run, returns its result, which says why."""
    if job.needs_audit:
        audit = read_record(job.audit, Result).result
        if audit.status != "ok":
            return Result(status=audit.status, reason=audit.reason, findings=audit.findings)
    if job.precision:
        times_as_long = _length_for_precision(job, job.precision, plan)
        if not times_as_long:
            return Result(status=NOT_NEEDED)
        if job.bound.seconds:
            job = replace(job, bound=Bound(seconds=times_as_long * job.bound.seconds))
    require_audited_store(job, plan, READ_BYTES)
    return job


def _length_for_precision(job: MeasureJob, precision: float, plan: Plan) -> float:
    """Returns the length of a spare run as a multiple of the usual length, or 0 if the precision is reached already."""
    earlier = [read_outcome(run.output, RunResult) for run in plan.needs_of(job) if isinstance(run, MeasureJob)]
    records = [outcome for outcome in earlier if isinstance(outcome, Record)]
    if len(records) < len(earlier):  # an earlier run has failed, or wasn't needed either
        return 0
    return next_run_length(records, job.bound.seconds or 1, precision)


def require_audited_store(job: MeasureJob, plan: Plan, read_bytes: float = 0) -> None:
    """Raises if the data that a run reads has changed since its audit. It is called before a run and after it.

    The next start of the study finds the damage too, and makes the store again.
    """
    for needed in plan.needs_of(job):
        fault = damage(needed.data, read_bytes) if needed.sealed else None
        if fault:
            raise JobFailed(Finding(Code.DAMAGED_STORE, f"{needed.data} is not as it was audited: {fault}"))
