"""The program that keeps one Ray node: it starts the node, and removes every trace of it once its users have gone.

launching.py runs it by its path, so it imports nothing of loaderkit, and no torch. It reads its settings as JSON from
its standard input, and inherits a listening Unix socket. A process uses the node for as long as it stays connected to
that socket, and the kernel closes the connection however that process ends.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import struct
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
LONGEST_SOCKET_PATH = 107  # bytes, on Linux
POLL_S = 0.5
PEER_CREDENTIALS = struct.Struct("3i")  # the process, the user and the group


def is_same_user(connection: socket.socket) -> bool:
    """Returns whether the other end of a Unix socket belongs to this user. Abstract sockets have no permissions."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER_CREDENTIALS.size)
    _, user, _ = PEER_CREDENTIALS.unpack(credentials)
    return bool(user == os.geteuid())


def main() -> None:
    settings = json.load(sys.stdin)
    listener = socket.socket(fileno=settings["listener"])
    listener.set_inheritable(False)
    # Ray's workers then stay below this process even if their parent dies.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(1))
    users: list[socket.socket] = []
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir=settings["scratch"]))  # only this user can enter it
    try:
        _serve(listener, users, settings, folder)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        listener.close()
        _kill_descendants()
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's client would wait for the servers that are gone


def _serve(listener: socket.socket, users: list[socket.socket], settings: dict[str, Any], folder: Path) -> None:
    """Starts the node and tells each user how to reach it. Returns once the last user has left, or the node has died.

    The last user's connection stays open in `users`, so that it can wait for the clean-up.
    """
    node = None
    try:
        node = _start_node(settings, folder)
        greeting = {"address": node.gcs_address, "token": os.environ["RAY_AUTH_TOKEN"]}
    except Exception:
        greeting = {"error": traceback.format_exc()}
    while node is None or node.remaining_processes_alive():
        readable, _, _ = select.select([listener, *users], [], [], POLL_S)
        for connection in readable:
            if connection is listener:
                _greet(listener, users, greeting)
            elif len(users) == 1:
                return
            else:  # users send nothing, so this one has left
                users.remove(connection)
                connection.close()


def _greet(listener: socket.socket, users: list[socket.socket], greeting: dict[str, str]) -> None:
    connection, _ = listener.accept()
    if not is_same_user(connection):
        connection.close()
        return
    users.append(connection)
    with suppress(ConnectionError):  # it has died already, which the next poll shows
        connection.sendall(json.dumps(greeting).encode() + b"\n")


def _start_node(settings: dict[str, Any], folder: Path) -> Any:
    """Starts Ray's processes. It uses the class behind `ray start`, as that command can't leave the API server out."""
    from ray._private import utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class NodeWithoutDashboard(Node):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """Starts nothing. Even with no dashboard and no usage reports, it would ask for cloud metadata."""

    # Every node needs a `DashboardAgent`. If Ray finds the packages of `ray[default]`, that agent opens ports and takes
    # jobs over HTTP. If Ray finds one missing, the agent listens nowhere.
    utils.get_dashboard_dependency_error = lambda: ImportError("loaderkit runs no dashboard")

    is_head = settings["head"] is None
    sockets = _short_path(folder)
    parameters = RayParams(
        gcs_address=settings["head"],
        node_ip_address=settings["ip"],
        num_cpus=settings["cpus"],
        num_gpus=0,
        resources=settings["shares"] | {"TPU": 0},  # Ray would ask Google's metadata server about a TPU that it found
        object_store_memory=settings["object_store_bytes"],
        temp_dir=str(folder),
        raylet_socket_name=f"{sockets}/raylet",
        plasma_store_socket_name=f"{sockets}/plasma",
        include_dashboard=False,
        no_monitor=True,
        webui="",
    )
    return NodeWithoutDashboard(parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=True)


def _short_path(folder: Path) -> str:
    """Returns a path to the folder that leaves room for a socket's name."""
    if len(os.fsencode(folder / "raylet")) <= LONGEST_SOCKET_PATH:
        return str(folder)
    return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"


def _kill_descendants() -> None:
    """Kills and reaps every process below this one. The node holds nothing that is worth a gentler end."""
    import psutil  # Ray brings a copy

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    main()
