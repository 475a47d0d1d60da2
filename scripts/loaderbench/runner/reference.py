"""Preparing the run of a reference that is interleaved with a cell's run or a ceiling, within the same job."""

from dataclasses import replace
from pathlib import Path

from loaderbench.results.history import went_wrong
from loaderbench.results.inventory import damage
from loaderbench.runner.preconditions import READ_BYTES
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import MachineJob, MeasureJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import StorageFacts

FROM_A_DISK = "reads from a disk, which would go on while it is frozen"


def reference_for(job: MachineJob, plan: Plan, storage: StorageFacts) -> MeasureJob | Finding:
    """Returns the job's reference, or a finding that says why it can't run, in which case the job runs alone."""
    if isinstance(job, MeasureJob) and not storage.fits_in_memory:
        return Finding(Code.WAITS, f"it {FROM_A_DISK}")
    reference = plan.job(str(job.beside), MeasureJob)
    audit = Path(reference.audit)
    store = Path(reference.store)
    if not audit.exists() or went_wrong(audit) or went_wrong(Path(reference.output)):
        return Finding(Code.NO_REFERENCE, "its reference has failed, or failed its audit")
    if reference.env in plan.broken_envs or not store.with_name("record.json").exists() or damage(store, READ_BYTES):
        return Finding(Code.NO_REFERENCE, "its reference's env or store is not there")
    bound = job.bound if isinstance(job, MeasureJob) else reference.bound
    return replace(reference, repeat=job.repeat, bound=bound, limits=job.limits)


def python_for(job: MeasureJob, beside: MachineJob, plan: Plan) -> list[str] | None:
    """Returns the command that starts Python in the job's env, or None if the current Python will do.

    `beside` is the job that this process is running, so its env is the current one.
    """
    if job.env == beside.env or job.env not in plan.env_prefixes:
        return None
    activate = f"{plan.conda_base}/bin/activate"
    return ["bash", "-c", 'source "$0" "$1" && shift && exec python "$@"', activate, plan.env_prefixes[job.env]]
