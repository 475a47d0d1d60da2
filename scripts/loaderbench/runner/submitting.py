"""`python -m loaderbench.runner.submitting STAGE RECORD ATTEMPT` has SLURM do a job that has loading nodes.

It runs on the login node, and waits for the job. The job is heterogeneous: its first component is the ranks' node, and
its second is the loading nodes. Snakemake's SLURM executor can't ask for that, as it has one partition, CPU count and
memory size for a job, and refuses further ones in `slurm_extra`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loaderbench.errors import UserError, one_line
from loaderbench.interrupts import raise_on_ending_signals
from loaderbench.results.records import job_writing, write_record
from loaderbench.runner.scratch import SHARED_FOLDER_VARIABLE
from loaderbench.runner.slurm import output_of
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import CellJob
from loaderbench.schema.parts import Cluster
from loaderbench.study.resources import components_with_loading_nodes, cpus_on_a_node

# A job in any other state is waiting, running, or being cleaned up.
ENDED_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
SUCCESS_FILE = "succeeded"  # in the shared folder, as SLURM may forget a job soon after its end
# The pause between two questions to SLURM is a share of the time waited so far, within these bounds.
PAUSE_SHARE = 0.05
SHORTEST_PAUSE_S = 1
LONGEST_PAUSE_S = 30
SWEEPING_S = 20  # srun would wait for a node that has died until SLURM gives the node up


class Component(NamedTuple):
    """A part of a heterogeneous job, as squeue lists it."""

    id: str  # such as 17+0
    state: str
    nodes: str


def main(stage: str, record_path: str, attempt: int) -> int:
    raise_on_ending_signals()
    job, plan = job_writing(record_path)
    assert isinstance(job, CellJob) and job.stage == stage and plan.cluster
    logs = Path(job.log).absolute().parent
    logs.mkdir(parents=True, exist_ok=True)
    job.failure_path.unlink(missing_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=logs, ignore_cleanup_errors=True) as shared_folder:
            _run_on_cluster(job, plan.cluster, attempt, shared_folder)
    except KeyboardInterrupt:
        return 1
    except UserError as error:
        if not job.failure_path.exists():  # the job's own account of its failure says more
            write_record(job.failure_path, {"cause": str(error), "code": Code.OTHER})
        return 1
    return 0


def _run_on_cluster(job: CellJob, cluster: Cluster, attempt: int, shared_folder: str) -> None:
    """Submits the job and waits for it. Raises a UserError unless it ends well, and cancels it at an interruption."""
    answer = subprocess.run(
        sbatch_command(job, cluster, attempt),
        input=_batch_script(job, cluster),
        env=os.environ | {SHARED_FOLDER_VARIABLE: shared_folder},
        capture_output=True,
        text=True,
        check=False,
    )
    if answer.returncode:
        raise UserError(f"SLURM refused the job with its loading nodes: {one_line(answer.stderr)}")
    job_id = answer.stdout.strip().partition(";")[0]  # a cluster's name may follow
    try:
        components = _wait_for_end(job_id)
    except KeyboardInterrupt:
        with suppress(UserError):
            output_of("scancel", job_id)
        raise
    succeeded = components[0].state == "COMPLETED" if components else Path(shared_folder, SUCCESS_FILE).exists()
    if not succeeded:
        raise UserError(_describe_end(job_id, components))


def sbatch_command(job: CellJob, cluster: Cluster, attempt: int) -> list[str]:
    """Returns the command that submits the job. It reads the batch script from its standard input."""
    ranks_node, loading_nodes = components_with_loading_nodes(job, cluster, attempt)
    log = str(Path(job.log).absolute()).replace("%", "%%")  # SLURM would fill in a pattern such as %j
    general = [
        "--parsable",
        f"--job-name=loaderbench-{job.stage}",
        f"--comment=rule_{job.rule}",
        f"--output={log}",
        "--open-mode=append",
        "--export=ALL",
        "--no-requeue",  # Snakemake retries it
    ]
    return ["sbatch", *general, *ranks_node, ":", *general, *loading_nodes]


def _batch_script(job: CellJob, cluster: Cluster) -> str:
    """Returns a script that runs the job on the ranks' node. If that fails, it removes what is left on every node.

    Each process removes its own temporary folders, but after a SIGKILL only a later step can.
    """
    python = [sys.executable, "-P", "-m"]
    one_task = ["--het-group=0", "--ntasks=1", f"--cpus-per-task={cpus_on_a_node(job, cluster)}"]
    run_job = ["srun", *one_task, "--export=ALL", *python, "loaderbench.runner.job", job.stage, job.output]
    note_success = f'exec touch "${SHARED_FOLDER_VARIABLE}/{SUCCESS_FILE}"'
    lines = ["#!/bin/sh", "trap : TERM", f"{shlex.join(run_job)} && {note_success}"]
    for component in (0, 1):
        on_each_node = ["srun", f"--het-group={component}", "--overlap", "--export=ALL"]
        lines.append(shlex.join(["timeout", str(SWEEPING_S), *on_each_node, *python, "loaderbench.runner.scratch"]))
    return "\n".join([*lines, "exit 1", ""])


def _wait_for_end(job_id: str) -> list[Component]:
    """Returns the job's components once the first has ended, or none if SLURM has forgotten the job.

    It doesn't wait for the second, which SLURM keeps for minutes if one of its nodes has died.
    """
    started = time.monotonic()
    while True:
        pause_s = PAUSE_SHARE * (time.monotonic() - started)
        time.sleep(min(max(pause_s, SHORTEST_PAUSE_S), LONGEST_PAUSE_S))
        try:
            listing = output_of("squeue", "--noheader", "--states=all", "--format=%i|%T|%N", f"--jobs={job_id}")
        except UserError as error:
            if "Invalid job id" in str(error):
                return []
            continue  # the controller may be busy, or restarting
        components = sorted(Component(*line.split("|")) for line in listing.split())
        if not components or components[0].state in ENDED_STATES:
            return components


def _describe_end(job_id: str, components: list[Component]) -> str:
    if len(components) != 2:
        return f"SLURM job {job_id} has ended with no result"
    of_ranks, of_loading = components
    text = f"SLURM job {job_id} ended as {of_ranks.state}"
    if of_ranks.nodes:  # otherwise it never started
        text += f" on {of_ranks.nodes}, and is {of_loading.state} on loading node {of_loading.nodes}"
    return text


if __name__ == "__main__":
    sys.exit(main(stage=sys.argv[1], record_path=sys.argv[2], attempt=int(sys.argv[3])))
