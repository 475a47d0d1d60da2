"""Whether a running loader spends its time waiting: for a timer, a disk or a network, which no freeze would stop."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

COMMON = 0.25  # of the looks
AT_WORK = 0.1  # of the looks; a thread that runs less than this only polls


class Waits:
    def __init__(self, pid: int) -> None:
        self.root, self.looks, self.idle = psutil.Process(pid), 0, 0
        self.running, self.waiting = Counter[Path](), Counter[Path]()

    def look(self) -> None:
        states = self._states(self._list())
        self.looks += 1
        self.idle += "running" not in states.values()
        self.running.update(thread for thread, state in states.items() if state == "running")
        self.waiting.update(thread for thread, state in states.items() if state == "waiting")

    def are_common(self) -> bool:
        """Often nothing runs at all, or a thread that does the work is often asleep."""
        return max([self.idle, *(self.waiting[thread] for thread in self._at_work())]) > COMMON * self.looks

    def is_in_none(self) -> bool:
        """Whether it is computing now, and its loop isn't asleep. Mostly that takes a few small files to tell."""
        loop = Path(f"/proc/{self.root.pid}/task/{self.root.pid}")
        states = self._states([loop, *self._at_work()])
        if states.get(loop) == "waiting":
            return False
        return "running" in states.values() or "running" in self._states(self._list()).values()

    def _at_work(self) -> list[Path]:
        return [thread for thread, count in self.running.items() if count >= AT_WORK * self.looks]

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
                states[thread] = _state(thread)
        return states


def _state(thread: Path) -> str:
    """A thread that waits for another thread is neither running nor waiting."""
    letter = (thread / "stat").read_bytes().rpartition(b") ")[2][:1]
    if letter == b"R":
        return "running"
    return "waiting" if b"nanosleep" in (place := (thread / "wchan").read_bytes()) or b"folio_wait" in place else ""
