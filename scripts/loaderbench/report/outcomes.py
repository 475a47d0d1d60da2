"""What became of a job: its record, or why it has none that counts."""

from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.results.records import read_json, read_outcome, read_record
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import AuditJob, CellJob, Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import AuditResult, CopyResult, DatasetResult, Outcome, Record, Result


def outcome_of(plan: Plan, name: str, kind: type[Outcome]) -> Record[Outcome] | Result:
    """Return a job's record if the job went well, and otherwise a result that says why not."""
    job = plan.jobs[name]
    return read_outcome(job.output, kind) if _has_record(job) else failure_of(plan, job)


def audit_of(plan: Plan, name: str) -> AuditResult:
    """Return an audit's result, whatever its status."""
    job = plan.jobs[name]
    if _has_record(job):
        return read_record(job.output, AuditResult).result
    return AuditResult(**vars(failure_of(plan, job)))


def awaits_audit(plan: Plan, row: Row) -> bool:
    """Return whether a row has been timed ahead of an audit that has not been made. Only a race does that."""
    if not row.runs or _has_record(plan.jobs[row.audit]):
        return False
    return not plan.job(row.runs[0], MeasureJob).needs_audit


def preparation_of(plan: Plan, name: str) -> AuditResult:
    """Return what an audit that has not been made would copy from the records of its dataset and its store."""
    job = plan.job(name, AuditJob)
    conversion = read_outcome(job.conversion, CopyResult)
    if not isinstance(conversion, Record):
        return AuditResult(**vars(conversion))
    dataset = read_record(job.dataset.record, DatasetResult).result
    return AuditResult(dataset=dataset, conversion=conversion, expected=dataset.dataset.count)


def failure_of(plan: Plan, job: Job) -> Result:
    """Return why a job has no record: it failed, a job that it needs failed, or it was not asked for."""
    cause = _recorded_cause(plan, job)
    if cause:
        return cause
    if not job.wanted:
        return Result(status="pending", reason="not measured yet")
    stopped = _first_without_record(plan, job)
    return _failed(stopped, "it left no result: interrupted, never started, or stopped by the scheduler")


def _has_record(job: Job) -> bool:
    return Path(job.output).exists()


def _unmet_needs(plan: Plan, job: Job) -> list[Job]:
    needs = [plan.jobs[name] for name in job.needs]
    return [needed for needed in needs if not _has_record(needed)]


def _first_without_record(plan: Plan, job: Job) -> Job:
    """Return the earliest job without a record in the chain of jobs that this one needs, or else this job."""
    unmet = _unmet_needs(plan, job)
    return _first_without_record(plan, unmet[0]) if unmet else job


def _recorded_cause(plan: Plan, job: Job) -> Result | None:
    """Return the failure that this job, its env or a job that it needs has left behind, if there is one."""
    env_log = plan.broken_envs.get(job.env)
    if env_log:
        return Result(status="failed", reason="its conda env could not be created", log=env_log)
    for needed in _unmet_needs(plan, job):
        cause = _recorded_cause(plan, needed)
        if cause:
            return cause
    try:
        failure = read_json(job.failure_path)
    except (OSError, UserError):
        return None
    return _failed(job, failure["cause"], Code(failure.get("code", Code.OTHER)))


def _failed(job: Job, cause: str, code: Code = Code.OTHER) -> Result:
    reason = cause if isinstance(job, CellJob) else f"{job.title}: {cause}"
    return Result(status="failed", reason=reason, findings=[Finding(code, reason)], log=job.log)
