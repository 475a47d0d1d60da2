"""A run's clock, which can be paused, and the CPU and disk counters that are read at the ends of its window."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from loaderbench.host.hardware import cpu_capacity
from loaderbench.runner.processes import SUPERVISOR_VARIABLE, bytes_read
from loaderbench.runner.ranks import Ranks
from loaderbench.timing import run_clock


@dataclass
class Usage:
    """Running totals. Only the difference between two readings means something."""

    cpu_s: float = 0  # of all ranks and their workers
    disk_bytes: float = 0
    frozen_s: float = 0
    other_cpu_s: float | None = None  # of programs that are no part of the job; None if the kernel doesn't count it

    def add(self, other: "Usage") -> None:
        self.cpu_s += other.cpu_s
        self.disk_bytes += other.disk_bytes
        self.frozen_s += other.frozen_s
        if self.other_cpu_s is not None:
            self.other_cpu_s += other.other_cpu_s or 0

    def since(self, earlier: "Usage") -> "Usage":
        used = Usage(
            cpu_s=self.cpu_s - earlier.cpu_s,
            disk_bytes=self.disk_bytes - earlier.disk_bytes,
            frozen_s=self.frozen_s - earlier.frozen_s,
        )
        if self.other_cpu_s is not None and earlier.other_cpu_s is not None:
            used.other_cpu_s = self.other_cpu_s - earlier.other_cpu_s
        return used


class Meter:
    """Tells one rank the time, and reads its node's counters."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.root_pid = os.getppid() if ranks.count > 1 else os.getpid()  # the ancestor of all ranks and workers
        self.readings: list[Usage] = []
        self._supervisor_pid = int(os.environ[SUPERVISOR_VARIABLE])
        self._cpu_capacity = cpu_capacity()
        self._paused_s = 0.0
        self._paused_cpu_s = 0.0

    def now(self) -> float:
        return run_clock.now() - self._paused_s

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock for the harness's own work between two epochs. All ranks must enter the block."""
        started = run_clock.now()
        cpu_s_before = time.thread_time()
        yield
        self.ranks.wait_for_all()
        self._paused_s += run_clock.now() - started
        self._paused_cpu_s += time.thread_time() - cpu_s_before

    def read(self, opening: bool) -> tuple[float, Usage]:
        """Returns the time and the counters at the opening or the close of a window.

        Reading the counters takes milliseconds, so it stays outside the window at both ends.
        """
        if opening:
            self.readings.append(self._usage())
        self.ranks.synchronise_device()
        now = self.now()
        if not opening:
            self.readings.append(self._usage())
        return now, self.readings[-1]

    def catch_up(self, count: int) -> None:
        """Takes readings until there are as many as rank 0 has, which decides when to read."""
        while len(self.readings) < count:
            self.readings.append(self._usage())

    def add_other_nodes(self) -> None:
        """Adds the other nodes' counters to each of rank 0's readings, in place. All ranks must call it."""
        readings_by_rank = self.ranks.gather(self.readings)
        if self.ranks.rank != 0:
            return
        for other_readings in readings_by_rank[1:]:
            for reading, other in zip(self.readings, other_readings, strict=True):
                reading.add(other)

    def _usage(self) -> Usage:
        """Returns this node's totals so far, ended processes included. Only a node's first rank counts them."""
        if self.ranks.local_rank != 0:
            return Usage()
        root = psutil.Process(self.root_pid)
        run_processes = {root, *root.children(recursive=True)}
        supervisor = psutil.Process(self._supervisor_pid)
        run_cpu_s = 0.0
        helpers_cpu_s = 0.0  # of the job's other processes: the supervisor, the S3 server and the reference
        disk_bytes = 0.0
        for process in (supervisor, *supervisor.children(recursive=True)):
            with suppress(psutil.Error):
                times = process.cpu_times()
                seconds = times.user + times.system + times.children_user + times.children_system
                if process in run_processes:
                    run_cpu_s += seconds
                    disk_bytes += bytes_read(process.pid)
                else:
                    helpers_cpu_s += seconds
        usage = Usage(cpu_s=run_cpu_s - self._paused_cpu_s, disk_bytes=disk_bytes, frozen_s=run_clock.frozen_seconds())
        busy_s = self._busy_s()
        if busy_s is not None:
            usage.other_cpu_s = busy_s - run_cpu_s - helpers_cpu_s
        return usage

    def _busy_s(self) -> float | None:
        """Returns the CPU time of all programs on the usable cores, or None if the kernel doesn't count it."""
        all_cores = psutil.cpu_times(percpu=True)
        if not any(any(times) for times in all_cores):  # gVisor's are all zero
            return None
        usable = os.sched_getaffinity(0)
        cores = [core for number, core in enumerate(all_cores) if number in usable]
        busy_s = sum(core.user + core.nice + core.system + core.steal for core in cores)
        spare_cores = len(usable) - self._cpu_capacity  # under a quota, other programs can use these at no cost to us
        return busy_s - spare_cores * time.monotonic()
