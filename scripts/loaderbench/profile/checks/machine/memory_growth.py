"""The check that a worker's memory levels off."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple

from loaderbench.profile.agent.events.loader_events import Memory
from loaderbench.profile.analysis.loaders import Loader, workers_of
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MEMORY_GROWTH
PASSED = CODE
FEWEST_READINGS = 4
MOST = 0.7  # the share of readings that counts as "most"
# The allocator may hold on to this many bytes plus this many batches.
NOISE_BYTES = 12_000_000
NOISE_BATCHES = 2
# Shared memory is judged from this batch on. Until then it also falls because the main process rewrites pages that it
# shared at the fork.
SETTLED_BATCHES = 6


class Growth(NamedTuple):
    size: int  # in bytes
    batches: int

    @property
    def rate(self) -> float:
        return self.size / self.batches

    def __str__(self) -> str:
        return f"{self.size / 1e6:,.0f} MB in {self.batches:,} batches"


def check(loader: Loader) -> Outcome:
    if not loader.settings.workers:
        return None
    readings_by_pid = {worker.pid: worker.memory for worker in workers_of(loader.epochs_of_all_ranks())}
    most_readings = max(map(len, readings_by_pid.values()), default=0)
    if most_readings < FEWEST_READINGS:
        return Unchecked(CODE, "no worker made enough batches")
    fewest_readings = max(FEWEST_READINGS, MOST * most_readings)
    workers = [readings for readings in readings_by_pid.values() if len(readings) >= fewest_readings]
    place = dataset_line(loader.settings)

    leaks = list(filter(None, map(_leak, workers)))
    if len(leaks) > len(workers) / 2:
        remedy = "keep nothing from one sample to the next, or give the cache a limit; each worker has its own"
        return fault(CODE, f"A worker's memory grew by {max(leaks)}, and was still growing", place, remedy)
    copied_memory = list(filter(None, map(_copy_on_read, workers)))
    if copied_memory:
        evidence = f"A worker copied {max(copied_memory)} from the main process, by reading Python objects"
        return fault(CODE, evidence, place, "read from a NumPy array, a tensor or an Arrow table, not a list or dict")
    return PASSED


def _noise(readings: list[Memory]) -> int:
    return NOISE_BYTES + NOISE_BATCHES * max(reading.batch_bytes for reading in readings)


def _growth(earlier: Memory, later: Memory) -> Growth:
    return Growth(later.anonymous - earlier.anonymous, later.batches - earlier.batches)


def _leak(readings: list[Memory]) -> Growth | None:
    """Returns the growth if memory rises between most readings, and still rises about as fast at the end."""
    last = readings[-1]
    total = _growth(readings[0], last)
    intervals = [_growth(earlier, later) for earlier, later in pairwise(readings)]
    usual_rate = median(interval.rate for interval in intervals)
    rising = [interval for interval in intervals if interval.rate > usual_rate / 10]
    rises_steadily = usual_rate > 0 and len(rising) > MOST * len(intervals)

    before_last_third = [reading for reading in readings[:-1] if reading.batches <= last.batches - total.batches / 3]
    still_rises = _growth(before_last_third[-1], last).rate > usual_rate / 3

    # A single jump is a library's doing, so no interval counts for more than three times the usual rate.
    size_without_jumps = sum(min(interval.rate, 3 * usual_rate) * interval.batches for interval in intervals)
    if rises_steadily and still_rises and size_without_jumps > _noise(readings):
        return total
    return None


def _copy_on_read(readings: list[Memory]) -> Growth | None:
    """Returns how much memory the worker has stopped sharing with the main process, if that is more than one jump.

    Reading a Python object changes its reference count, so a forked worker copies the page.
    """
    batches = []
    shared = []
    for reading in readings:
        if reading.shared is not None and reading.batches >= SETTLED_BATCHES:
            batches.append(reading.batches)
            shared.append(reading.shared)
    falls = [earlier - later for earlier, later in pairwise(shared)]
    if len(falls) < 2 or sum(falls) - max(falls) < _noise(readings):
        return None
    return Growth(sum(falls), batches[-1] - batches[0])
