"""Making sure that no process outlives its job."""

import atexit
import ctypes
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
SUPERVISOR_VARIABLE = "LOADERBENCH_SUPERVISOR"  # its process id


def become_guardian() -> None:
    """Fork, and return in the child, which has a session of its own and adopts every orphan below it.

    The parent only waits and passes on the exit status. Whatever kills it or its process group, SIGKILL
    included, leaves the guardian alive to notice and to clean up.
    """
    adopt_orphans()
    if guardian := os.fork():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        status = os.waitstatus_to_exitcode(os.waitpid(guardian, 0)[1])
        kill_descendants()  # in case it was the guardian that got killed
        os._exit(int(status != 0))
    os.setsid()
    adopt_orphans()


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def stop_with(pids: list[int]) -> None:
    """From now on, raise SystemExit in the main thread on SIGTERM, or once any of these processes ends."""
    watched = [psutil.Process(pid) for pid in pids]

    def stop(*_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(1)

    def check(*_: object) -> None:
        if not all(is_alive(process) for process in watched):
            stop()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)  # an alarm during shutdown would be fatal


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_descendants() -> None:
    killed: set[int] = set()
    while descendants := psutil.Process().children(recursive=True):
        killed.update(process.pid for process in descendants)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
    _remove_shared_memory(killed)


def shared_memory_prefix() -> str:
    """Digits. Shared memory whose name starts with them is removed when the job ends."""
    return f"9{os.getpid():07d}"


def _remove_shared_memory(killed: set[int]) -> None:
    """Torch's shared tensors and OpenMP's markers are files, which only a polite exit removes."""
    for path in Path("/dev/shm").glob("*_*"):
        tensor = re.match(r"torch_(\d+)_", path.name)
        marker = re.fullmatch(rf"__KMP_REGISTERED_LIB_(\d+)_{os.getuid()}", path.name)
        own = path.name.startswith(shared_memory_prefix())
        if own or (tensor and int(tensor[1]) in killed) or (marker and not psutil.pid_exists(int(marker[1]))):
            with suppress(OSError):
                path.unlink()


def tree_memory_mb(pid: int) -> float:
    """Proportional set size of a process and its descendants, so that shared pages count once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6
