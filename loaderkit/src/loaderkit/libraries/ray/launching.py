"""Starting a Ray node that needs a token, has no dashboard, reports nothing, and leaves nothing behind.

This module imports neither Ray nor torch. The node runs below a process of its own, which is keeper.py.
"""

import errno
import json
import math
import os
import secrets
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from loaderkit.errors import UserError
from loaderkit.libraries.ray import keeper

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "RAY_AUTH_TOKEN"
DAY_S = 24 * 60 * 60
STOP_TIMEOUT_S = 30
ATTEMPTS = 3  # a shared node may be stopping just as another process comes to it

# For every process that uses Ray. Ray reads some of them when it is imported.
QUIET_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With this, Ray takes loopback as a machine's address unless it is given one. It would otherwise find the address
    # by opening a socket to a public DNS server, and listen on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
}
# A run may be frozen for minutes, by interleaved timing or by Ctrl-Z. Ray must not take that for a death.
PATIENT_VARIABLES = {
    "RAY_grpc_keepalive_timeout_ms": str(DAY_S * 1000),
    "RAY_grpc_client_keepalive_timeout_ms": str(DAY_S * 1000),
    "RAY_subscriber_timeout_ms": str(DAY_S * 1000),
    "RAY_worker_register_timeout_seconds": str(DAY_S),
}
# For a node's own processes, and so for its workers.
NODE_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "RAY_worker_niceness": "0",  # as other loaders' workers have
    "RAY_kill_idle_workers_interval_ms": "0",  # a new worker would have to import torch again
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill workers when other programs fill the machine's memory
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",  # if /dev/shm is too small, the object store lies in `scratch`
    "RAY_task_events_report_interval_ms": "0",  # only the dashboard reads them
}


def new_token() -> str:
    return secrets.token_hex(32)


def variables(token: str) -> dict[str, str]:
    """Returns the environment variables of a process that connects to a node with this token."""
    return QUIET_VARIABLES | PATIENT_VARIABLES | {"RAY_AUTH_MODE": "token", TOKEN_VARIABLE: token}


def share_of(rank: int) -> str:
    """Returns the name of the Ray resource that stands for that rank's share of a node's CPUs."""
    return f"loaderkit_rank_{rank}"


@dataclass(frozen=True)
class NodeSettings:
    """What a node offers, and where."""

    cpus: int
    object_store_bytes: int
    scratch: str | None = None  # the node's own folder is made in it; None for the temporary folder
    ip: str = LOOPBACK  # with any other address, Ray listens on every interface
    head: str | None = None  # the address of the cluster's head; None to be the head
    ranks: int = 1  # how many ranks share the CPUs


@dataclass
class Node:
    """One process's hold on a running node. The node stops once every holder has called `leave`, or has died."""

    address: str  # of the cluster's head, as `ray.init` takes it
    token: str = field(repr=False)
    connection: socket.socket
    process: subprocess.Popen[bytes] | None  # the keeper, if this process started it; it ends if the node dies

    def leave(self) -> None:
        """Gives up the hold. The last holder waits here until the node's processes and files are gone."""
        with suppress(OSError), self.connection:
            self.connection.settimeout(STOP_TIMEOUT_S)
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.recv(1)


def start_node(settings: NodeSettings, token: str, shared_as: str | None = None) -> Node:
    """Starts a node below this process, and returns once it is ready.

    This user's processes on one machine that give the same `shared_as` get one node, with the settings and the token
    of the first of them.
    """
    name = f"\0loaderkit-ray-{os.geteuid()}-{shared_as or secrets.token_hex(16)}"  # abstract, so it is no file
    for _ in range(ATTEMPTS):
        with suppress(ConnectionError):
            return _hold_node(name, settings, token)
    raise UserError("Ray's node ended while it was starting.")


def _hold_node(name: str, settings: NodeSettings, token: str) -> Node:
    connection = socket.socket(socket.AF_UNIX)
    # A forked child, such as a DataLoader's worker, must not keep the node alive.
    os.register_at_fork(after_in_child=connection.close)
    process = None
    with socket.socket(socket.AF_UNIX) as listener:
        is_first = _listen(listener, name)
        connection.connect(name)  # before the keeper starts, so that it sees this process die at any time
        if is_first:
            process = _start_keeper(listener, settings, token)
    if not keeper.is_same_user(connection):
        connection.close()
        raise UserError(f"Another user's process holds the socket {name[1:]}, where this job's ranks meet for Ray.")
    with connection.makefile("rb") as lines:
        line = lines.readline()
    if not line:
        raise ConnectionResetError
    greeting = json.loads(line)
    if "error" in greeting:
        connection.close()
        raise RuntimeError(f"Ray's node did not start:\n{greeting['error']}")
    return Node(address=greeting["address"], token=greeting["token"], connection=connection, process=process)


def _listen(listener: socket.socket, name: str) -> bool:
    """Listens at that name, and returns False if another process does already."""
    try:
        listener.bind(name)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise
    listener.listen()
    return True


def _start_keeper(listener: socket.socket, settings: NodeSettings, token: str) -> subprocess.Popen[bytes]:
    # Inherited settings could point Ray at another cluster, or at another token.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # Ray's workers must find the modules that this process finds.
    search_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)  # noqa: PTH100
    process = subprocess.Popen(
        [sys.executable, Path(keeper.__file__)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=inherited | variables(token) | NODE_VARIABLES | {"PYTHONPATH": search_path},
        pass_fds=[listener.fileno()],
        start_new_session=True,  # so it can still clean up after a signal to this process's whole group
    )
    shares = {share_of(rank): math.ceil(settings.cpus / settings.ranks) for rank in range(settings.ranks)}
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(asdict(settings) | {"listener": listener.fileno(), "shares": shares}).encode())
    return process
