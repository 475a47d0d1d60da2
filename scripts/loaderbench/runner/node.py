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
from loaderbench.host.hardware import describe_hardware
from loaderbench.results.records import read_json, write_record
from loaderbench.runner.nodes import ORDERS, Orders, Word, tell
from loaderbench.runner.placement import Rendezvous, place_store
from loaderbench.runner.processes import become_guardian, kill_descendants, stop_with
from loaderbench.runner.supervisor import supervise
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, job_from_json
from loaderbench.schema.records import Node, Provenance, Record
from loaderbench.schema.serial import from_json


def main(shared: Path) -> int:
    waiting_parent, name = os.getpid(), os.environ["SLURMD_NODENAME"]
    become_guardian()
    stop_with([waiting_parent])
    print(f"On {name} (CUDA_VISIBLE_DEVICES: {os.environ.get('CUDA_VISIBLE_DEVICES', 'not set')})")
    threading.Thread(target=_listen, args=(all_ready := threading.Event(),), daemon=True).start()
    try:
        write_record(shared / f"{name}.json", _run(from_json(Orders, read_json(shared / ORDERS)), name, all_ready))
        word = Word(name, "done")
    except SystemExit:
        word = Word(name, "stopped")
    except OutOfTime:
        word = Word(name, "out of time")
    except (UserError, OSError) as error:
        word = Word(
            name, "failed", Finding(error.code if isinstance(error, JobFailed) else Code.OTHER, str(error)[:500])
        )
    tell(word)
    return 0


def _listen(all_ready: threading.Event) -> None:
    while os.read(0, 1):
        all_ready.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _run(orders: Orders, name: str, all_ready: threading.Event) -> Record[Any]:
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
        tell(Word(name, "ready"))
        all_ready.wait()  # another may take much longer to stage the store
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
