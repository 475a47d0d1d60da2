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
from loaderbench.timing.precision import stretch

NOT_NEEDED = "not needed"
READ_BYTES = 2e9  # of a store are checked byte by byte, and the rest by their sizes and times


def prepare_run(job: MeasureJob, plan: Plan) -> MeasureJob | Result:
    """The job as it is to be run, or its result if it isn't."""
    if (verdict := read_record(job.audit, Result).result).status != "ok":
        return Result(status=verdict.status, reason=verdict.reason, findings=verdict.findings)
    if job.precision:
        runs = (each for name in job.needs if isinstance(each := plan.jobs[name], MeasureJob))
        earlier = [read_outcome(run.output, RunResult) for run in runs]
        made = [each for each in earlier if isinstance(each, Record)]
        if len(made) < len(earlier) or not (times := stretch(made, job.bound.seconds or 1, job.precision)):
            return Result(status=NOT_NEEDED)
        if job.bound.seconds:
            job = replace(job, bound=Bound(seconds=times * job.bound.seconds))
    require_audited_store(job, plan, READ_BYTES)
    return job


def require_audited_store(job: MeasureJob, plan: Plan, read_bytes: float = 0) -> None:
    """Before a run and after it. The next start of the study finds the damage too, and makes the store again."""
    for sealed in (each for name in job.needs if (each := plan.jobs[name]).sealed):
        if fault := damage(sealed.data, read_bytes):
            raise JobFailed(Finding(Code.DAMAGED_STORE, f"{sealed.data} is not as it was audited: {fault}"))
