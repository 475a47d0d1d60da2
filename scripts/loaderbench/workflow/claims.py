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
    content = Claim(sorted(folders), study, str(Path.cwd()), socket.gethostname(), os.getpid(), on_cluster)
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
    """A study that starts within the block waits for its end, and then sees what is left."""
    with ExitStack() as stack:
        with suppress(OSError):  # the folder may be missing, and not every file system has locks
            descriptor = os.open(parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def claimed(parent: Path) -> dict[Path, str]:
    """Each folder under `parent` that a study is using, with the words for who that is. Drops the claims that ended."""
    found = {}
    for file in parent.glob(f"{PREFIX}*.json"):
        with suppress(FileNotFoundError):  # its study has just ended
            content = from_json(Claim, read_json(file))
            if user := _user(file, content):
                found.update({(parent / folder).resolve(): user for folder in content.folders})
            else:
                with suppress(OSError):
                    file.unlink()
    return found


def _user(file: Path, content: Claim) -> str | None:
    """None if the study has ended without removing its claim, as after SIGKILL."""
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
    with file.open() as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:  # this file system has no locks
            return content.host == socket.gethostname() and psutil.pid_exists(content.pid)
    return False


def _folders_of_cluster_jobs() -> set[str] | None:
    """The working folders of all jobs that are queued or running. They outlive a Snakemake that was killed."""
    command = ["squeue", "--all", "--noheader", "--format=%Z"]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=SQUEUE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return None
    return {os.path.realpath(line) for line in os.fsdecode(answer.stdout).splitlines()}
