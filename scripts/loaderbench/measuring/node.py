"""One node's part of a cell, started by srun: put the store in place here, and start and watch this node's ranks."""

import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.hardware import describe_hardware
from loaderbench.measuring.nodes import ORDERS, Ending, Orders, tell
from loaderbench.measuring.placement import Rendezvous, place_store
from loaderbench.measuring.processes import become_guardian, kill_descendants, stop_with
from loaderbench.measuring.supervisor import supervise
from loaderbench.model.findings import Code, Finding
from loaderbench.model.jobs import CellJob, job_from_json
from loaderbench.model.records import Node, Provenance, Record
from loaderbench.model.serial import from_json
from loaderbench.records import read_json, write_record


def main(shared: Path) -> int:
    waiting_parent, name = os.getpid(), os.environ["SLURMD_NODENAME"]
    become_guardian()
    stop_with([waiting_parent])
    threading.Thread(target=_stop_at_the_end_of_input, daemon=True).start()
    try:
        write_record(shared / f"{name}.json", _run(from_json(Orders, read_json(shared / ORDERS)), name))
        ending = Ending(name)
    except SystemExit:
        ending = Ending(name, stopped=True)
    except OutOfTime:
        ending = Ending(name, out_of_time=True)
    except (UserError, OSError) as error:
        ending = Ending(name, Finding(error.code if isinstance(error, JobFailed) else Code.OTHER, str(error)[:500]))
    tell(ending)
    return 0


def _stop_at_the_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run(orders: Orders, name: str) -> Record[Any]:
    job, number = job_from_json(orders.job), orders.nodes.index(name)
    assert isinstance(job, CellJob)
    hardware = describe_hardware(job.device, whole_node=True)
    record: Record[Any] = Record(provenance=Provenance(hardware), result=None)
    record.nodes = [Node(name, hardware, Path("/proc/sys/kernel/random/boot_id").read_text().strip())]
    own_address, interface = _route_to(orders.addresses[0 if number else 1])
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lb-", ignore_cleanup_errors=True)))
        placement = stack.enter_context(place_store(job, scratch))
        placement.rendezvous = Rendezvous(number, orders.addresses[0] if number else own_address, orders.port)
        # Gloo goes by the host's name, which often stands for loopback. NCCL finds its own way.
        placement.variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", interface)
        stack.callback(kill_descendants)
        record.storage = placement.facts
        supervise(job, placement, scratch, sys.stdout, record, None)
    return record


def _route_to(peer: str) -> tuple[str, str]:
    """The address and the interface by which this node reaches another."""
    family, *_, address = socket.getaddrinfo(peer, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # which sends nothing
        own = probe.getsockname()[0]
    having = (
        name for name, addresses in psutil.net_if_addrs().items() if any(own == each.address for each in addresses)
    )
    return own, next(having, "lo")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.exit(main(Path(sys.argv[1])))
