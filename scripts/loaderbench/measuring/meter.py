"""A run's clock, and the counters that are read at the ends of its window."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from loaderbench.hardware import cpu_capacity
from loaderbench.measuring import seat
from loaderbench.measuring.processes import SUPERVISOR_VARIABLE
from loaderbench.measuring.ranks import Ranks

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
                own.update({name: own[name] + value for name, value in theirs.items()})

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
                totals["disk_bytes"] += process.io_counters().read_bytes if process in tree else 0
        usable = os.sched_getaffinity(0)
        cores = [core for number, core in enumerate(psutil.cpu_times(percpu=True)) if number in usable]
        busy = sum(core.user + core.nice + core.system + core.steal for core in cores)
        busy -= (len(usable) - self._capacity) * time.monotonic()  # under a quota, others may have the spare cores
        return {
            "cpu_s": totals["cpu_s"] - self._paused_cpu_s,
            "other_cpu_s": busy - totals["cpu_s"] - totals["helpers_cpu_s"],
            "disk_bytes": totals["disk_bytes"],
            "frozen_s": own.signs[seat.Sign.FROZEN_S] if (own := seat.own_seat()) else 0,
        }
