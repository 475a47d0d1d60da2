"""The check that /dev/shm has room for the batches that the workers make ahead. If it fills up, a worker dies."""

import math

from loaderbench.profile.agent.events.loader_events import EpochStart
from loaderbench.profile.analysis.loaders import Loader, WorkerEpoch
from loaderbench.profile.checks.outcomes import Outcome, fault
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SMALL_SHARED_MEMORY
PASSED = CODE
HELD_BY_THE_LOOP = 2  # batches: the last one is dropped only once the next has come
MARGIN = 2  # over what is needed, in the size that is suggested
MB = 2**20


def check(loader: Loader) -> Outcome:
    first = loader.epochs[0]
    return check_start(first.start, first.workers, ranks=len(loader.ranks))


def check_start(start: EpochStart, workers: list[WorkerEpoch], ranks: int) -> Outcome:
    """Checks an epoch, which may have failed before its first batch."""
    if not start.workers or not start.uses_shared_memory:
        return None
    batch_bytes = max((worker.batch_bytes for worker in workers), default=0)
    if start.free_shared_bytes is None or not workers:
        return Unchecked(CODE, "the size of /dev/shm or of a batch is not known")
    batches = start.workers * start.prefetch + HELD_BY_THE_LOOP
    batches = ranks * min(batches, start.batches or batches)
    needed = batches * batch_bytes
    if needed <= start.free_shared_bytes:
        return PASSED
    evidence = (
        f"Up to {batches} batches of {batch_bytes / MB:,.1f} MB are in /dev/shm at once, "
        f"which has {start.free_shared_bytes / MB:,.0f} MB free"
    )
    size_mb = math.ceil(MARGIN * needed / MB)
    remedy = f"use fewer workers or `loaderkit.DataLoader`, or enlarge it, as with Docker's `--shm-size={size_mb}m`"
    return fault(CODE, evidence, start.site, remedy)
