"""One node's part of a loader's cluster. loading_nodes.py starts this program on the ranks' node and each loading node.

It starts the library there, by the file that the adapter's ABOUT names as `loading_nodes`. It then reports what the
library uses, until its input ends or the library dies. loading_messages.py has the messages.
"""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from loaderbench.errors import UserError
from loaderbench.host.hardware import describe_hardware
from loaderbench.runner.importing import import_file
from loaderbench.runner.job_process import job_variables
from loaderbench.runner.loading_messages import Orders, Report, Started, Usage
from loaderbench.runner.placement import Placement, place_store
from loaderbench.runner.processes import become_guardian, bytes_read, kill_descendants, stop_with, tree_memory_mb
from loaderbench.runner.scratch import scratch_folder
from loaderbench.runner.slurm import boot_id, route_to
from loaderbench.runner.worker import describe
from loaderbench.schema.jobs import CellJob, job_from_json
from loaderbench.schema.records import Node
from loaderbench.schema.serial import from_json, to_json
from loaderbench.study.resources import buffer_bytes
from loaderbench.workflow.telling import MARK
from loaderkit import telemetry
from loaderkit.feeding.loading_nodes import NodePlan, RunningNode

REPORTING_S = 0.25
MEMORY_SAMPLING_SHARE = 0.02  # the largest share of one core that measuring the memory may use
LONGEST_FAILURE = 500  # characters; srun breaks up long lines
SETTLING_S = 1  # a library may take this long to notice that one of its processes has died

_output_lock = threading.Lock()


def main() -> int:
    name = os.environ["SLURMD_NODENAME"]
    waiting_parent = os.getpid()
    become_guardian()
    stop_with([waiting_parent])
    line = sys.stdin.readline()
    if not line:
        return 0
    orders = from_json(Orders, json.loads(line))
    try:
        _serve(orders, name)
        report = Report(name, "done")
    except SystemExit:
        report = Report(name, "failed", failure="its agent was stopped")
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        report = Report(name, "failed", failure=describe(error)[:LONGEST_FAILURE])
    _send(report)
    return 0


def _send(report: Report) -> None:
    line = f"{MARK}{json.dumps(report, default=to_json)}\n"
    with _output_lock, suppress(OSError):  # the job may have been killed
        os.write(sys.stdout.fileno(), line.encode())


def _serve(orders: Orders, name: str) -> None:
    """Runs the library on this node until the input ends. Raises if the library dies before that."""
    job = job_from_json(orders.job)
    assert isinstance(job, CellJob)
    is_head = orders.head is None
    is_ready = threading.Event()
    input_ended = threading.Event()
    threading.Thread(target=_await_end_of_input, args=(input_ended, is_ready), daemon=True).start()
    threading.Thread(target=_report_usage, args=(name,), daemon=True).start()

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        placement = stack.enter_context(place_store(job, scratch, reads_samples=not is_head))
        stack.callback(kill_descendants)
        local_address, _ = route_to(orders.peer)
        workers = 0 if is_head else job.cell.workers_per_loading_node
        plan = NodePlan(
            workers=workers,
            ranks=job.cell.ranks,
            buffer_bytes=buffer_bytes(job, processes=job.cell.ranks if is_head else workers),
            scratch=scratch,
            local_address=local_address,
            head=orders.head,
            token=orders.token,
        )
        library = _start_library(job, plan, placement)
        started = Started(
            node=Node(name, describe_hardware("cpu", whole_node=True), boot_id()),
            storage=placement.facts,
            local_address=local_address,
            head=library.head,
            variables=library.variables if is_head else {},
        )
        is_ready.set()
        _send(Report(name, "ready", started=started))
        while not input_ended.wait(REPORTING_S):
            _require_no_fault(library, placement)
        if not is_head:
            time.sleep(SETTLING_S)
        _require_no_fault(library, placement)


def _await_end_of_input(input_ended: threading.Event, is_ready: threading.Event) -> None:
    """Sets the event when the input ends. An agent that is still starting is stopped, as that may take long."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    input_ended.set()
    if not is_ready.is_set():
        os.kill(os.getpid(), signal.SIGTERM)


def _start_library(job: CellJob, plan: NodePlan, placement: Placement) -> RunningNode:
    """Starts the library with the variables and the modules that a rank has, so that its workers inherit them."""
    assert job.node_starter
    telemetry.opt_out()
    if job.transform.attribute:  # a user's transform may import the modules beside it
        sys.path.append(str(Path(job.transform.file).parent))
    variables = job_variables(job, plan.scratch) | placement.variables
    variables |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1"}
    with _environment(variables):
        return import_file(job.node_starter).start(plan)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Replaces this process's variables for the block. Its own are needed later, to renew a bucket's credentials."""
    earlier = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(earlier)


def _require_no_fault(library: RunningNode, placement: Placement) -> None:
    fault = library.fault() or placement.fault()
    if fault:
        raise UserError(fault)


def _report_usage(name: str) -> None:
    """Reports for ever what this process's descendants use. Their memory is slow to measure, so that is done less."""
    memory_mb = 0.0
    memory_due = 0.0
    while True:
        if time.monotonic() >= memory_due:
            cpu_s_before = time.thread_time()
            memory_mb = sum(tree_memory_mb(child.pid) for child in psutil.Process().children())
            memory_due = time.monotonic() + (time.thread_time() - cpu_s_before) / MEMORY_SAMPLING_SHARE
        _send(Report(name, "alive", usage=_usage(memory_mb)))
        time.sleep(REPORTING_S)


def _usage(memory_mb: float) -> Usage:
    """Returns the totals of this process's descendants, ended ones included."""
    cpu_s = 0.0
    disk_bytes = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            disk_bytes += bytes_read(process.pid)
    return Usage(cpu_s=cpu_s, disk_bytes=disk_bytes, memory_mb=memory_mb)


if __name__ == "__main__":
    sys.exit(main())
