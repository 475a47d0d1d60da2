"""One node's part of a cell that spans several nodes. multi_node.py starts this program on each, through srun.

It puts the store in place on its node, and starts and supervises the node's ranks. It reports on its standard output.
Any input tells it that all nodes are ready, and the end of its input tells it to stop.
"""

import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.host.hardware import describe_hardware
from loaderbench.results.records import read_json, write_record
from loaderbench.runner.multi_node import ASSIGNMENT_FILE, Assignment, Status, send_status
from loaderbench.runner.placement import Rendezvous, place_store
from loaderbench.runner.processes import become_guardian, kill_descendants, stop_with
from loaderbench.runner.scratch import scratch_folder
from loaderbench.runner.slurm import boot_id, route_to
from loaderbench.runner.supervisor import supervise
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, job_from_json
from loaderbench.schema.records import Node, Provenance, Record
from loaderbench.schema.serial import from_json

LONGEST_MESSAGE = 500  # characters


def main(shared_folder: Path) -> int:
    """Runs this node's part of the assignment in the shared folder, and leaves its record there."""
    name = os.environ["SLURMD_NODENAME"]
    waiting_parent = os.getpid()
    become_guardian()
    stop_with([waiting_parent])
    print(f"On {name} (CUDA_VISIBLE_DEVICES: {os.environ.get('CUDA_VISIBLE_DEVICES', 'not set')})")
    all_ready = threading.Event()
    threading.Thread(target=_listen, args=(all_ready,), daemon=True).start()
    try:
        assignment = from_json(Assignment, read_json(shared_folder / ASSIGNMENT_FILE))
        record = _run(assignment, name, all_ready)
        write_record(shared_folder / f"{name}.json", record)
        status = Status(name, "done")
    except SystemExit:
        status = Status(name, "stopped")
    except OutOfTime:
        status = Status(name, "out of time")
    except (UserError, OSError) as error:
        code = error.code if isinstance(error, JobFailed) else Code.OTHER
        status = Status(name, "failed", Finding(code, str(error)[:LONGEST_MESSAGE]))
    send_status(status)
    return 0


def _listen(all_ready: threading.Event) -> None:
    """Sets the event on any input, and stops this process when the input ends."""
    while os.read(sys.stdin.fileno(), 1):
        all_ready.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _run(assignment: Assignment, name: str, all_ready: threading.Event) -> Record[Any]:
    job = job_from_json(assignment.job)
    assert isinstance(job, CellJob)
    hardware = describe_hardware(job.device, whole_node=True)
    record: Record[Any] = Record(provenance=Provenance(hardware), result=None)
    record.nodes = [Node(name, hardware, boot=boot_id())]

    number = assignment.nodes.index(name)
    if number == 0:
        first_address, interface = route_to(assignment.addresses[1])
    else:
        first_address = assignment.addresses[0]
        _, interface = route_to(first_address)

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        placement = stack.enter_context(place_store(job, scratch))
        placement.rendezvous = Rendezvous(node=number, address=first_address, port=assignment.port)
        # Gloo goes by the host's name, which often stands for loopback. NCCL finds its own way.
        placement.variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", interface)
        send_status(Status(name, "ready"))
        all_ready.wait()  # another node may take much longer to stage the store
        stack.callback(kill_descendants)
        record.storage = placement.facts
        supervise(job, placement, scratch, sys.stdout, record, companion=None)
    return record


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.exit(main(Path(sys.argv[1])))
