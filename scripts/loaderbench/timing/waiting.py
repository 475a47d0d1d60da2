"""Whether a running loader spends its time waiting: for a timer, a disk or a network, which no freeze would stop."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

MOST_IDLE, MOST_ASLEEP = 0.25, 0.15  # of the looks
BUSIEST = 4  # threads, which are looked at first


def can_see_waits() -> bool:
    """Returns whether the kernel says what a thread waits for. gVisor doesn't."""
    try:
        Path("/proc/self/wchan").read_bytes()
    except OSError:
        return False
    return True


class Waits:
    def __init__(self, pid: int, ranks: int) -> None:
        self.root, self.looks, self.idle = psutil.Process(pid), 0, 0
        # Several ranks are the children of a launcher, which sleeps whatever they do.
        looping = self.root.children() if ranks > 1 else [self.root]
        self.loops = [Path(f"/proc/{process.pid}/task/{process.pid}") for process in looping]
        self.seen, self.waiting = Counter[Path](), Counter[Path]()  # in how many looks; a worker may last one epoch
        self.ticks = Counter[Path]()  # of CPU time
        self._ticks_before: dict[Path, int] = {}

    def look(self) -> None:
        states, threads = {}, self._list()
        for thread in threads:
            with suppress(OSError):
                stat = _stat(thread)
                ticks = sum(map(int, stat[11:13]))
                self.ticks[thread] = ticks - self._ticks_before.setdefault(thread, ticks)
                states[thread] = _state(thread, stat)
        self.looks += 1
        self.seen.update(threads)
        self.idle += "running" not in states.values()
        self.waiting.update(thread for thread, state in states.items() if state == "waiting")

    def are_common(self) -> bool:
        """Often nothing runs at all, or the threads that do the work are often asleep.

        Each counts by its CPU time, so one that only polls, or that sleeps because it is ahead, counts for little.
        """
        asleep = sum(ticks * self.waiting[thread] / self.seen[thread] for thread, ticks in self.ticks.items())
        return self.idle > MOST_IDLE * self.looks or asleep > MOST_ASLEEP * self.ticks.total()

    def is_in_none(self) -> bool:
        """Whether it is computing now, and no rank's loop is asleep. Mostly that takes a few small files to tell."""
        states = self._states([*self.loops, *(thread for thread, _ in self.ticks.most_common(BUSIEST))])
        if any(states.get(loop) == "waiting" for loop in self.loops):
            return False
        return "running" in states.values() or "running" in self._states(self._list()).values()

    def _list(self) -> list[Path]:
        threads: list[Path] = []
        with suppress(psutil.NoSuchProcess):
            for process in (self.root, *self.root.children(recursive=True)):
                with suppress(OSError):  # it has ended since
                    threads += Path(f"/proc/{process.pid}/task").iterdir()
        return threads

    def _states(self, threads: list[Path]) -> dict[Path, str]:
        states = {}
        for thread in threads:
            with suppress(OSError):
                states[thread] = _state(thread, _stat(thread))
        return states


def _stat(thread: Path) -> list[bytes]:
    """The fields after its name."""
    return (thread / "stat").read_bytes().rpartition(b") ")[2].split()


def _state(thread: Path, stat: list[bytes]) -> str:
    """A thread that waits for another thread is neither running nor waiting."""
    if stat[:1] == [b"R"]:
        return "running"
    return "waiting" if b"nanosleep" in (place := (thread / "wchan").read_bytes()) or b"folio_wait" in place else ""
