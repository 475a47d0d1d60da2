"""Ending the user's command, so that the script cleans up, no file is cut off, and nothing takes the stop for the end
of the training."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from loaderbench.host.disk import write_atomically
from loaderbench.profile.agent.mail import OVER, STOPPED
from loaderbench.profile.agent.open_files import name_of
from loaderbench.profile.agent.patience import PATIENCE_S, QUIET_S
from loaderbench.profile.agent.writers import Writers
from loaderbench.profile.script import Script, family_of, wait_until
from loaderbench.profile.wording import say
from loaderbench.runner.processes import is_alive, kill_descendants

JOB_EXIT_S = 2  # in which helpers such as multiprocessing's resource tracker follow the script
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "make"}
LAUNCHERS = {"mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy"}  # beside those that import torch

Processes = set[psutil.Process]


class Stop:
    """Each loop raises SystemExit where it takes its next batch. What doesn't end by itself is ended by signals."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.needed_a_signal = False  # to end the training
        self.cut_off: list[str] = []  # what was still being written when its process was ended
        if not script.has_had_readers():
            script.note_standing_files()
        self._writers = Writers(str(script.folder), say)
        self._readers: Processes = set()
        self._launchers: Processes = set()  # such as torchrun
        self._shells: Processes = set()
        self._drivers: Processes = set()  # Pythons that run the script, as a sweep does
        for pid in script.readers():
            with suppress(psutil.NoSuchProcess):
                self._add_line_of(psutil.Process(pid))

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
            self.at_once()

    def at_once(self) -> None:
        self._kill(self._everything())
        kill_descendants()

    def _add_line_of(self, reader: psutil.Process) -> None:
        this = psutil.Process()
        self._readers.add(reader)
        if this not in reader.parents():  # it was started for the command, as `srun` has it done
            return
        line = [reader, *takewhile(lambda parent: parent != this, reader.parents())]
        launching = [self.script.uses_torch(each.pid) or _name(each) in LAUNCHERS for each in line]
        last = max(place for place, is_launching in enumerate(launching) if is_launching)
        self._launchers.update(line[1 : last + 1])
        above = line[last + 1 :]
        self._shells.update(each for each in above if _name(each) in SHELLS)
        self._drivers.update(each for each in above[:1] if _name(each).startswith("python"))

    def _halt_what_runs_the_script(self) -> None:
        """Each would go on to its next command. A Python may be reading the script's output, so it is only held."""
        _signal(self._shells, signal.SIGKILL)
        self._writers.wait(lambda: _ids(self._drivers), at_least_s=0, are_blocked=True)
        _signal(self._drivers, signal.SIGSTOP)
        write_atomically(self.script.folder / STOPPED, " ".join(map(str, _ids(self._launchers))))
        (self.script.folder / OVER).touch()

    def _end_the_training(self, patience_s: float) -> None:
        training = self._readers | self._launchers
        patience_s += QUIET_S  # the agent may itself wait for a daemon thread's log, and Python then has to exit
        self._writers.wait(lambda: _ids(family_of(training)), patience_s, between_files_s=patience_s)
        if not _ids(training):
            return
        self.needed_a_signal = True
        launchers = self._launchers - self._readers
        _signal(launchers, signal.SIGSTOP)  # torchrun would kill a rank 30 s after SIGTERM, even one that is saving
        self._terminate(self._readers)
        self._terminate(launchers)

    def _end_the_rest(self) -> None:
        def jobs() -> list[int]:
            return [pid for pid in _ids(self._everything()) if self._writers.is_job(pid)]

        if not wait_until(lambda: not jobs(), JOB_EXIT_S):
            names = ", ".join(sorted({name_of(pid) for pid in jobs()}))
            say(f"waiting until the script's background jobs ({names}) end, or write no file for {PATIENCE_S} s")
        self._writers.wait(jobs, PATIENCE_S, between_files_s=PATIENCE_S)
        self._writers.wait(lambda: _ids(self._everything()))
        self._terminate(self._everything())

    def _terminate(self, processes: Processes) -> None:
        """Sends SIGTERM between two files, and then waits for any checkpoint that a handler of that signal saves."""
        _signal(processes, signal.SIGSTOP)  # so that none can open a file after the last look
        while self._writers.look(_ids(processes)):
            _signal(processes, signal.SIGCONT)
            self._writers.wait(lambda: _ids(processes), at_least_s=0)
            _signal(processes, signal.SIGSTOP)
        self.cut_off += self._writers.left_unfinished(_ids(processes))
        _signal(processes, signal.SIGTERM)
        _signal(processes, signal.SIGCONT)
        self._writers.wait(lambda: _ids(family_of(processes)), QUIET_S)
        self._kill(processes)

    def _kill(self, processes: Processes) -> None:
        self.cut_off += self._writers.left_unfinished(_ids(processes))
        _signal(processes, signal.SIGKILL)

    def _everything(self) -> Processes:
        return family_of({*psutil.Process().children(), *self._readers})


def _ids(processes: Iterable[psutil.Process]) -> list[int]:
    """Of those that are alive."""
    return [process.pid for process in processes if is_alive(process)]


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return Path(process.exe()).name
    return ""


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
