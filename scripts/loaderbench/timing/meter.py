"""A run's clock, and the counters that are read at the ends of its window."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from loaderbench.host.hardware import cpu_capacity
from loaderbench.runner.processes import SUPERVISOR_VARIABLE
from loaderbench.runner.ranks import Ranks
from loaderbench.timing import seat

Usage = dict[str, float]


class Meter:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.supervisor_pid = ranks, int(os.environ[SUPERVISOR_VARIABLE])
        self.root_pid = os.getppid() if ranks.count > 1 else os.getpid()  # of all ranks and their workers
        self._paused_s = self._paused_cpu_s = 0.0
        self._capacity = cpu_capacity()
        self.readings: list[Usage] = []

    def now(self) -> float:
        return seat.now() - self._paused_s

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the harness's own work between two epochs. All ranks enter it."""
        started, cpu_s = seat.now(), time.thread_time()
        yield
        self.ranks.add_up(0)
        self._paused_s += seat.now() - started
        self._paused_cpu_s += time.thread_time() - cpu_s

    def read(self, opening: bool) -> tuple[float, Usage]:
        # Reading the counters takes milliseconds, so it stays outside the window at both ends.
        usage = self._usage() if opening else {}
        self.ranks.synchronise_device()
        now = self.now()
        self.readings.append(usage if opening else self._usage())
        return now, self.readings[-1]

    def catch_up(self, readings: int) -> None:
        """Rank 0 decides when to read. The first rank of each other node follows, as soon as it is told."""
        while len(self.readings) < readings:
            self.readings.append(self._usage())

    def add_other_nodes(self) -> None:
        """To each of rank 0's readings. All ranks call it."""
        _, *others = self.ranks.gather(self.readings)
        for readings in others if self.ranks.rank == 0 else ():
            for own, theirs in zip(self.readings, readings, strict=True):
                own.update({name: value + theirs.get(name, 0) for name, value in own.items()})

    def _usage(self) -> Usage:
        """This node's totals so far, ended processes included."""
        if self.ranks.local_rank:
            return {}
        totals = dict.fromkeys(("cpu_s", "helpers_cpu_s", "disk_bytes"), 0.0)
        root, supervisor = psutil.Process(self.root_pid), psutil.Process(self.supervisor_pid)
        tree = {root, *root.children(recursive=True)}
        for process in (supervisor, *supervisor.children(recursive=True)):
            with suppress(psutil.Error):
                times = process.cpu_times()
                seconds = times.user + times.system + times.children_user + times.children_system
                totals["cpu_s" if process in tree else "helpers_cpu_s"] += seconds
                totals["disk_bytes"] += _bytes_read(process.pid) if process in tree else 0
        usage = {
            "cpu_s": totals["cpu_s"] - self._paused_cpu_s,
            "disk_bytes": totals["disk_bytes"],
            "frozen_s": own.signs[seat.Sign.FROZEN_S] if (own := seat.own_seat()) else 0,
        }
        if (busy_s := self._busy_s()) is not None:
            usage["other_cpu_s"] = busy_s - totals["cpu_s"] - totals["helpers_cpu_s"]
        return usage

    def _busy_s(self) -> float | None:
        """Returns the CPU time of all programs on the usable cores, or None if the kernel doesn't count it."""
        all_cores = psutil.cpu_times(percpu=True)
        if not any(map(any, all_cores)):  # gVisor's are all zero
            return None
        usable = os.sched_getaffinity(0)
        cores = [core for number, core in enumerate(all_cores) if number in usable]
        busy_s = sum(core.user + core.nice + core.system + core.steal for core in cores)
        spare_cores = len(usable) - self._capacity  # under a quota, others may have those
        return busy_s - spare_cores * time.monotonic()


def _bytes_read(pid: int) -> int:
    """Returns what a process has read from disks. psutil refuses gVisor's file, which misspells another field."""
    try:
        counters = Path(f"/proc/{pid}/io").read_text()
    except OSError:
        return 0
    found = re.search(r"^read_bytes: (\d+)", counters, re.MULTILINE)
    return int(found[1]) if found else 0
