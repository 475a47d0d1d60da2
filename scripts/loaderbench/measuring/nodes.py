"""Spreading a cell's ranks over the nodes of its SLURM job. This side starts measuring/node.py on each, and waits."""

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
from typing import IO, Any

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.model.findings import Code, Finding
from loaderbench.model.jobs import CellJob, job_to_json
from loaderbench.model.records import Record
from loaderbench.model.serial import Json, from_json, to_json
from loaderbench.records import read_json, write_record
from loaderbench.telling import MARK

ORDERS = "orders.json"
LAST_WORDS_S, CLEANING_S = 5, 15  # for the other nodes, once one has failed


@dataclass(frozen=True)
class Orders:
    job: Json
    nodes: list[str]  # in the order of their ranks
    addresses: list[str]
    port: int  # of torch's rendezvous, on the first


@dataclass(frozen=True)
class Ending:
    """What a node says last. It comes through srun, as a file may show late on a shared disk."""

    node: str
    failure: Finding | None = None
    out_of_time: bool = False
    stopped: bool = False  # before it had finished


def run_on_nodes(job: CellJob, log: IO[str], record: Record[Any]) -> None:
    """Fills in the record as `supervise` does, from all nodes."""
    nodes = _allocated(job.nodes)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        orders = Orders(job_to_json(job), list(nodes), list(nodes.values()), unused.getsockname()[1])
    with tempfile.TemporaryDirectory(prefix=".nodes-", dir=Path(job.log).parent, ignore_cleanup_errors=True) as shared:
        write_record(Path(shared, ORDERS), orders)
        each = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", "--ntasks-per-node=1", "--cpu-bind=none"]
        agent = [sys.executable, "-P", "-m", "loaderbench.measuring.node", str(Path(shared).absolute())]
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


def _endings(command: list[str], log: IO[str], job: CellJob) -> list[Ending]:
    """Once a node has failed, the others are asked to stop, by the end of their input, so that they clean up.

    srun would wait for a node that has died until SLURM gives it up, so its time is limited too.
    """
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    assert process.stdin and process.stdout
    endings = []
    for line in process.stdout:
        if MARK not in line:
            log.write(line)
            continue
        endings.append(ending := from_json(Ending, json.loads(line.partition(MARK)[2])))
        seconds = LAST_WORDS_S if ending.failure or ending.out_of_time else job.limits.timeout_seconds
        for number, stop in enumerate((process.stdin.close, process.terminate, process.kill)):
            (timer := threading.Timer(seconds + number * CLEANING_S, stop)).daemon = True
            timer.start()
    process.wait()
    return endings


def _require_success(endings: list[Ending], nodes: list[str]) -> None:
    if any(ending.out_of_time for ending in endings):
        raise OutOfTime
    failures = {ending.node: ending.failure for ending in endings if ending.failure}
    silent = [name for name in nodes if all(ending.node != name for ending in endings)]
    if len(failures) == len(nodes) and len(set(failures.values())) == 1:
        raise JobFailed(failures[nodes[0]])
    if failures or silent or any(ending.stopped for ending in endings):  # the others fail because of the first
        causes = [f"on {name}: {failure.message}" for name, failure in failures.items()]
        causes += [f"no word from {', '.join(silent)}, which died or hung"] * bool(silent)
        code = next((failure.code for failure in failures.values()), Code.OTHER)
        raise JobFailed(Finding(code, "; ".join(causes[:2] + causes[2:][-1:]) or "a node was stopped"))


def _held_at(seconds: float, memory: list[tuple[float, float]]) -> float:
    return memory[max(bisect_right(memory, (seconds, float("inf"))) - 1, 0)][1] if memory else 0


def tell(ending: Ending) -> None:
    print(f"{MARK}{json.dumps(ending, default=to_json)}", flush=True)
