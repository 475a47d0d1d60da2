"""Spreading a cell's ranks over the nodes of its SLURM job. This side starts runner/node.py on each, and waits."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.results.records import read_json, write_record
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, job_to_json
from loaderbench.schema.records import Record
from loaderbench.schema.serial import Json, from_json, to_json
from loaderbench.workflow.telling import MARK

ORDERS = "orders.json"
LAST_WORDS_S, CLEANING_S = 5, 15  # for the other nodes, once one has failed


@dataclass(frozen=True)
class Orders:
    job: Json
    nodes: list[str]  # in the order of their ranks
    addresses: list[str]
    port: int  # of torch's rendezvous, on the first


@dataclass(frozen=True)
class Word:
    """What a node says. It comes through srun, as a file may show late on a shared disk."""

    node: str
    state: Literal["ready", "done", "failed", "out of time", "stopped"]
    failure: Finding | None = None


def run_on_nodes(job: CellJob, cpus: int, log: IO[str], record: Record[Any]) -> None:
    """Fills in the record as `supervise` does, from all nodes. Each is held to `cpus`, as a cell on one node is."""
    nodes = _allocated(job.nodes)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        orders = Orders(job_to_json(job), list(nodes), list(nodes.values()), unused.getsockname()[1])
    with tempfile.TemporaryDirectory(prefix=".nodes-", dir=Path(job.log).parent, ignore_cleanup_errors=True) as shared:
        write_record(Path(shared, ORDERS), orders)
        each = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cpus}"]
        agent = [sys.executable, "-P", "-m", "loaderbench.runner.node", str(Path(shared).absolute())]
        _require_success(_endings(["srun", *each, "--export=ALL", "--label", *agent], log, job), orders.nodes)
        first, *others = (from_json(Record[Any], read_json(Path(shared, f"{name}.json"))) for name in nodes)
    record.result, record.packages, record.watching = first.result, first.packages, first.watching
    record.nodes = [node for part in (first, *others) for node in part.nodes or ()]
    record.memory_mb = [
        (seconds, size + sum(_held_at(seconds, part.memory_mb) for part in others)) for seconds, size in first.memory_mb
    ]
    record.storage = storage = first.storage
    for part in others:
        if storage.bytes_fetched is not None:
            storage.bytes_fetched += part.storage.bytes_fetched or 0
        storage.fits_in_memory = storage.fits_in_memory and part.storage.fits_in_memory


def _allocated(count: int) -> dict[str, str]:
    """Each node's address, with this node first."""
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        raise UserError(f"a cell on {count} nodes runs only inside a SLURM job that has them")
    listed = _ask("squeue", "--noheader", "--format=%N", f"--jobs={job_id}").strip()
    found = re.findall(r"(?m)^NodeName=(\S+).*? NodeAddr=(\S+)", _ask("scontrol", "--oneliner", "show", "node", listed))
    if len(found) != count:
        raise UserError(f"it needs {count} nodes, and SLURM job {job_id} has {len(found)}")
    return dict(sorted(found, key=lambda node: node[0] != os.environ.get("SLURMD_NODENAME")))


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise UserError(f"{command[0]} failed: {' '.join(answer.stderr.split())[:300]}")
    return answer.stdout


def _endings(command: list[str], log: IO[str], job: CellJob) -> list[Word]:
    """A line of input starts the nodes, once each has its store in place. Its end stops them, and lets them clean up.

    srun would wait for a node that has died until SLURM gives it up, so its time is limited too.
    """
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    assert process.stdin and process.stdout
    endings, ready = [], 0
    for line in process.stdout:
        if MARK not in line:
            log.write(line)
        elif (word := from_json(Word, json.loads(line.partition(MARK)[2]))).state != "ready":
            endings.append(word)
            seconds = job.limits.timeout_seconds if word.state == "done" else LAST_WORDS_S
            for number, stop in enumerate((process.stdin.close, process.terminate, process.kill)):
                (timer := threading.Timer(seconds + number * CLEANING_S, stop)).daemon = True
                timer.start()
        elif (ready := ready + 1) == job.nodes and not endings:
            print(file=process.stdin, flush=True)
    process.wait()
    return endings


def _require_success(endings: list[Word], nodes: list[str]) -> None:
    states = {word.node: word.state for word in endings}
    if list(states.values()) == ["done"] * len(nodes):
        return
    if "out of time" in states.values():
        raise OutOfTime
    failures = {word.node: word.failure for word in endings if word.failure}
    if len(failures) == len(nodes) and len(set(failures.values())) == 1:
        raise JobFailed(failures[nodes[0]])
    causes = [f"on {name}: {failure.message}" for name, failure in failures.items()][:2]  # the rest follow from those
    if silent := [name for name in nodes if name not in states]:
        causes.append(f"no word from {', '.join(silent)}, which died or hung")
    code = next((failure.code for failure in failures.values()), Code.OTHER)
    raise JobFailed(Finding(code, "; ".join(causes) or "a node was stopped"))


def _held_at(seconds: float, memory: list[tuple[float, float]]) -> float:
    return memory[max(bisect_right(memory, (seconds, float("inf"))) - 1, 0)][1] if memory else 0


def tell(word: Word) -> None:
    sys.stdout.write(f"{MARK}{json.dumps(word, default=to_json)}\n")
    sys.stdout.flush()
