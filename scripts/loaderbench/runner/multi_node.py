"""Spreading a cell's ranks over the nodes of its SLURM job. This side starts node_agent.py on each node, and waits."""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.results.records import read_json, write_record
from loaderbench.runner.slurm import addresses_of, output_of
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, job_to_json
from loaderbench.schema.records import Record
from loaderbench.schema.serial import Json, from_json, to_json
from loaderbench.workflow.telling import MARK

ASSIGNMENT_FILE = "assignment.json"
REPORTING_S = 5  # once a node has failed, the others get this long to report
CLEANING_S = 15  # and then this long to clean up
FAILURES_SHOWN = 2  # the failures of further nodes follow from these


@dataclass(frozen=True)
class Assignment:
    """What every node is told, through a file."""

    job: Json
    nodes: list[str]  # their names, in the order of their ranks
    addresses: list[str]
    port: int  # of torch's rendezvous, on the first node


@dataclass(frozen=True)
class Status:
    """What a node reports. It comes through srun's output, as a file may show late on a shared disk."""

    node: str
    state: Literal["ready", "done", "failed", "out of time", "stopped"]
    failure: Finding | None = None


def send_status(status: Status) -> None:
    """Reports from a node to the process that started it."""
    sys.stdout.write(f"{MARK}{json.dumps(status, default=to_json)}\n")
    sys.stdout.flush()


def run_on_nodes(job: CellJob, cpus: int, log: IO[str], record: Record[Any]) -> None:
    """Runs the job on all its nodes, and fills in the record as `supervise` does.

    Each node is held to `cpus`, as a cell on one node is.
    """
    addresses = _allocated_nodes(job.nodes)
    names = list(addresses)
    assignment = Assignment(job_to_json(job), nodes=names, addresses=list(addresses.values()), port=_free_port())
    with tempfile.TemporaryDirectory(prefix=".nodes-", dir=Path(job.log).parent, ignore_cleanup_errors=True) as shared:
        write_record(Path(shared, ASSIGNMENT_FILE), assignment)
        endings = _run_agents(_srun_command(job.nodes, cpus, Path(shared)), log, job)
        _require_success(endings, names)
        node_records = [from_json(Record[Any], read_json(Path(shared, f"{name}.json"))) for name in names]
    _merge(node_records, record)


def _allocated_nodes(count: int) -> dict[str, str]:
    """Returns the address of each node of this SLURM job by its name, with this node first."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if not job_id:
        raise UserError(f"a cell on {count} nodes runs only inside a SLURM job that has them")
    node_list = output_of("squeue", "--noheader", "--format=%N", f"--jobs={job_id}").strip()
    nodes = addresses_of(node_list)
    if len(nodes) != count:
        raise UserError(f"it needs {count} nodes, and SLURM job {job_id} has {len(nodes)}")
    this_node = os.environ.get("SLURMD_NODENAME")
    return dict(sorted(nodes.items(), key=lambda name_and_address: name_and_address[0] != this_node))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _srun_command(nodes: int, cpus: int, shared_folder: Path) -> list[str]:
    one_on_each_node = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cpus}"]
    agent = [sys.executable, "-P", "-m", "loaderbench.runner.node_agent", str(shared_folder.absolute())]
    return ["srun", *one_on_each_node, "--export=ALL", "--label", *agent]


def _run_agents(command: list[str], log: IO[str], job: CellJob) -> list[Status]:
    """Runs srun, copies its output to the log, and returns how each node ended, as far as it said."""
    srun = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    assert srun.stdin and srun.stdout
    endings: list[Status] = []
    ready_nodes = 0
    for line in srun.stdout:
        _, mark, message = line.partition(MARK)
        if not mark:
            log.write(line)
            continue
        status = from_json(Status, json.loads(message))
        if status.state == "ready":
            ready_nodes += 1
            if ready_nodes == job.nodes and not endings:
                print(file=srun.stdin, flush=True)  # a line of input starts them all
        else:
            endings.append(status)
            _stop_later(srun, job.limits.timeout_seconds if status.state == "done" else REPORTING_S)
    srun.wait()
    return endings


def _stop_later(srun: subprocess.Popen[str], seconds: float) -> None:
    """Ends the agents' input after so many seconds, which has them clean up and stop.

    srun itself is stopped after that, as it would wait for a node that has died until SLURM gives the node up.
    """
    assert srun.stdin
    _call_later(seconds, srun.stdin.close)
    _call_later(seconds + CLEANING_S, srun.terminate)
    _call_later(seconds + 2 * CLEANING_S, srun.kill)


def _call_later(seconds: float, function: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, function)
    timer.daemon = True
    timer.start()


def _require_success(endings: list[Status], nodes: list[str]) -> None:
    """Raises the cause unless every node is done."""
    states = {status.node: status.state for status in endings}
    if list(states.values()) == ["done"] * len(nodes):
        return
    if "out of time" in states.values():
        raise OutOfTime
    failures = {status.node: status.failure for status in endings if status.failure}
    if len(failures) == len(nodes) and len(set(failures.values())) == 1:  # all failed alike, so none is named
        raise JobFailed(failures[nodes[0]])
    causes = [f"on {name}: {failure.message}" for name, failure in failures.items()][:FAILURES_SHOWN]
    silent = [name for name in nodes if name not in states]
    if silent:
        causes.append(f"no word from {', '.join(silent)}, which died or hung")
    code = next((failure.code for failure in failures.values()), Code.OTHER)
    raise JobFailed(Finding(code, "; ".join(causes) or "a node was stopped"))


def _merge(node_records: list[Record[Any]], record: Record[Any]) -> None:
    """Fills in the job's record. The result is the first node's, and memory and bytes are summed over all nodes."""
    first, *others = node_records
    record.result = first.result
    record.packages = first.packages
    record.watching = first.watching
    record.nodes = []
    for node_record in node_records:
        record.nodes += node_record.nodes or []
    record.memory_mb = []
    for seconds, first_mb in first.memory_mb:
        others_mb = sum(_memory_at(seconds, other.memory_mb) for other in others)
        record.memory_mb.append((seconds, first_mb + others_mb))
    storage = first.storage
    for other in others:
        if storage.bytes_fetched is not None:
            storage.bytes_fetched += other.storage.bytes_fetched or 0
        storage.fits_in_memory = storage.fits_in_memory and other.storage.fits_in_memory
    record.storage = storage


def _memory_at(seconds: float, samples: list[tuple[float, float]]) -> float:
    """Returns the MB of the latest sample by this time, or of the first sample if all are later."""
    if not samples:
        return 0
    latest = max(bisect_right(samples, (seconds, math.inf)) - 1, 0)
    _, megabytes = samples[latest]
    return megabytes
