"""Ending the user's command.

The script gets to clean up, no file is cut off, and nothing takes the stop for the end of the training.

A *reader* is a process that takes batches. Among its ancestors, a *launcher* starts the ranks, as torchrun does, and a
*driver* is a Python that runs the script, as a sweep does. A *job* is a process that the training has started.
"""

import ctypes
import signal
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from loaderbench.host.disk import write_atomically
from loaderbench.profile.agent.protocol import STOPPED, WATCH_OVER
from loaderbench.profile.agent.stopping.file_writers import FileWriters
from loaderbench.profile.agent.stopping.open_files import name_of
from loaderbench.profile.agent.stopping.write_timeouts import PATIENCE_S, QUIET_S
from loaderbench.profile.output.text import say
from loaderbench.profile.supervision.script import Script, wait_until, with_descendants
from loaderbench.runner.processes import is_alive, kill_descendants

JOB_EXIT_S = 2  # time for helpers, such as multiprocessing's resource tracker, to exit after the script
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "make"}
LAUNCHERS = {"mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy"}  # beside those that import torch
# The number of the system call that signals one thread, on x86-64. glibc has a function for it only from 2.30 on.
SYS_TGKILL = 234

Processes = set[psutil.Process]


class Stop:
    """One stop of the command. Each loop raises SystemExit at its next batch, and signals end whatever is left."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.needed_a_signal = False  # to end the training
        self.cut_off: list[str] = []  # what was still being written when its process was ended
        if not script.has_had_readers():
            script.note_standing_files()
        self._writers = FileWriters(str(script.folder), say)
        self._readers: Processes = set()
        self._launchers: Processes = set()  # such as torchrun
        self._shells: Processes = set()
        self._drivers: Processes = set()  # Pythons that run the script, as a sweep does
        for pid in script.readers():
            with suppress(psutil.NoSuchProcess):
                self._add_reader(psutil.Process(pid))

    def run(self, patience_s: float) -> None:
        """Waits `patience_s` for the training to end by itself, and for any process as long as it writes a file."""
        try:
            self._halt_what_runs_the_script()
            self._end_the_training(patience_s)
            self._kill(self._drivers)
            self._end_the_rest()
        except KeyboardInterrupt:
            # Ctrl-C has reached their processes too, which may be gone.
            self.cut_off += [file.path for file in self._writers.awaited]
            raise
        finally:
            self.kill_everything()

    def kill_everything(self) -> None:
        """Kills all of the command's processes, without waiting for their files."""
        self._kill(self._everything())
        kill_descendants()

    def _add_reader(self, reader: psutil.Process) -> None:
        """Adds a reader, and sorts its ancestors into launchers, shells and drivers."""
        supervisor = psutil.Process()
        self._readers.add(reader)
        if supervisor not in reader.parents():  # a daemon has started it for the command, as with `srun`
            return
        ancestors = list(takewhile(lambda parent: parent != supervisor, reader.parents()))  # the nearest first
        launcher_count = 0  # all up to the outermost launcher count as launchers
        for count, ancestor in enumerate(ancestors, start=1):
            if self.script.uses_torch(ancestor.pid) or _name(ancestor) in LAUNCHERS:
                launcher_count = count
        self._launchers.update(ancestors[:launcher_count])
        outer = ancestors[launcher_count:]
        self._shells.update(process for process in outer if _name(process) in SHELLS)
        if outer and _is_python(outer[0]):
            self._drivers.add(outer[0])

    def _halt_what_runs_the_script(self) -> None:
        """Keeps shells and drivers from going on to their next command, and then tells the agent to stop.

        A driver may be reading the script's output, so it is only suspended.
        """
        _signal(self._shells, signal.SIGKILL)
        self._writers.wait(lambda: _ids(self._drivers), at_least_s=0, are_blocked=True)
        _signal(self._drivers, signal.SIGSTOP)
        write_atomically(self.script.folder / STOPPED, " ".join(map(str, _ids(self._launchers))))
        (self.script.folder / WATCH_OVER).touch()

    def _end_the_training(self, patience_s: float) -> None:
        training = self._readers | self._launchers
        patience_s += QUIET_S  # the agent may itself wait for a daemon thread's log, and Python then has to exit
        self._writers.wait(lambda: _ids(with_descendants(training)), patience_s, between_files_s=patience_s)
        if not _ids(training):
            return
        self.needed_a_signal = True
        launchers = self._launchers - self._readers
        _signal(launchers, signal.SIGSTOP)  # torchrun would kill a rank 30 s after SIGTERM, even one that is saving
        self._terminate(self._readers)
        self._terminate(launchers)

    def _end_the_rest(self) -> None:
        """Ends the script's background jobs, and then all other processes, once they have stopped writing."""

        def jobs() -> list[int]:
            return [pid for pid in _ids(self._everything()) if self._writers.is_job(pid)]

        if not wait_until(lambda: not jobs(), JOB_EXIT_S):
            names = ", ".join(sorted({name_of(pid) for pid in jobs()}))
            say(f"waiting until the script's background jobs ({names}) end, or write no file for {PATIENCE_S} s")
        self._writers.wait(jobs, PATIENCE_S, between_files_s=PATIENCE_S)
        self._writers.wait(lambda: _ids(self._everything()))
        self._terminate(self._everything())

    def _terminate(self, processes: Processes) -> None:
        """Sends SIGTERM while no file is being written, waits for what a signal handler saves, and then kills."""
        _signal(processes, signal.SIGSTOP)  # so that none can open a file after the last look
        while self._writers.look(_ids(processes)):
            _signal(processes, signal.SIGCONT)
            self._writers.wait(lambda: _ids(processes), at_least_s=0)
            _signal(processes, signal.SIGSTOP)
        self.cut_off += self._writers.left_unfinished(_ids(processes))
        for process in processes:
            send_sigterm(process)
        _signal(processes, signal.SIGCONT)
        self._writers.wait(lambda: _ids(with_descendants(processes)), QUIET_S)
        self._kill(processes)

    def _kill(self, processes: Processes) -> None:
        self.cut_off += self._writers.left_unfinished(_ids(processes))
        _signal(processes, signal.SIGKILL)

    def _everything(self) -> Processes:
        """Returns all of the command's processes.

        The search goes through dead parents too. A script that has threads is a zombie as soon as its main thread has
        exited, but its children are handed to this process only once its last thread has.
        """
        return with_descendants({*psutil.Process().children(recursive=True), *self._readers})


def send_sigterm(process: psutil.Process) -> None:
    """Sends SIGTERM to a suspended process. If that is a Python, the signal goes to its main thread.

    Whichever thread wakes first would otherwise take it. Python runs a handler only in the main thread, so if that
    went on sleeping, the script's handler would never save its checkpoint.
    """
    if is_alive(process) and _is_python(process):
        main_thread_id = process.pid
        ctypes.CDLL(None).syscall(SYS_TGKILL, process.pid, main_thread_id, signal.SIGTERM)
    else:
        _signal([process], signal.SIGTERM)


def _ids(processes: Iterable[psutil.Process]) -> list[int]:
    """Returns the ids of those processes that are alive."""
    return [process.pid for process in processes if is_alive(process)]


def _is_python(process: psutil.Process) -> bool:
    return _name(process).startswith("python")


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return Path(process.exe()).name
    return ""


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
