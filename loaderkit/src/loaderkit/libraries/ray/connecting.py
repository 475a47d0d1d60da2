"""Connecting this process to Ray: to a private node on this machine, unless it has been given a cluster.

Ray allows a process one connection, so all of a script's loaders share it, and it lasts until the script ends.
"""

import atexit
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._common.utils import get_system_memory
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader

from loaderkit.dataset.source import content_hash
from loaderkit.errors import UserError
from loaderkit.feeding.request import Request
from loaderkit.libraries.ray import launching

SMALLEST_OBJECT_STORE = 256 * 2**20  # bytes
LARGEST_SHARE_OF_MEMORY = 0.3  # for the object store, as by Ray's default
OBJECT_STORE_MARGIN = 2  # Ray Data uses only half of the object store, and spills to the disk when it is nearly full


def workers_of(request: Request) -> int:
    """Returns how many of Ray's CPUs this rank uses. Ray can't load in the training process, so 0 runs as 1."""
    return max(request.workers, 1)


def share_of_cluster(request: Request) -> dict[str, float] | None:
    """Returns the resources to ask for with each task so that at most this rank's workers run, if there are such."""
    name = launching.share_of(request.local_rank)
    return {name: 1} if 0 < ray.cluster_resources().get(name, 0) <= workers_of(request) else None


def connect(request: Request, held_bytes: int) -> list[str]:
    """Connects to Ray, and returns notes on the cluster. `held_bytes` is the size of a rank's blocks."""
    address = request.options.get("address")
    if address is not None:
        _join_users_cluster(address)
        return ["it loads on your own Ray cluster, whose CPU time and memory are not counted"]
    if ray.is_initialized():  # by an earlier loader, or by the script
        _warn_of_too_few_cpus(request)
    elif request.loading_cluster:
        _init(request.loading_cluster.address, _node_ip_address=request.loading_cluster.local_address)
    else:
        _join_private_node(request, held_bytes)
    return []


def _warn_of_too_few_cpus(request: Request) -> None:
    cpus = ray.cluster_resources().get("CPU", 0)
    if cpus < workers_of(request):
        message = f"Ray is already running with {cpus:g} CPUs, so this loader can't have {workers_of(request)} workers"
        warnings.warn(message, stacklevel=1)


def _join_users_cluster(address: Any) -> None:
    """Connects with the user's own token and settings."""
    host, _, port = str(address).rpartition(":")
    if not host or "/" in host or not port.isdigit():
        raise UserError(f"Ray's option `address` must be the HOST:PORT of your cluster's head, not {address!r}")
    if not ray.is_initialized():
        try:
            _init(address)
        except ConnectionError as error:
            raise UserError(f"cannot join the Ray cluster at {address}: {error}") from None
        _joined[address] = ray.get_runtime_context().gcs_address
    current = ray.get_runtime_context().gcs_address
    if current != _joined.get(address, address):
        raise UserError(f"Ray's option `address` is {address}, but this process is already connected to {current}")


_joined: dict[str, str] = {}  # the address that Ray reports, by the one that the user gave


def _join_private_node(request: Request, held_bytes: int) -> None:
    local_ranks = request.ranks // request.nodes
    wanted_bytes = max(OBJECT_STORE_MARGIN * local_ranks * held_bytes, SMALLEST_OBJECT_STORE)
    settings = launching.NodeSettings(
        cpus=workers_of(request) * local_ranks,
        ranks=local_ranks,
        object_store_bytes=min(wanted_bytes, int(LARGEST_SHARE_OF_MEMORY * get_system_memory())),
    )
    shared_as = _name_of_job() if local_ranks > 1 else None
    node = launching.start_node(settings, launching.new_token(), shared_as)
    atexit.register(_leave, node, os.getpid())
    with _settings_of(node):
        _init(node.address, _node_ip_address=launching.LOOPBACK)


def _name_of_job() -> str:
    """Returns a name that the ranks of this job share, and no other job: where they meet, or else their launcher."""
    port = os.environ.get("MASTER_PORT")
    job = (os.environ.get("MASTER_ADDR"), port) if port else os.getppid()
    return content_hash(ascii((job, sys.executable)).encode())


@contextmanager
def _settings_of(node: launching.Node) -> Iterator[None]:
    """Has Ray read the node's token and settings. The programs that the script starts later don't inherit them."""
    variables = launching.variables(node.token)
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    # Ray may have read these three already.
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray._config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _init(address: str, **settings: Any) -> None:
    """Calls `ray.init`, and gives the script its handler of SIGTERM back."""
    _quieten_ray()
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING, **settings)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _quieten_ray() -> None:
    os.environ["RAY_DATA_USAGE_DISABLED"] = "1"  # it is read for each epoch
    logging.getLogger("ray.data").setLevel(logging.ERROR)  # it would print its plan and its advice for each epoch


def _leave(node: launching.Node, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        ray.shutdown()
        node.leave()
