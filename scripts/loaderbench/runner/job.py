"""`python -m loaderbench.runner.job STAGE RECORD` does the job that writes that record.

It starts the stage's module in processes of their own, watches them, and writes down what they found.
"""

import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from loaderbench.audits.resuming.cases import audit_resuming
from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.host.disk import locked
from loaderbench.host.hardware import describe_hardware, usable_cores
from loaderbench.results.history import keep_copy
from loaderbench.results.inventory import take_inventory
from loaderbench.results.records import FINISHED, SNAKEMAKE_VARIABLE, job_writing, read_record, write_record
from loaderbench.runner.loading_nodes import run_with_loading_nodes
from loaderbench.runner.multi_node import run_on_nodes
from loaderbench.runner.placement import Placement, place_store
from loaderbench.runner.preconditions import prepare_run, require_audited_store
from loaderbench.runner.processes import become_guardian, kill_descendants, stop_with
from loaderbench.runner.reference import FROM_A_DISK, python_for, reference_for
from loaderbench.runner.scratch import scratch_folder
from loaderbench.runner.supervisor import Companion, supervise
from loaderbench.runner.time_limit import deadline_of
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, Job, MachineJob, MeasureJob, ResumeJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import Provenance, Record, Result
from loaderbench.schema.serial import Json, to_json
from loaderbench.study.resources import cpus_on_a_node
from loaderkit.parallel import cores, is_large


def main(stage: str, record_path: str) -> int:
    try:
        job, plan = job_writing(record_path)
    except UserError as error:
        sys.exit(f"loaderbench: {error}")
    if job.stage != stage:
        sys.exit(f"loaderbench: {record_path} is written by the stage {job.stage}, and not by {stage}")
    snakemake_pid = os.environ.get(SNAKEMAKE_VARIABLE)  # there is none if the job is run by hand
    watched = [os.getpid()]
    if snakemake_pid and not plan.cluster:  # on a cluster, jobs belong to the scheduler and may outlive Snakemake
        watched.append(int(snakemake_pid))
    become_guardian()
    stop_with(watched)
    job.limits = replace(job.limits, deadline=deadline_of(job, plan))

    try:
        record = _make_output(job, plan, by_hand=not snakemake_pid)
    except (UserError, OSError) as error:
        print(f"{job.title}: {error}", file=sys.stderr)
        with suppress(OSError):  # the disk may be full
            write_record(job.failure_path, {"cause": str(error), "code": _code_of(error)})
            with Path(job.log).open("a", errors="backslashreplace") as log:
                print(f"FAILED: {error}", file=log)
        return 1
    if record and not snakemake_pid and record.result["headline"]:
        print(f"{job.title}: {record.result['headline']}", file=sys.stderr)
    return 0


def _make_output(job: Job, plan: Plan, by_hand: bool) -> Record[Any] | None:
    """Does the job, and writes and returns its record. Returns None if someone else has made its folder meanwhile."""
    output = Path(job.output)
    log_path = Path(job.log)
    for path in (output, log_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    job.failure_path.unlink(missing_ok=True)
    with ExitStack() as stack:
        # Another checkout, or a cluster job that outlived its Snakemake, may be building the same folder.
        if job.owns_folder:
            stack.enter_context(locked(output.with_name("lock")))
            if output.exists() and not (by_hand or job.replaces):
                return None
            output.unlink(missing_ok=True)
        log = stack.enter_context(log_path.open("a", buffering=1, errors="backslashreplace"))
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
        print(f"{job.title}, on {socket.gethostname()} (CUDA_VISIBLE_DEVICES: {gpus})", file=log)

        started = time.time()
        record = _blank_record(job, plan)
        if job.limits.may_fail:
            _try_job(job, plan, log, record)
        else:
            run_job(job, plan, log, record)
        record.job_s = time.time() - started

        if job.sealed and record.result["status"] == "ok":
            take_inventory(job.data, cores() if is_large(job.sizes.count, job.sizes.bytes) else 1)
        if job.timed and output.exists():
            keep_copy(output)
        write_record(output, record)
        with suppress(OSError):
            print(FINISHED, file=log)
    return record


def _blank_record(job: Job, plan: Plan) -> Record[Any]:
    """Returns the job's record without a result. The result stays JSON here, as only the stage knows its type."""
    hardware = describe_hardware(job.device if isinstance(job, MachineJob) else "cpu", whole_node=bool(plan.cluster))
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    provenance = Provenance(hardware, started, socket.gethostname(), usable_cores(), plan.revision)
    record: Record[Any] = Record(stage=job.stage, provenance=provenance, result=None, depends=job.depends)
    record.study = plan.study
    if isinstance(job, MachineJob):
        record.device = job.device
        record.repeat = job.repeat or None
    if isinstance(job, CellJob):
        record.cell = job.cell
        record.options = job.options
    if isinstance(job, MeasureJob):
        record.consumer = job.consumer
        record.bound = job.bound
        record.target_accuracy = job.target_accuracy
        record.audit = job.audit
        record.whole_samples = job.whole_samples
    return record


def _try_job(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    """Runs a job that may fail. Its failure, or that of a job that it needs, is recorded and not raised."""
    for needed in plan.needs_of(job):
        earlier = read_record(needed.output, Result).result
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
        findings = [Finding(_code_of(error), str(error))]
        result = Result(status="failed", reason=str(error), findings=findings, log=job.log, headline=f"out, {error}")
        record.result = to_json(result)


def _code_of(error: Exception) -> Code:
    return error.code if isinstance(error, JobFailed) else Code.OTHER


def run_job(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    """Runs the job's stage, and puts what it finds into the record."""
    if job.env in plan.broken_envs:
        raise UserError(f"its conda env could not be created; see {plan.broken_envs[job.env]}")
    if isinstance(job, MeasureJob):
        prepared = prepare_run(job, plan)
        if isinstance(prepared, Result):
            record.result = to_json(prepared)
            return
        job = prepared

    def run_leg(leg: ResumeJob) -> Json:
        _launch(leg, plan, log, record)
        return record.result

    if isinstance(job, ResumeJob):
        record.result = to_json(audit_resuming(job, run_leg))
    else:
        _launch(job, plan, log, record)
    if isinstance(job, MeasureJob):
        require_audited_store(job, plan)


def _launch(job: Job, plan: Plan, log: IO[str], record: Record[Any]) -> None:
    """Starts the job's processes afresh, and puts what they find into the record."""
    if isinstance(job, CellJob) and job.cell.loading_nodes:
        run_with_loading_nodes(job, log, record)
        return
    with ExitStack() as stack:
        if isinstance(job, CellJob) and job.nodes > 1 and plan.cluster:
            stack.callback(kill_descendants)
            run_on_nodes(job, cpus_on_a_node(job, plan.cluster), log, record)
            return

        placement, scratch = _place(job, stack)
        companion = None
        if isinstance(job, MachineJob) and job.beside:
            companion = _companion_of(job, plan, placement, record, stack)
        stack.callback(kill_descendants)
        record.storage = placement.facts
        supervise(job, placement, scratch, log, record, companion)


def _place(job: Job, stack: ExitStack) -> tuple[Placement, Path]:
    """Puts the job's store where it is to be read from. Returns that, and a scratch folder, until the stack closes."""
    scratch = stack.enter_context(scratch_folder())
    return stack.enter_context(place_store(job, scratch)), scratch


def _companion_of(
    job: MachineJob, plan: Plan, placement: Placement, record: Record[Any], stack: ExitStack
) -> Companion | None:
    """Returns the reference that the job is interleaved with, or None after noting in the record why it runs alone."""
    reference = reference_for(job, plan, placement.facts)
    if isinstance(reference, Finding):
        record.why_alone = reference
        return None
    reference_placement, reference_scratch = _place(reference, stack)
    if not reference_placement.facts.fits_in_memory:
        record.why_alone = Finding(Code.WAITS, f"its reference {FROM_A_DISK}")
        return None
    record.whole_samples = reference.whole_samples
    return Companion(reference, reference_placement, reference_scratch, python_for(reference, job, plan))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(stage=sys.argv[1], record_path=sys.argv[2]))
