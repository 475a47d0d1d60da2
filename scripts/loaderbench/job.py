"""What every rule runs: `python -m loaderbench.job ID`, with the plan's path in LOADERBENCH_PLAN."""

import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from loaderbench.disk import locked
from loaderbench.errors import OutOfTime, UserError
from loaderbench.hardware import describe_hardware, usable_cores
from loaderbench.records import Json, failure_path, read_plan, read_record, write_record
from loaderbench.running.placement import place_store
from loaderbench.running.processes import become_guardian, kill_descendants, stop_with
from loaderbench.running.supervisor import supervise


def main(job_id: str) -> int:
    plan = read_plan()
    job = plan["jobs"][job_id]
    waiting_parent = os.getpid()
    become_guardian()
    # On a cluster, jobs belong to the scheduler and may outlive Snakemake.
    stop_with([waiting_parent] if plan["cluster"] else [waiting_parent, plan["snakemake_pid"]])

    output, log_path = Path(job["output"]), Path(job["log"])
    try:
        for path in (output, log_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        failure_path(job).unlink(missing_ok=True)
        with ExitStack() as stack:
            # Another checkout, or a cluster job that outlived its Snakemake, may be building the same folder.
            if job["owns_folder"]:
                stack.enter_context(locked(output.with_name("lock")))
                if output.exists():
                    return 0
            log = stack.enter_context(log_path.open("a", buffering=1, errors="backslashreplace"))
            gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
            print(f"{job['title']}, on {socket.gethostname()} (CUDA_VISIBLE_DEVICES: {gpus})", file=log)
            record = _race_job(job, plan, log) if job.get("racing") else run_job(job, plan, log)
            write_record(output, record)
    except (UserError, OSError) as error:
        print(f"FAILED {job['title']}: {error}\n  log: {log_path}", file=sys.stderr)
        with suppress(OSError):  # the disk may be full
            write_record(failure_path(job), {"cause": str(error)})
            with log_path.open("a", errors="backslashreplace") as log:
                print(f"FAILED: {error}", file=log)
        return 1
    if headline := record["result"].get("headline"):
        print(f"{job['title']}: {headline}", file=sys.stderr)
    return 0


def _race_job(job: Json, plan: Json, log: IO[str]) -> Json:
    """In a race a failure only puts one candidate out, so it is a record like any other."""
    for needed in job["needs"]:
        earlier = read_record(plan["jobs"][needed]["output"])["result"]
        if earlier.get("status") in ("failed", "out of time"):
            return {"result": {key: earlier[key] for key in ("status", "reason", "log")}}
    started = time.time()
    try:
        if started > plan["race"]["deadline"]:
            raise OutOfTime
        record = run_job(job, plan, log)
    except OutOfTime:
        record = {"result": {"status": "out of time", "reason": "the budget was spent", "log": job["log"]}}
    except UserError as error:
        record = {"result": {"status": "failed", "reason": str(error), "log": job["log"], "headline": f"out, {error}"}}
    return record | {"job_s": time.time() - started}


def run_job(job: Json, plan: Json, log: IO[str]) -> Json:
    if log_of_env := plan["broken_envs"].get(job["env"]):
        raise UserError(f"its conda env could not be created; see {log_of_env}")
    record: Json = {
        "stage": job["stage"],
        "provenance": {
            "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "host": socket.gethostname(),
            "hardware": describe_hardware(job.get("device", "cpu")),
            "usable_cores": usable_cores(),
            "revision": plan["revision"],
        },
        **{
            key: job[key]
            for key in ("cell", "consumer", "bound", "repeat", "device", "options", "target_accuracy")
            if key in job
        },
    }
    if "audit" in job and (verdict := read_record(job["audit"])["result"])["status"] != "ok":
        return {**record, "result": {"status": verdict["status"], "reason": verdict["reason"]}}

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lb-", ignore_cleanup_errors=True)))
        placement = stack.enter_context(place_store(job, scratch))
        stack.callback(kill_descendants)
        limits = plan["limits"] | {"deadline": plan["race"]["deadline"] if job.get("racing") else None}
        if plan["race"] and job["stage"] != "measure":  # its limit is about the loader, not about our own work
            limits["memory_limit_mb"] = None
        record |= supervise(job, limits, placement, scratch, log)
    return {**record, "storage": placement.facts}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
