"""Ending the user's command, so that the script cleans up and nothing takes that for the end of its training."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from loaderbench.measuring.processes import is_alive, kill_descendants
from loaderbench.profiling.agent.mail import OVER, STOPPED
from loaderbench.profiling.script import GRACE_S, Script, wait_until

TERMINATING_S = 5
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "make"}
LAUNCHERS = {"mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy"}  # beside those that import torch


def stop(script: Script, gently: bool) -> bool:
    """Whether it ended with no signal. Gently, each loop raises SystemExit where it takes its next batch."""
    try:
        trainings, drivers = set[psutil.Process](), set[psutil.Process]()
        for pid in script.readers():
            with suppress(psutil.NoSuchProcess):
                own, above = _line_of(pid, script)
                trainings.update(own)
                # Each would go on to its next command. A Python may be reading the script's output, so it is only held.
                _signal([each for each in above if _name(each) in SHELLS], signal.SIGKILL)
                drivers.update(each for each in above[:1] if is_alive(each) and _name(each).startswith("python"))
        _signal(drivers, signal.SIGSTOP)
        for name in (STOPPED, OVER):
            (script.folder / name).touch()
        if not (has_ended := gently and wait_until(lambda: not any(map(is_alive, trainings)), GRACE_S)):
            _signal(trainings or psutil.Process().children(), signal.SIGTERM)
        _signal(drivers, signal.SIGKILL)
        wait_until(lambda: script.status is not None and not any(map(is_alive, trainings)), TERMINATING_S)
        return has_ended
    finally:
        kill_descendants()


def _line_of(pid: int, script: Script) -> tuple[list[psutil.Process], list[psutil.Process]]:
    """It and its ancestors up to its launcher, and those above them. Both start with the innermost."""
    process, this = psutil.Process(pid), psutil.Process()
    line = [process, *takewhile(lambda parent: parent != this, process.parents())]
    if this not in process.parents():  # it was started for the command, as `srun` has it done
        return [process], []
    last = max(place for place, each in enumerate(line) if script.uses_torch(each.pid) or _name(each) in LAUNCHERS)
    return line[: last + 1], line[last + 1 :]


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return Path(process.exe()).name
    return ""


def _signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
