"""The user's command as a running process, which is started with the agent and can be sent requests.

A *reader* is one of the command's processes that has taken a batch. It is *paused* while its answer file exists.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loaderbench.envs.bootstrap import outer_environment
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.host.hardware import available_memory
from loaderbench.profile.agent import protocol
from loaderbench.profile.agent.startup import AGENT
from loaderbench.profile.agent.stopping.open_files import open_for_writing
from loaderbench.runner.processes import adopt_orphans, is_alive
from loaderbench.schema.serial import Json

AGENT_SOURCE = Path(__file__).parents[1] / "agent"
POLL_S = 0.02
START_TIME_ERROR_S = 1  # to which a process's start time is known
GRACE_S = 30  # for the script to get to its next batch, and to end by itself
MEMORY_SHARE = 0.2  # of the free memory, up to which a process keeps a Dataset that the script has dropped


@dataclass(frozen=True)
class Launch:
    """Where the command runs, if not as the user would run it."""

    folder: Path
    variables: dict[str, str]  # in place of the user's environment


class Script:
    def __init__(self, command: list[str], folder: Path, keeps_datasets: bool, launch: Launch | None = None) -> None:
        """Copies the agent into the temporary folder, and starts the command."""
        self.folder = folder
        self._readers: dict[int, psutil.Process | None] = {}  # None if it had ended before it was noticed
        self._standing_files: set[str] = set()
        shutil.copytree(AGENT_SOURCE, folder / AGENT, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(AGENT_SOURCE / "startup.py", folder / "sitecustomize.py")
        (folder / protocol.SUPERVISOR).write_text(str(os.getpid()))
        memory_limit = int(MEMORY_SHARE * available_memory()) if keeps_datasets else 0
        (folder / protocol.MEMORY_LIMIT).write_text(str(memory_limit))
        variables = dict(launch.variables) if launch else outer_environment()
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), variables.get("PYTHONPATH")]))
        adopt_orphans()
        try:
            # It stays in this process group and keeps these descriptors, so that it has the terminal as it would alone.
            self.process = subprocess.Popen(
                command, env=variables, cwd=launch.folder if launch else None, close_fds=False
            )
        except OSError as error:
            hint = f"; did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
            raise UserError(f"cannot run {command[0]}: {error.strerror}{hint}") from None

    @property
    def status(self) -> int | None:
        """The command's exit status as a shell would give it, or None while it runs."""
        status = self.process.poll()
        if status is not None and status < 0:  # a signal has ended it
            return 128 - status
        return status

    def has_had_readers(self) -> bool:
        return any(self.folder.glob(f"*{protocol.READER}"))

    def uses_torch(self, pid: int) -> bool:
        return any(self.folder.glob(f"{pid}-*.events"))

    def readers(self) -> set[int]:
        """Returns the ids of the readers that are alive."""
        for file in self.folder.glob(f"*{protocol.READER}"):
            pid = int(file.stem)
            if pid not in self._readers:
                self._readers[pid] = None
                with suppress(psutil.NoSuchProcess):
                    self._readers[pid] = psutil.Process(pid)
        return {pid for pid, process in self._readers.items() if process and is_alive(process)}

    def note_standing_files(self) -> None:
        """Records the files that non-readers, such as a monitor, are writing now. Readers record their own.

        These *standing* files may stay open for the whole training, so a stop waits less long for them.
        """
        started = {process.pid for process in psutil.Process().children(recursive=True)}
        for pid in started - self.readers():
            self._standing_files.update(file.identity for file in open_for_writing(pid))
        write_atomically(self.folder / f"{os.getpid()}{protocol.STANDING}", " ".join(self._standing_files))

    def cut_off_files(self) -> list[str]:
        """Returns what the readers reported as unfinished when they exited."""
        names = []
        for file in self.folder.glob(f"*{protocol.CUT_OFF}"):
            names += os.fsdecode(file.read_bytes()).splitlines()
        return names

    def are_all_paused(self) -> bool:
        """Returns whether every reader is paused, or has left the reading to its children."""
        readers = self.readers()
        return all(self._has_left_reading_to_children(pid, readers) for pid in readers - self.answers().keys())

    def _has_left_reading_to_children(self, pid: int, readers: set[int]) -> bool:
        """Returns whether a reader has recorded nothing since it started child processes that are readers.

        It may have only looked at one batch before it launched the ranks, and would then never pause.
        """
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(pid).children(recursive=True)
            start_times = [child.create_time() for child in children if child.pid in readers]
            last_event = max(file.stat().st_mtime for file in self.folder.glob(f"{pid}-*.events"))
            return bool(start_times) and last_event < min(start_times) + START_TIME_ERROR_S
        return False

    def answers(self) -> dict[int, Json]:
        """Returns the latest answer of each paused reader. An answer stays until the next request."""
        files = {int(file.stem): file for file in self.folder.glob(f"*{protocol.ANSWER}")}
        if not files:
            return {}
        return {pid: json.loads(files[pid].read_text()) for pid in files.keys() & self.readers()}

    def tell(self, pid: int, request: Json) -> None:
        """Sends a request to a paused reader."""
        (self.folder / f"{pid}{protocol.ANSWER}").unlink(missing_ok=True)
        write_atomically(self.folder / f"{pid}{protocol.REQUEST}", json.dumps(request))

    def ask(self, requests: dict[int, Json], seconds: float) -> list[Json] | None:
        """Sends each reader its request, and returns their answers, or None if one has died or hung."""
        for pid, request in requests.items():
            self.tell(pid, request)
        pids = requests.keys()

        def have_answered_or_died() -> bool:
            return pids <= self.answers().keys() or not pids <= self.readers()

        wait_until(have_answered_or_died, seconds)
        answers = self.answers()
        if not pids <= answers.keys():
            return None
        return [answers[pid] for pid in pids]


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Returns those of the processes that are alive, and their descendants."""
    family = {process for process in processes if is_alive(process)}
    roots = [process for process in family if _parent(process) not in family]
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            family.update(root.children(recursive=True))
    return family


def _parent(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        return process.parent()
    return None


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Returns True as soon as the condition holds, or False when the time is up."""
    until = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > until:
            return False
        time.sleep(POLL_S)
    return True
