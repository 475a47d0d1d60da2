"""Whether a running loader spends its time waiting for a timer, a disk or a network, which no freeze would stop.

A thread is named here by its folder under /proc.
"""

from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import psutil

MOST_IDLE = 0.25  # a loader "waits often" if no thread is running in more than this share of the samples
MOST_ASLEEP = 0.15  # or if its threads, weighted by their CPU time, are asleep in more than this share
BUSIEST_THREADS = 4  # `is_computing` checks this many of the busiest threads before it lists them all
# Places in /proc/PID/stat, counted from the field after the name.
STATE_FIELD = 0
USER_TICKS_FIELD = 11
SYSTEM_TICKS_FIELD = 12


class State(Enum):
    RUNNING = auto()
    ASLEEP = auto()  # on a timer, or on a page that is being read
    OTHER = auto()  # such as waiting for another thread


def can_see_waits() -> bool:
    """Returns whether the kernel says what a thread waits for. gVisor doesn't."""
    try:
        Path("/proc/self/wchan").read_bytes()
    except OSError:
        return False
    return True


class WaitSampler:
    """Samples the states of all threads of a process and of its descendants."""

    def __init__(self, pid: int, ranks: int) -> None:
        self._root = psutil.Process(pid)
        # Several ranks are the children of a launcher, which sleeps whatever they do.
        rank_processes = self._root.children() if ranks > 1 else [self._root]
        self._main_threads = [Path(f"/proc/{process.pid}/task/{process.pid}") for process in rank_processes]
        self._samples = 0
        self._idle_samples = 0
        self._times_seen = Counter[Path]()  # counted for each thread, as a worker may last only one epoch
        self._times_asleep = Counter[Path]()
        self._ticks = Counter[Path]()  # each thread's CPU time since it was first seen
        self._first_ticks: dict[Path, int] = {}

    def sample(self) -> None:
        """Notes what each thread is doing now."""
        threads = self._all_threads()
        any_running = False
        for thread in threads:
            with suppress(OSError):
                stat = _stat(thread)
                ticks = sum(map(int, stat[USER_TICKS_FIELD : SYSTEM_TICKS_FIELD + 1]))
                self._ticks[thread] = ticks - self._first_ticks.setdefault(thread, ticks)
                state = _state(thread, stat)
                if state is State.RUNNING:
                    any_running = True
                elif state is State.ASLEEP:
                    self._times_asleep[thread] += 1
        self._samples += 1
        self._times_seen.update(threads)
        if not any_running:
            self._idle_samples += 1

    def waits_often(self) -> bool:
        """Returns whether often nothing ran at all, or the threads that do the work were often asleep.

        A thread counts by its CPU time, so one that only polls, or that sleeps because it is ahead, counts for little.
        """
        asleep_ticks = sum(
            ticks * self._times_asleep[thread] / self._times_seen[thread] for thread, ticks in self._ticks.items()
        )
        return self._idle_samples > MOST_IDLE * self._samples or asleep_ticks > MOST_ASLEEP * self._ticks.total()

    def is_computing(self) -> bool:
        """Returns whether some thread is running now, and no rank's main thread is asleep."""
        # Mostly a few threads are enough to tell, and listing them all is slow.
        busiest = [thread for thread, _ in self._ticks.most_common(BUSIEST_THREADS)]
        states = _states([*self._main_threads, *busiest])
        if any(states.get(thread) is State.ASLEEP for thread in self._main_threads):
            return False
        return State.RUNNING in states.values() or State.RUNNING in _states(self._all_threads()).values()

    def _all_threads(self) -> list[Path]:
        threads: list[Path] = []
        with suppress(psutil.NoSuchProcess):
            for process in (self._root, *self._root.children(recursive=True)):
                with suppress(OSError):  # the process has ended since
                    threads += Path(f"/proc/{process.pid}/task").iterdir()
        return threads


def _states(threads: list[Path]) -> dict[Path, State]:
    """Returns the state of each thread that still exists."""
    states = {}
    for thread in threads:
        with suppress(OSError):
            states[thread] = _state(thread, _stat(thread))
    return states


def _stat(thread: Path) -> list[bytes]:
    """Returns the fields of a thread's `stat` that come after its name."""
    _, _, fields = (thread / "stat").read_bytes().rpartition(b") ")
    return fields.split()


def _state(thread: Path, stat: list[bytes]) -> State:
    if stat and stat[STATE_FIELD] == b"R":
        return State.RUNNING
    kernel_function = (thread / "wchan").read_bytes()
    if b"nanosleep" in kernel_function or b"folio_wait" in kernel_function:
        return State.ASLEEP
    return State.OTHER
