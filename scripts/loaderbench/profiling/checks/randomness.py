"""No two workers draw the same random numbers."""

from collections import defaultdict
from itertools import combinations

from loaderbench.model.findings import Code
from loaderbench.profiling.checks.base import Outcome, fault
from loaderbench.profiling.recording import Epoch, Loader
from loaderbench.profiling.types import Fault, Unchecked

CODE = Code.SAME_RANDOMNESS_ACROSS_WORKERS
SEEDED_BY_TORCH = ("torch", "numpy.random", "random")
OWN_SEED = "`torch.utils.data.get_worker_info().seed`"


def across_workers(loader: Loader) -> Outcome:
    if loader.settings.workers < 2:
        return None
    # A stream's first batch may draw for a shuffle that all workers must agree on. Its second can't.
    batch = 2 if loader.settings.iterable else 1
    epochs = [epoch for epoch in loader.epochs if sum(len(share.fetches) >= batch for share in epoch.shares) > 1]
    if not epochs:
        return Unchecked(CODE, "too few batches were seen")
    return of_epoch(epochs[0]) or CODE


def of_epoch(epoch: Epoch) -> Fault | None:
    streams, places = defaultdict[str, dict[int, set[int]]](dict), {}
    for share in epoch.shares:
        in_use = {drew.name for drew in share.drew if drew.batch > 1 or not epoch.start.iterable}
        for drew in (drew for drew in share.drew if drew.name in in_use):
            streams[drew.name].setdefault(share.worker, set()).update(drew.streams)
            places[drew.name] = drew.place
    for name, own in streams.items():
        for (one, first), (other, second) in combinations(own.items(), 2):
            if first & second:
                evidence = f"Workers {one} and {other} draw the same numbers from `{name}`"
                return fault(CODE, evidence, *_remedy(epoch, name, places[name]))
    return None


def _remedy(epoch: Epoch, name: str, place: str) -> tuple[str, str]:
    start = epoch.start
    method = start.places.get("__iter__" if start.iterable else "__getitem__")
    if name in SEEDED_BY_TORCH:
        remedy = f"don't seed it alike in each: torch has seeded it already, or use {OWN_SEED}"
        return start.places.get("worker_init_fn") or method or start.site, remedy
    remedy = f"each worker gets a copy of that generator; seed it anew in the worker, from {OWN_SEED}"
    return place or start.site, remedy
