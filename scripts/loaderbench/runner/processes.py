"""A job's tree of processes: making sure that none outlives the job, and measuring their memory."""

import atexit
import ctypes
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h
CHECK_INTERVAL_S = 0.5
SUPERVISOR_VARIABLE = "LOADERBENCH_SUPERVISOR"  # holds the supervisor's process id


def become_guardian() -> None:
    """Forks, and returns only in the child, the *guardian*. It has its own session and adopts every orphan below it.

    The parent only waits and passes on the exit status. If the parent or its process group is killed, even by SIGKILL,
    the guardian survives to notice that and clean up.
    """
    adopt_orphans()
    guardian_pid = os.fork()
    if guardian_pid:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _, wait_status = os.waitpid(guardian_pid, 0)
        kill_descendants()  # in case it was the guardian that got killed
        os._exit(0 if os.waitstatus_to_exitcode(wait_status) == 0 else 1)
    os.setsid()
    adopt_orphans()


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def stop_with(pids: list[int]) -> None:
    """From now on, raises SystemExit in the main thread on SIGTERM, or once any of these processes ends."""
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
    signal.setitimer(signal.ITIMER_REAL, CHECK_INTERVAL_S, CHECK_INTERVAL_S)
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)  # an alarm during shutdown would be fatal


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_descendants() -> None:
    """Kills all processes below this one, also those that start meanwhile, and removes their shared memory."""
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
    """Returns a few digits. Shared memory whose name starts with them is removed when the job ends."""
    return f"9{os.getpid():07d}"


def _remove_shared_memory(killed: set[int]) -> None:
    """Removes torch's shared tensors and OpenMP's markers. They are files, which a killed process leaves behind."""
    for path in Path("/dev/shm").glob("*_*"):
        if _is_left_over(path.name, killed):
            with suppress(OSError):
                path.unlink()


def _is_left_over(name: str, killed: set[int]) -> bool:
    if name.startswith(shared_memory_prefix()):
        return True
    tensor = re.match(r"torch_(?P<pid>\d+)_", name)
    if tensor:
        return int(tensor["pid"]) in killed
    marker = re.fullmatch(rf"__KMP_REGISTERED_LIB_(?P<pid>\d+)_{os.getuid()}", name)
    return marker is not None and not psutil.pid_exists(int(marker["pid"]))


def tree_memory_mb(pid: int) -> float:
    """Returns the proportional set size of a process and its descendants, in which shared pages count once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def bytes_read(pid: int) -> int:
    """Returns what a process has read from disks. psutil refuses gVisor's file, which misspells another field."""
    try:
        counters = Path(f"/proc/{pid}/io").read_text()
    except OSError:
        return 0
    match = re.search(r"^read_bytes: (\d+)", counters, re.MULTILINE)
    return int(match[1]) if match else 0
