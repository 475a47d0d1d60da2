"""The user's command as a running process: started with the agent, asked things, and stopped."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from loaderbench.bootstrap import outer_environment
from loaderbench.disk import write_atomically
from loaderbench.errors import UserError
from loaderbench.measuring.processes import adopt_orphans, is_alive, kill_descendants
from loaderbench.model.serial import Json
from loaderbench.profiling.agent.mail import ANSWERED, ASKED, READER, STOPPED, SUPERVISOR
from loaderbench.profiling.agent.startup import AGENT

POLL_S = 0.02
GRACE_S, TERMINATING_S = 30, 5  # for it to end by itself, and after SIGTERM
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "make"}


class Script:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.folder, self._processes = folder, dict[int, psutil.Process | None]()
        agent = Path(__file__).with_name("agent")
        shutil.copytree(agent, folder / AGENT, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(agent / "startup.py", folder / "sitecustomize.py")
        (folder / SUPERVISOR).write_text(str(os.getpid()))
        variables = outer_environment()
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), variables.get("PYTHONPATH")]))
        adopt_orphans()
        try:
            # In this process group and with these descriptors, so that it has the terminal as it would alone.
            self.process = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            hint = f"; did you mean `python {command[0]}`?" if command[0].endswith(".py") else ""
            raise UserError(f"cannot run {command[0]}: {error.strerror}{hint}") from None

    @property
    def status(self) -> int | None:
        """As a shell would give it."""
        status = self.process.poll()
        return status if status is None or status >= 0 else 128 - status

    def first_batch(self) -> float | None:
        """When that was, on the monotonic clock."""
        times = [file.stat().st_mtime for file in self.folder.glob(f"*{READER}")]
        return time.monotonic() - (time.time() - min(times)) if times else None

    def readers(self) -> set[int]:
        """The live processes that have taken a batch."""
        for pid in {int(file.stem) for file in self.folder.glob(f"*{READER}")} - self._processes.keys():
            self._processes[pid] = None
            with suppress(psutil.NoSuchProcess):
                self._processes[pid] = psutil.Process(pid)
        return {pid for pid, process in self._processes.items() if process and is_alive(process)}

    def answers(self) -> dict[int, Json]:
        """Of those that are standing by. An answer stays until the next request."""
        return {int(file.stem): json.loads(file.read_text()) for file in self.folder.glob(f"*{ANSWERED}")}

    def tell(self, pid: int, request: Json) -> None:
        (self.folder / f"{pid}{ANSWERED}").unlink(missing_ok=True)
        write_atomically(self.folder / f"{pid}{ASKED}", json.dumps(request))

    def ask(self, requests: dict[int, Json], seconds: float) -> list[Json] | None:
        """All at once. None if one has died or hung."""
        for pid, request in requests.items():
            self.tell(pid, request)
        pids = requests.keys()
        wait_until(lambda: pids <= self.answers().keys() or not pids <= self.readers(), seconds)
        answers = self.answers()
        return [answers[pid] for pid in pids] if pids <= answers.keys() else None

    def stop(self, gently: bool) -> bool:
        """Whether it ended with no signal. Gently, each loop raises SystemExit, so that the script cleans up."""
        self._end_shells()
        (self.folder / STOPPED).touch()
        if not (ended := gently and wait_until(self._has_ended, GRACE_S)):
            _signal(self._outermost(), signal.SIGTERM)
            wait_until(self._has_ended, TERMINATING_S)
        kill_descendants()
        return ended

    def _end_shells(self) -> None:
        """One would take the stop for a success, and go on to its next command."""
        own = set(psutil.Process().children(recursive=True))
        with suppress(psutil.NoSuchProcess):
            above = {parent for pid in self.readers() for parent in psutil.Process(pid).parents()} & own
            # A launcher would take its rank's shell for a rank that has failed.
            shells = [each for each in above if all(map(_is_shell, {each, *each.parents()} & own))]
            _signal(shells, signal.SIGKILL)

    def _outermost(self) -> list[psutil.Process]:
        return [process for process in psutil.Process().children() if is_alive(process)]

    def _has_ended(self) -> bool:
        return self.status is not None and not self.readers()


def wait_until(done: Callable[[], object], seconds: float) -> bool:
    until = time.monotonic() + seconds
    while not done():
        if time.monotonic() > until:
            return False
        time.sleep(POLL_S)
    return True


def _is_shell(process: psutil.Process) -> bool:
    return Path(process.exe()).name in SHELLS


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
