"""What became of a job: its record, or why it has none that counts."""

from dataclasses import asdict
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.results.records import read_json, read_outcome, read_record
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, Job
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import AuditResult, Outcome, Record, Result
from loaderbench.schema.serial import from_json


def outcome_of(plan: Plan, name: str, kind: type[Outcome]) -> Record[Outcome] | Result:
    job = plan.jobs[name]
    return read_outcome(job.output, kind) if Path(job.output).exists() else failure_of(plan, job)


def audit_of(plan: Plan, name: str) -> AuditResult:
    job = plan.jobs[name]
    if Path(job.output).exists():
        return read_record(job.output, AuditResult).result
    return from_json(AuditResult, asdict(failure_of(plan, job)))


def failure_of(plan: Plan, job: Job) -> Result:
    """Why a job has no record: its own cause, that of a job that it waited for, or that it wasn't asked for."""
    if found := _cause(plan, job):
        return found
    if not job.wanted:
        return Result(status="pending", reason="not measured yet")
    return _failed(_stopped(plan, job), "it left no result: interrupted, never started, or stopped by the scheduler")


def _stopped(plan: Plan, job: Job) -> Job:
    """The first on the way to this job that has no record."""
    waited_for = (plan.jobs[name] for name in job.needs)
    return next((_stopped(plan, needed) for needed in waited_for if not Path(needed.output).exists()), job)


def _cause(plan: Plan, job: Job) -> Result | None:
    if log := plan.broken_envs.get(job.env):
        return Result(status="failed", reason="its conda env could not be created", log=log)
    for needed in (plan.jobs[name] for name in job.needs):
        if not Path(needed.output).exists() and (found := _cause(plan, needed)):
            return found
    try:
        failure = read_json(job.failure_path)
    except (OSError, UserError):
        return None
    return _failed(job, failure["cause"], Code(failure.get("code", Code.OTHER)))


def _failed(job: Job, cause: str, code: Code = Code.OTHER) -> Result:
    reason = cause if isinstance(job, CellJob) else f"{job.title}: {cause}"
    return Result(status="failed", reason=reason, findings=[Finding(code, reason)], log=job.log)
