"""Starting, watching and stopping a loader's cluster: its head on the ranks' node, and its workers on loading nodes.

This runs in the job's own process, on the ranks' node. loading_agent.py does the work on each node.
"""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any

from loaderbench.errors import UserError
from loaderbench.runner.loading_messages import Orders, Report, Started
from loaderbench.runner.loading_usage import Reading, add_usage
from loaderbench.runner.placement import place_store
from loaderbench.runner.processes import kill_descendants
from loaderbench.runner.scratch import SHARED_FOLDER_VARIABLE, scratch_folder
from loaderbench.runner.slurm import addresses_of
from loaderbench.runner.supervisor import supervise
from loaderbench.schema.jobs import CellJob, job_to_json
from loaderbench.schema.records import LoadingNode, Record
from loaderbench.schema.serial import from_json, to_json
from loaderbench.study.resources import cpus_on_a_loading_node
from loaderbench.workflow.telling import MARK
from loaderkit.feeding.loading_nodes import LoadingCluster

AGENT = [sys.executable, "-P", "-m", "loaderbench.runner.loading_agent"]
NODE_LIST_VARIABLE = "SLURM_JOB_NODELIST_HET_GROUP_1"
# SLURM's other variables describe the ranks' step, and srun would take them as options for the loading nodes'.
KEPT_SLURM_VARIABLES = ("SLURM_JOB_ID", "SLURM_HET_SIZE", "SLURM_CONF", "SLURM_CLUSTER_NAME")
TOKEN_BYTES = 32
POLL_S = 0.1
EXITING_S = 2
SILENT_S = 20  # a node that has said nothing for this long has died


class Agents:
    """The agents that one command starts, and what they have reported. They are started on construction.

    `role` is how messages call their nodes.
    """

    def __init__(
        self, command: list[str], nodes: list[str], role: str, orders: Orders, job: CellJob, log: IO[str]
    ) -> None:
        self.started: dict[str, Started] = {}
        self.readings: dict[str, list[Reading]] = defaultdict(list)
        self._nodes = nodes
        self._role = role
        self._token = orders.token
        self._limits = job.limits
        self._launched = time.monotonic()
        self._endings: dict[str, Report] = {}
        self._process = subprocess.Popen(
            command,
            env=_without_step_variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read, args=(log,), daemon=True)
        self._reader.start()
        with suppress(BrokenPipeError):  # `fault` then says that it has died
            print(json.dumps(orders, default=to_json), file=self._process.stdin, flush=True)

    def wait_until_ready(self) -> None:
        while len(self.started) < len(self._nodes):
            _raise_if(self.fault())
            time.sleep(POLL_S)

    def fault(self) -> str | None:
        """Returns what has gone wrong on the first node where anything has, with the node's name."""
        has_ended = self._has_ended()
        for name in self._nodes:
            ending = self._endings.get(name)
            if ending and ending.failure:
                return f"on {self._role} {name}: {ending.failure}"
            if not ending and (has_ended or self._is_silent(name)):
                return f"no word from {self._role} {name}, which died or hung"
            readings = self.readings[name]
            limit_mb = self._limits.memory_mb
            if limit_mb and readings and readings[-1].usage.memory_mb > limit_mb:
                return f"out of memory: {self._role} {name} went past `memory_limit_mb`"
        return None

    def stop(self) -> None:
        """Tells the agents to stop, and waits until each has cleaned up or fallen silent."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        while not self._has_ended() and any(map(self._is_at_work, self._nodes)):
            time.sleep(POLL_S)
        with suppress(subprocess.TimeoutExpired):  # srun waits for a node that has died
            self._process.wait(EXITING_S)

    def _is_at_work(self, name: str) -> bool:
        return name not in self._endings and not self._is_silent(name)

    def _is_silent(self, name: str) -> bool:
        readings = self.readings[name]
        if readings:
            return time.monotonic() - readings[-1].time > SILENT_S
        return time.monotonic() - self._launched > self._limits.timeout_seconds

    def _has_ended(self) -> bool:
        """Returns whether the command has ended, and all that it printed has been read."""
        if self._process.poll() is None:
            return False
        self._reader.join(timeout=1)  # an orphan may keep the pipe open
        return True

    def _read(self, log: IO[str]) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            report = _report_in(line)
            if report:
                self._note(report)
                continue
            with suppress(OSError, ValueError):  # the disk may be full, or the log closed
                log.write(self._without_token(line))

    def _note(self, report: Report) -> None:
        if report.usage:
            self.readings[report.node].append(Reading(time.monotonic(), report.usage))
        elif report.started:
            self.started[report.node] = report.started
        elif report.failure:
            self._endings[report.node] = replace(report, failure=self._without_token(report.failure))
        else:
            self._endings[report.node] = report

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, "***")


def _report_in(line: str) -> Report | None:
    """Returns the report in a line of an agent's output, or None if the line is other output."""
    _, _, message = line.partition(MARK)
    try:
        return from_json(Report, json.loads(message))
    except ValueError:
        return None


def run_with_loading_nodes(job: CellJob, log: IO[str], record: Record[Any]) -> None:
    """Runs the job with a cluster of its own, and fills in the record as `supervise` does.

    It fails, and names the node, unless the library has run on every node from before the job's start to its end.
    """
    if NODE_LIST_VARIABLE not in os.environ or SHARED_FOLDER_VARIABLE not in os.environ:
        raise UserError("a cell with loading nodes runs only inside the SLURM job that the study submits for it")
    this_node = os.environ["SLURMD_NODENAME"]
    addresses = addresses_of(os.environ[NODE_LIST_VARIABLE])
    if this_node in addresses:
        raise UserError(f"SLURM gave the job {this_node} for its ranks, and also as a loading node")
    names = list(addresses)
    token = secrets.token_hex(TOKEN_BYTES)

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.callback(kill_descendants)
        orders = Orders(job_to_json(job), token, peer=addresses[names[0]], head=None)
        head = Agents(AGENT, [this_node], role="the ranks' node", orders=orders, job=job, log=log)
        stack.callback(head.stop)
        head.wait_until_ready()
        of_head = head.started[this_node]

        orders = replace(orders, peer=of_head.local_address, head=of_head.head)
        loaders = Agents(_srun_command(job), names, role="loading node", orders=orders, job=job, log=log)
        stack.callback(loaders.stop)
        loaders.wait_until_ready()
        print(f"Loading on {', '.join(names)}, with the head at {of_head.head}", file=log)

        placement = stack.enter_context(place_store(job, scratch, reads_samples=False))
        placement.variables |= of_head.variables
        placement.secrets.append(token)
        storage_fault = placement.fault
        # The head comes first, as the loading nodes die of its death.
        placement.fault = lambda: head.fault() or loaders.fault() or storage_fault()
        cluster = LoadingCluster(address=of_head.head, local_address=of_head.local_address, nodes=len(names))
        try:
            supervise(replace(job, loading_cluster=cluster), placement, scratch, log, record, companion=None)
        except UserError:  # a rank may fail of a node's death before that is noticed here
            _confirm_survival(head, loaders)
            raise
        _confirm_survival(head, loaders)

    record.nodes = [replace(of_head.node, hardware=record.provenance.hardware)]
    record.loading_nodes = [LoadingNode(**vars(loaders.started[name].node)) for name in names]
    record.storage = loaders.started[names[0]].storage
    if record.storage.fits_in_memory:
        record.storage.fits_in_memory = all(loaders.started[name].storage.fits_in_memory for name in names)
    add_usage(record, head.readings[this_node], loaders.readings)


def _confirm_survival(head: Agents, loaders: Agents) -> None:
    """Stops the loading nodes, and raises unless the library was still running on every node."""
    _raise_if(head.fault() or loaders.fault())
    loaders.stop()
    _raise_if(head.fault() or loaders.fault())


def _raise_if(fault: str | None) -> None:
    if fault:
        raise UserError(fault)


def _srun_command(job: CellJob) -> list[str]:
    count = job.cell.loading_nodes
    one_on_each_node = ["--het-group=1", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    resources = [f"--cpus-per-task={cpus_on_a_loading_node(job)}", "--gres=none"]
    # If one agent dies, SLURM must not kill the others before they have cleaned up.
    patience = ["--kill-on-bad-exit=0", "--wait=0"]
    return ["srun", *one_on_each_node, *resources, *patience, "--export=ALL", "--label", *AGENT]


def _without_step_variables() -> dict[str, str]:
    """Returns this process's variables, without those that SLURM has set for its step."""
    variables = {}
    for name, value in os.environ.items():
        if name in KEPT_SLURM_VARIABLES or not name.startswith(("SLURM_", "SRUN_")):
            variables[name] = value
    return variables
