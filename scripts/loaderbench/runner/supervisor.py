"""Running a job's processes, watching their memory and progress, and saying why they failed."""

import json
import re
import signal
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.runner.job_process import JobProcess
from loaderbench.runner.placement import Placement
from loaderbench.runner.processes import tree_memory_mb
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import Job, MeasureJob
from loaderbench.schema.records import Record, Watching
from loaderbench.schema.serial import from_json
from loaderbench.timing.turns import Pair

POLL_S = 0.5
SAMPLING_SHARE = 0.007  # the largest share of one core that watching a timed run's memory may use


@dataclass(frozen=True)
class Companion:
    """The reference that a timed run is interleaved with, ready to be started."""

    job: MeasureJob
    placement: Placement
    scratch: Path
    python: list[str] | None  # the command that starts Python in its env; None for this Python


def supervise(
    job: Job, placement: Placement, scratch: Path, log: IO[str], record: Record[Any], companion: Companion | None
) -> None:
    """Runs the job, and puts its result and the memory that it took into the record. Raises UserError if it fails."""
    oom_kills_before = _oom_kills()
    worker = JobProcess(job, placement, scratch, log, interleaved=companion is not None)
    if companion:
        reference = JobProcess(
            companion.job, companion.placement, companion.scratch, log, python=companion.python, interleaved=True
        )
        assert worker.side and reference.side
        seconds = companion.job.bound.seconds or 0
        pair = Pair(worker.side, reference.side, seconds=seconds, timeout_seconds=job.limits.timeout_seconds)
        interleaving = threading.Thread(target=pair.interleave, daemon=True)
        interleaving.start()
    _watch(worker, job, placement, record)
    worker.output.reader.join(timeout=1)  # an orphaned worker may keep the pipe open

    _require_no_fault(worker, placement)
    outcome = worker.outcome()
    if outcome is None:
        cause = _cause_of_failure(worker, killed_for_memory=_oom_kills() > oom_kills_before)
        raise JobFailed(replace(cause, message=worker.output.redact(cause.message)))
    record.result = outcome.result
    record.packages = outcome.packages
    if companion and record.result["status"] == "ok":
        interleaving.join()
        reference_outcome = reference.outcome()
        pair.add_to_record(record, companion.job.cell, reference_outcome.result if reference_outcome else None)


def _watch(worker: JobProcess, job: Job, placement: Placement, record: Record[Any]) -> None:
    """Samples the job's memory into the record until the job ends. Raises if it breaks a limit or hangs."""
    limits = job.limits
    started = worker.now()
    started_on_wall = time.monotonic()
    cpu_s_before = time.thread_time()
    # Sampling would disturb a timed run, so it gets a budget, unless there is a memory limit to enforce.
    has_budget = isinstance(job, MeasureJob) and not limits.memory_mb
    sample_cpu_s = 0.0  # what the last sample cost, which grows with the job's memory
    samples: list[tuple[float, float]] = []
    memory_mb = 0.0
    while not worker.output.ended.wait(POLL_S):
        elapsed = worker.now() - started
        spent_cpu_s = time.thread_time() - cpu_s_before
        if not has_budget or not samples or spent_cpu_s + sample_cpu_s <= SAMPLING_SHARE * elapsed:
            memory_mb = round(tree_memory_mb(worker.process.pid), 1)
            samples.append((round(elapsed, 2), memory_mb))
            sample_cpu_s = time.thread_time() - cpu_s_before - spent_cpu_s
        _require_no_fault(worker, placement)
        if limits.memory_mb and memory_mb > limits.memory_mb:
            raise UserError(f"out of memory: it took {memory_mb:,.0f} MB, past `memory_limit_mb`")
        if limits.deadline and time.time() > limits.deadline:
            raise OutOfTime
        if time.time() - worker.heartbeat.stat().st_mtime > limits.timeout_seconds:
            raise UserError(f"hung: no progress for {limits.timeout_seconds:g} s (`timeout_seconds`)")
    core_share = (time.thread_time() - cpu_s_before) / (time.monotonic() - started_on_wall)
    record.watching = Watching(clock_start=started, core_share=core_share)
    record.memory_mb = samples


def _require_no_fault(worker: JobProcess, placement: Placement) -> None:
    fault = placement.fault() or worker.output.fault
    if fault:
        raise UserError(fault)


def _cause_of_failure(worker: JobProcess, killed_for_memory: bool) -> Finding:
    if killed_for_memory:
        return Finding(Code.OTHER, "out of memory: the kernel killed one of its processes")
    # Each rank that fails leaves a file. The later ones fail because the first did.
    error_files = sorted(worker.scratch.glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns)
    first_error = error_files[0].read_text() if error_files else None
    if first_error:
        return from_json(Finding, json.loads(first_error))
    status = worker.process.returncode
    if status < 0:
        return Finding(Code.OTHER, f"crashed with {signal.Signals(-status).name}")
    return Finding(Code.OTHER, f"exited with status {status} and no result")


def _oom_kills() -> int:
    """Returns how many processes the kernel has killed for lack of memory since it booted."""
    try:
        counters = Path("/proc/vmstat").read_text()
    except OSError:  # gVisor has no such file
        return 0
    match = re.search(r"^oom_kill (\d+)", counters, re.MULTILINE)
    return int(match[1]) if match else 0
