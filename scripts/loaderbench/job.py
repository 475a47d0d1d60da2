"""What every rule runs: `python -m loaderbench.job ID`, with the plan's path in LOADERBENCH_PLAN."""

import fcntl
import os
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from loaderbench.errors import UserError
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
            if output.name == "record.json":
                lock = stack.enter_context(output.with_name("lock").open("w"))
                with suppress(OSError):  # not every cluster file system has locks
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if output.exists():
                    return 0
            log = stack.enter_context(log_path.open("a", buffering=1, errors="backslashreplace"))
            gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
            print(f"{job['title']}, on {socket.gethostname()} (CUDA_VISIBLE_DEVICES: {gpus})", file=log)
            record = run_job(job, plan, log)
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
        **{key: job[key] for key in ("cell", "consumer", "bound", "repeat", "device", "options") if key in job},
    }
    if "audit" in job and (verdict := read_record(job["audit"])["result"])["status"] != "ok":
        return {**record, "result": {"status": verdict["status"], "reason": verdict["reason"]}}

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lb-", ignore_cleanup_errors=True)))
        placement = stack.enter_context(place_store(job, scratch))
        stack.callback(kill_descendants)
        record |= supervise(job, plan["limits"], placement, scratch, log)
    return {**record, "storage": placement.facts}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
