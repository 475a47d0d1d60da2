"""A worker's memory levels off."""

from itertools import pairwise
from statistics import median

from loaderbench.profile.agent.events import Memory
from loaderbench.profile.checks.base import Outcome, dataset_line, fault
from loaderbench.profile.recording import Loader
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MEMORY_GROWTH
FEWEST_READINGS = 4
NOISE_BYTES, NOISE_BATCHES = 12_000_000, 2  # what the allocator may hold on to
SETTLED = 6  # batches, by which the loop has rewritten the memory that it had when it forked


def growth(loader: Loader) -> Outcome:
    if not loader.settings.workers:
        return None
    workers = {share.pid: share.memory for epoch in loader.everywhere() for share in epoch.shares}
    longest = max(map(len, workers.values()), default=0)
    if longest < FEWEST_READINGS:
        return Unchecked(CODE, "no worker made enough batches")
    judged = [readings for readings in workers.values() if len(readings) >= max(FEWEST_READINGS, 0.7 * longest)]
    place = dataset_line(loader.settings)
    if len(leaks := list(filter(None, map(_leak, judged)))) > len(judged) / 2:
        remedy = "keep nothing from one sample to the next, or give the cache a limit; each worker has its own"
        return fault(CODE, f"A worker's memory grew by {_words(*max(leaks))}, and was still growing", place, remedy)
    if copies := list(filter(None, map(_copied, judged))):
        evidence = f"A worker copied {_words(*max(copies))} from the main process, by reading Python objects"
        return fault(CODE, evidence, place, "read from a NumPy array, a tensor or an Arrow table, not a list or dict")
    return CODE


def _words(grown: int, batches: int) -> str:
    return f"{grown / 1e6:,.0f} MB in {batches:,} batches"


def _noise(readings: list[Memory]) -> int:
    return NOISE_BYTES + NOISE_BATCHES * max(reading.batch_bytes for reading in readings)


def _leak(readings: list[Memory]) -> tuple[int, int] | None:
    """It grows from nearly each reading to the next, and at the end still about as fast. One jump is a library's."""
    rises = [(b.anonymous - a.anonymous, b.batches - a.batches) for a, b in pairwise(readings)]
    rates = [grown / batches for grown, batches in rises]
    usual, batches = median(rates), readings[-1].batches - readings[0].batches
    later = [reading for reading in readings[:-1] if reading.batches <= readings[-1].batches - batches / 3][-1]
    lately = (readings[-1].anonymous - later.anonymous) / (readings[-1].batches - later.batches)
    grown = sum(min(rate, 3 * usual) * length for rate, (_, length) in zip(rates, rises, strict=True))
    is_steady = sum(rate > usual / 10 > 0 for rate in rates) > 0.7 * len(rates) and lately > usual / 3
    return (readings[-1].anonymous - readings[0].anonymous, batches) if is_steady and grown > _noise(readings) else None


def _copied(readings: list[Memory]) -> tuple[int, int] | None:
    """Reading an object changes its count of references, so a forked worker copies the page, and shares less."""
    shared = [(each.batches, each.shared) for each in readings if each.shared is not None and each.batches >= SETTLED]
    falls = [earlier - later for (_, earlier), (_, later) in pairwise(shared)]
    if len(falls) < 2 or sum(falls) - max(falls) < _noise(readings):
        return None
    return sum(falls), shared[-1][0] - shared[0][0]
