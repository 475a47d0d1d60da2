"""No two workers draw the same random numbers."""

from collections import defaultdict
from itertools import combinations

from loaderbench.profile.checks.base import Outcome, dataset_line, fault
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.roles import TRAINING
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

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
    return next(filter(None, map(_of_epoch, epochs)), CODE)


def _of_epoch(epoch: Epoch) -> Fault | None:
    if epoch.is_random is False:  # the numbers only order the samples
        return None
    streams, places = defaultdict[str, dict[int, set[int]]](dict), {}
    for share in epoch.shares:
        in_use = {drew.name for drew in share.drew if drew.batch > 1 or not epoch.start.iterable}
        in_use -= {name for name in in_use if name.endswith("(seed)") and epoch.role != TRAINING}  # a fixed mask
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
    if name in SEEDED_BY_TORCH:
        place = start.places.get("worker_init_fn", "")
        remedy = f"don't seed it alike in each: torch has seeded it already, or use {OWN_SEED}"
    elif name.endswith("(seed)"):
        remedy = "don't make it with the same seed for every sample"
    elif name.endswith((".py_random", ".random_generator")):  # Albumentations'
        return start.site, f"in a `worker_init_fn`, call the transform's `set_random_seed` with {OWN_SEED}"
    else:
        remedy = f"seed that generator anew in each worker, from {OWN_SEED}"
    remedy += "; but a shuffle before the split needs a generator of its own, seeded alike in all" * start.iterable
    return place or dataset_line(start), remedy
