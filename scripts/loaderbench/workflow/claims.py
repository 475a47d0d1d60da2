"""A running study's claim on folders that other working folders may share: its stores, and the conda envs."""

import fcntl
import os
import socket
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loaderbench.results.records import read_json, write_record
from loaderbench.schema.serial import from_json

PREFIX = ".in-use-"
SQUEUE_TIMEOUT_S = 30


@dataclass(frozen=True)
class Claim:
    """The content of a claim's file, which its study keeps locked while it runs."""

    folders: list[str]  # relative to the claim's file, as another machine may mount them elsewhere
    study: str
    working_folder: str
    host: str
    pid: int
    on_cluster: bool


@contextmanager
def claim(parent: Path, folders: Iterable[str], study: str, on_cluster: bool) -> Iterator[None]:
    """Within the block, `clean` leaves these folders under `parent` alone. A read-only `parent` gets no claim."""
    file = parent / f"{PREFIX}{uuid.uuid4().hex}.json"
    content = Claim(
        folders=sorted(folders),
        study=study,
        working_folder=str(Path.cwd()),
        host=socket.gethostname(),
        pid=os.getpid(),
        on_cluster=on_cluster,
    )
    with ExitStack() as stack:
        with suppress(OSError):
            parent.mkdir(parents=True, exist_ok=True)
            with no_new_claims(parent):
                write_record(file, content)
                stack.callback(file.unlink, missing_ok=True)
                fcntl.flock(stack.enter_context(file.open("r+")), fcntl.LOCK_EX)
        yield


@contextmanager
def no_new_claims(parent: Path) -> Iterator[None]:
    """Locks `parent` for the block. A study that starts meanwhile waits for the block's end to make its claim."""
    with ExitStack() as stack:
        with suppress(OSError):  # the folder may be missing, and not every file system has locks
            descriptor = os.open(parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def claimed(parent: Path) -> dict[Path, str]:
    """Returns each folder under `parent` that is in use, with a description of its user. Stale claims are deleted."""
    users = {}
    for file in parent.glob(f"{PREFIX}*.json"):
        with suppress(FileNotFoundError):  # its study has just ended
            content = from_json(Claim, read_json(file))
            user = _user(file, content)
            if user:
                users.update({(parent / folder).resolve(): user for folder in content.folders})
            else:
                with suppress(OSError):
                    file.unlink()
    return users


def _user(file: Path, content: Claim) -> str | None:
    """Says who holds the claim. Returns None if its study has ended without removing it, as after SIGKILL."""
    study = f"the study {content.study} in {content.working_folder}"
    if _is_held(file, content):
        return f"{study} is running"
    if content.host != socket.gethostname():
        return f"{study} was started on {content.host} (if it has ended, delete {file})"
    if not content.on_cluster:
        return None
    queued = _folders_of_cluster_jobs()
    if queued is None:
        return f"{study} may have jobs on the cluster, and squeue gives no answer (if it has none, delete {file})"
    return f"{study} has jobs on the cluster" if content.working_folder in queued else None


def _is_held(file: Path, content: Claim) -> bool:
    """Whether the process that made the claim is still running."""
    with file.open() as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # this file system has no locks
            return content.host == socket.gethostname() and psutil.pid_exists(content.pid)
    return False


def _folders_of_cluster_jobs() -> set[str] | None:
    """Returns the working folders of all queued or running SLURM jobs, or None if squeue fails.

    Such jobs go on after their Snakemake has been killed.
    """
    command = ["squeue", "--all", "--noheader", "--format=%Z"]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=SQUEUE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return None
    return {os.path.realpath(line) for line in os.fsdecode(answer.stdout).splitlines()}
