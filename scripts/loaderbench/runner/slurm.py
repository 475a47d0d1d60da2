"""Asking SLURM about a job's nodes, and finding the way from one node to another."""

import re
import socket
import subprocess
from pathlib import Path

import psutil

from loaderbench.errors import UserError, one_line

DISCARD_PORT = 9  # any port would do, as nothing is sent to it
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def output_of(*command: str) -> str:
    """Returns what one of SLURM's commands prints, and raises a UserError if it fails."""
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise UserError(f"{command[0]} failed: {one_line(answer.stderr)}")
    return answer.stdout


def addresses_of(node_list: str) -> dict[str, str]:
    """Returns the address of each node by its name, for a list such as `node[1-3]`."""
    details = output_of("scontrol", "--oneliner", "show", "node", node_list)
    return dict(re.findall(r"(?m)^NodeName=(\S+).*? NodeAddr=(\S+)", details))


def route_to(peer: str) -> tuple[str, str]:
    """Returns the address and the network interface from which this node reaches another."""
    family, *_, peer_address = socket.getaddrinfo(peer, DISCARD_PORT, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(peer_address)  # for UDP this only chooses a route
        local_address = probe.getsockname()[0]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == local_address for address in addresses):
            return local_address, interface
    return local_address, "lo"


def boot_id() -> str:
    """Returns the kernel's boot id. Nodes that share it are one machine."""
    return BOOT_ID.read_text().strip()
