"""How the ranks on one machine come to have one cache.

The first rank to need it makes it, and hands it to the others through a Unix socket. The socket's name is abstract: it
is no file, and ends with its process. No rank waits for another, so a loader may exist on only some of them.
"""

import hashlib
import os
import socket
import struct
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import torch.distributed
from torch.utils.data import IterableDataset

from loaderkit.dataloader.cache import Cache, create_file
from loaderkit.dataloader.shared_file import SharedFile

ATTEMPTS = 50  # to connect, as the first rank may have taken the name and not be listening yet
RETRY_S = 0.01
ANSWER_S = 30
CREDENTIALS = struct.Struct("3i")  # a peer's process, user and group

_listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def open_cache(size: int, dataset: Any) -> Cache:
    """Returns the cache of this job's loaders for such a Dataset. Sharing is safe, as a key decides its content."""
    samples = _length(dataset)
    job = _job()
    if job is not None:
        identity = repr((os.getuid(), job, size, type(dataset).__qualname__, samples))
        address = f"\0loaderkit-cache-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
        for _ in range(ATTEMPTS):
            with suppress(OSError):
                return Cache(_ask_for_file(address))
            with suppress(OSError):
                return _make_and_serve(address, size, samples)
            time.sleep(RETRY_S)
    return Cache(create_file(size, samples))


def _length(dataset: Any) -> int | None:
    """Returns the number of samples, or None. A stream isn't asked, as it may have to read them all to count them."""
    if isinstance(dataset, IterableDataset):
        return None
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return None


def _job() -> Any:
    """Returns what this job's ranks have in common, and no other job has; or None if there is only one rank."""
    has_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    ranks = torch.distributed.get_world_size() if has_joined else int(os.environ.get("WORLD_SIZE") or 1)
    if ranks == 1:
        return None
    meeting = [os.environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")]
    return meeting if any(meeting) else os.getppid()


def _ask_for_file(address: str) -> SharedFile:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_S)
        connection.connect(address)
        _require_same_user(connection)
        _, descriptors, _, _ = socket.recv_fds(connection, bufsize=1, maxfds=1)
    if not descriptors:
        raise ConnectionResetError
    os.set_inheritable(descriptors[0], False)
    return SharedFile(descriptors[0])


def _make_and_serve(address: str, size: int, samples: int | None) -> Cache:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    listener.listen()
    _listeners.add(listener)
    cache = Cache(create_file(size, samples))
    threading.Thread(target=_serve, args=(listener, cache.file), name="loaderkit-cache", daemon=True).start()
    weakref.finalize(cache, _stop, listener, os.getpid())
    return cache


def _serve(listener: socket.socket, file: SharedFile) -> None:
    with listener:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:  # `_stop` was called
                return
            with connection, suppress(OSError):
                _require_same_user(connection)
                socket.send_fds(connection, [b"\0"], [file.descriptor])


def _stop(listener: socket.socket, process: int) -> None:
    if os.getpid() == process:
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def _require_same_user(connection: socket.socket) -> None:
    """Refuses another user, who must neither read the data nor supply any. An abstract socket has no permissions."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    _, user, _ = CREDENTIALS.unpack(credentials)
    if user != os.getuid():
        raise PermissionError


def _close_listeners() -> None:
    """Closes a fork's copies. A worker that outlived its rank would otherwise keep the name, and never answer."""
    for listener in list(_listeners):
        listener.close()


os.register_at_fork(after_in_child=_close_listeners)
