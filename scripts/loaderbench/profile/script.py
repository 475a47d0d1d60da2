"""The user's command as a running process, which is started with the agent and can be asked things."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from loaderbench.envs.bootstrap import outer_environment
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.host.hardware import available_memory
from loaderbench.profile.agent.mail import ANSWERED, ASKED, CUT_OFF, READER, ROOM, STANDING, SUPERVISOR
from loaderbench.profile.agent.open_files import open_for_writing
from loaderbench.profile.agent.startup import AGENT
from loaderbench.runner.processes import adopt_orphans, is_alive
from loaderbench.schema.serial import Json

POLL_S = 0.02
CLOCK_S = 1  # by which a process's start is known
GRACE_S = 30  # for it to get to its next batch, and to end by itself
ROOM_SHARE = 0.2  # of the free memory, up to which a process keeps a Dataset that the script has dropped


class Script:
    def __init__(self, command: list[str], folder: Path, keeps_datasets: bool) -> None:
        self.folder, self._processes = folder, dict[int, psutil.Process | None]()
        self._standing: set[str] = set()
        agent = Path(__file__).with_name("agent")
        shutil.copytree(agent, folder / AGENT, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(agent / "startup.py", folder / "sitecustomize.py")
        (folder / SUPERVISOR).write_text(str(os.getpid()))
        (folder / ROOM).write_text(str(int(keeps_datasets * ROOM_SHARE * available_memory())))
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

    def has_had_readers(self) -> bool:
        return any(self.folder.glob(f"*{READER}"))

    def uses_torch(self, pid: int) -> bool:
        return any(self.folder.glob(f"{pid}-*.events"))

    def readers(self) -> set[int]:
        """The live processes that have taken a batch."""
        for pid in {int(file.stem) for file in self.folder.glob(f"*{READER}")} - self._processes.keys():
            self._processes[pid] = None
            with suppress(psutil.NoSuchProcess):
                self._processes[pid] = psutil.Process(pid)
        return {pid for pid, process in self._processes.items() if process and is_alive(process)}

    def processes(self) -> set[int]:
        """The ids of all that the command has started."""
        return {process.pid for process in psutil.Process().children(recursive=True)} | self.readers()

    def note_standing_files(self) -> None:
        """Writes down which files are open for writing now, as a monitor's are. Readers note their own, at a batch."""
        others = self.processes() - self.readers()
        self._standing.update(file.identity for pid in others for file in open_for_writing(pid))
        write_atomically(self.folder / f"{os.getpid()}{STANDING}", " ".join(self._standing))

    def cut_off(self) -> list[str]:
        """What the readers have reported as unfinished when they exited."""
        return [
            name for file in self.folder.glob(f"*{CUT_OFF}") for name in os.fsdecode(file.read_bytes()).splitlines()
        ]

    def all_stand_by(self) -> bool:
        """But for one that has left the reading to its children, as after a look at one batch."""
        readers = self.readers()
        return all(self._has_left_it(pid, readers) for pid in readers - self.answers().keys())

    def _has_left_it(self, pid: int, readers: set[int]) -> bool:
        with suppress(psutil.NoSuchProcess):
            starts = [
                each.create_time() for each in psutil.Process(pid).children(recursive=True) if each.pid in readers
            ]
            written = max(file.stat().st_mtime for file in self.folder.glob(f"{pid}-*.events"))
            return bool(starts) and written < min(starts) + CLOCK_S
        return False

    def answers(self) -> dict[int, Json]:
        """Of those that are standing by. An answer stays until the next request."""
        files = {int(file.stem): file for file in self.folder.glob(f"*{ANSWERED}")}
        return {pid: json.loads(files[pid].read_text()) for pid in files and files.keys() & self.readers()}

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


def family_of(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Those that are alive, with their descendants."""
    family = {process for process in processes if is_alive(process)}
    for process in [each for each in family if _parent(each) not in family]:
        with suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
    return family


def _parent(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        return process.parent()
    return None


def wait_until(done: Callable[[], object], seconds: float) -> bool:
    until = time.monotonic() + seconds
    while not done():
        if time.monotonic() > until:
            return False
        time.sleep(POLL_S)
    return True
