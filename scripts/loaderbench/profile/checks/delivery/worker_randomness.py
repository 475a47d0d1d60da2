"""The check that no two workers draw the same random numbers."""

from collections import defaultdict
from itertools import combinations

from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader, WorkerEpoch
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SAME_RANDOMNESS_ACROSS_WORKERS
PASSED = CODE
SEEDED_BY_TORCH = ("torch", "numpy.random", "random")
MADE_FOR_A_SAMPLE = "(seed)"  # ends the name of a generator that is made within a batch
OF_ALBUMENTATIONS = (".py_random", ".random_generator")
WORKER_SEED = "`torch.utils.data.get_worker_info().seed`"


def check(loader: Loader) -> Outcome:
    if loader.settings.workers < 2:
        return None
    # A stream's first batch may draw for a shuffle that all workers must agree on. Its second can't.
    fewest_batches = 2 if loader.settings.iterable else 1
    is_checked = False
    for epoch in loader.epochs:
        workers = [worker for worker in epoch.workers if len(worker.fetches) >= fewest_batches]
        if len(workers) < 2:
            continue
        is_checked = True
        if finding := _check_epoch(epoch):
            return finding
    return PASSED if is_checked else Unchecked(CODE, "too few batches were seen")


def _check_epoch(epoch: Epoch) -> Fault | None:
    if epoch.is_random is False:  # the numbers only order the samples
        return None
    stream_ids: dict[str, dict[int, set[int]]] = defaultdict(dict)  # by generator, and then by worker
    places = {}
    for worker in epoch.workers:
        names = _generators_that_should_differ(epoch, worker)
        for draw in worker.draws:
            if draw.name in names:
                stream_ids[draw.name].setdefault(worker.worker, set()).update(draw.streams)
                places[draw.name] = draw.place
    for name, by_worker in stream_ids.items():
        for one, other in combinations(by_worker, 2):
            if by_worker[one] & by_worker[other]:
                evidence = f"Workers {one} and {other} draw the same numbers from `{name}`"
                return _fault(epoch, evidence, name, places[name])
    return None


def _generators_that_should_differ(epoch: Epoch, worker: WorkerEpoch) -> set[str]:
    """Returns the names of the worker's generators, except those that may be seeded alike in all workers on purpose."""
    names = set()
    for draw in worker.draws:
        may_be_the_shuffle = epoch.start.iterable and draw.batch <= 1
        may_be_a_fixed_mask = epoch.role != TRAINING and draw.name.endswith(MADE_FOR_A_SAMPLE)
        if not may_be_the_shuffle and not may_be_a_fixed_mask:
            names.add(draw.name)
    return names


def _fault(epoch: Epoch, evidence: str, generator: str, place: str) -> Fault:
    start = epoch.start
    if generator in SEEDED_BY_TORCH:
        place = start.places.get("worker_init_fn", "")
        remedy = f"don't seed it alike in each: torch has seeded it already, or use {WORKER_SEED}"
    elif generator.endswith(MADE_FOR_A_SAMPLE):
        remedy = "don't make it with the same seed for every sample"
    elif generator.endswith(OF_ALBUMENTATIONS):
        remedy = f"in a `worker_init_fn`, call the transform's `set_random_seed` with {WORKER_SEED}"
        return fault(CODE, evidence, start.site, remedy)
    else:
        remedy = f"seed that generator anew in each worker, from {WORKER_SEED}"
    if start.iterable:
        remedy += "; but a shuffle before the split needs a generator of its own, seeded alike in all"
    return fault(CODE, evidence, place or dataset_line(start), remedy)
