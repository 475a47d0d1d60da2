"""What every rule runs: `python -m loaderbench.runner.job RECORD` does the job that writes that record."""

import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from loaderbench.advise.budget import deadline_of
from loaderbench.audits.resuming.cases import audit_resuming
from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.host.disk import locked
from loaderbench.host.hardware import describe_hardware, usable_cores
from loaderbench.results.history import keep_copy
from loaderbench.results.inventory import take_inventory
from loaderbench.results.records import FINISHED, SNAKEMAKE_VARIABLE, job_writing, read_record, write_record
from loaderbench.runner.nodes import run_on_nodes
from loaderbench.runner.placement import Placement, place_store
from loaderbench.runner.processes import become_guardian, kill_descendants, stop_with
from loaderbench.runner.readiness import prepare_run, require_audited_store
from loaderbench.runner.reference import FROM_A_DISK, python_for, reference_for
from loaderbench.runner.supervisor import Companion, supervise
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, Job, MachineJob, MeasureJob, ResumeJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Provenance, Record, Result
from loaderbench.schema.serial import Json, to_json
from loaderbench.study.resources import cpus_on_a_node
from loaderkit.parallel import cores, is_large


def main(record_path: str) -> int:
    try:
        job, plan = job_writing(record_path)
    except UserError as error:
        sys.exit(f"loaderbench: {error}")
    waiting_parent, snakemake = os.getpid(), os.environ.get(SNAKEMAKE_VARIABLE)
    become_guardian()
    # On a cluster, jobs belong to the scheduler and may outlive Snakemake.
    stop_with([waiting_parent] if plan.cluster or not snakemake else [waiting_parent, int(snakemake)])

    job.limits = replace(job.limits, deadline=deadline_of(job, plan))
    output, log_path = Path(job.output), Path(job.log)
    try:
        for path in (output, log_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        job.failure_path.unlink(missing_ok=True)
        with ExitStack() as stack:
            # Another checkout, or a cluster job that outlived its Snakemake, may be building the same folder.
            if job.owns_folder:
                stack.enter_context(locked(output.with_name("lock")))
                if output.exists() and snakemake and not job.replaces:
                    return 0
                output.unlink(missing_ok=True)
            log = stack.enter_context(log_path.open("a", buffering=1, errors="backslashreplace"))
            gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
            print(f"{job.title}, on {socket.gethostname()} (CUDA_VISIBLE_DEVICES: {gpus})", file=log)
            started, record = time.time(), _blank_record(job, plan)
            (_try_job if job.limits.may_fail else run_job)(job, plan, log, record)
            record.job_s = time.time() - started
            if job.sealed and record.result["status"] == "ok":
                take_inventory(job.data, cores() if is_large(job.sizes.count, job.sizes.bytes) else 1)
            if job.timed and output.exists():
                keep_copy(output)
            write_record(output, record)
            with suppress(OSError):
                print(FINISHED, file=log)
    except (UserError, OSError) as error:
        print(f"{job.title}: {error}", file=sys.stderr)
        with suppress(OSError):  # the disk may be full
            write_record(job.failure_path, {"cause": str(error), "code": _code_of(error)})
            with log_path.open("a", errors="backslashreplace") as log:
                print(f"FAILED: {error}", file=log)
        return 1
    if not snakemake and (headline := record.result["headline"]):
        print(f"{job.title}: {headline}", file=sys.stderr)
    return 0


def _blank_record(job: Job, plan: Plan) -> Record[Any]:
    """Its result stays as JSON here, as only the stage knows that type."""
    hardware = describe_hardware(job.device if isinstance(job, MachineJob) else "cpu", whole_node=bool(plan.cluster))
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    provenance = Provenance(hardware, started, socket.gethostname(), usable_cores(), plan.revision)
    record: Record[Any] = Record(stage=job.stage, provenance=provenance, result=None, depends=job.depends)
    record.study = plan.study
    if isinstance(job, MachineJob):
        record.device, record.repeat = job.device, job.repeat or None
    if isinstance(job, CellJob):
        record.cell, record.options = job.cell, job.options
    if isinstance(job, MeasureJob):
        record.consumer, record.bound, record.target_accuracy = job.consumer, job.bound, job.target_accuracy
        record.audit, record.whole_samples = job.audit, job.whole_samples
    return record


def _try_job(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    """Makes a failure the job's result."""
    for needed in job.needs:
        earlier = read_record(plan.jobs[needed].output, Result).result
        if earlier.status in ("failed", "out of time"):
            record.result = to_json(earlier) | {"headline": ""}
            return
    try:
        if job.limits.deadline and time.time() > job.limits.deadline:
            raise OutOfTime
        run_job(job, plan, log, record)
    except OutOfTime:
        record.result = to_json(Result(status="out of time", reason="the budget was spent", log=job.log))
    except UserError as error:
        found = [Finding(_code_of(error), str(error))]
        result = Result(status="failed", reason=str(error), findings=found, log=job.log, headline=f"out, {error}")
        record.result = to_json(result)


def _code_of(error: Exception) -> Code:
    return error.code if isinstance(error, JobFailed) else Code.OTHER


def run_job(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    if log_of_env := plan.broken_envs.get(job.env):
        raise UserError(f"its conda env could not be created; see {log_of_env}")
    if isinstance(job, MeasureJob):
        if isinstance(prepared := prepare_run(job, plan), Result):
            record.result = to_json(prepared)
            return
        job = prepared

    def leg(each: ResumeJob) -> Json:
        _launch(each, plan, log, record)
        return record.result

    if isinstance(job, ResumeJob):
        record.result = to_json(audit_resuming(job, leg))
    else:
        _launch(job, plan, log, record)
    if isinstance(job, MeasureJob):
        require_audited_store(job, plan)


def _launch(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    """Starts the job's processes afresh, and puts what they find into the record."""
    with ExitStack() as stack:
        if isinstance(job, CellJob) and job.nodes > 1 and plan.cluster:
            stack.callback(kill_descendants)
            run_on_nodes(job, cpus_on_a_node(job, plan.cluster), log, record)
            return

        def place(each: Job) -> tuple[Placement, Path]:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lb-", ignore_cleanup_errors=True)))
            return stack.enter_context(place_store(each, scratch)), scratch

        (placement, scratch), companion = place(job), None
        if isinstance(job, MachineJob) and job.beside:
            if isinstance(reference := reference_for(job, plan, placement.facts), Finding):
                record.why_alone = reference
            elif not (placed := place(reference))[0].facts.fits_in_memory:
                record.why_alone = Finding(Code.WAITS, f"its reference {FROM_A_DISK}")
            else:
                companion = Companion(reference, *placed, python_for(reference, job, plan))
                record.whole_samples = reference.whole_samples
        stack.callback(kill_descendants)
        record.storage = placement.facts
        supervise(job, placement, scratch, log, record, companion)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
