"""The check that every worker has something to do."""

from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.IDLE_WORKERS
PASSED = CODE


def check(loader: Loader) -> Outcome:
    settings = loader.settings
    if settings.workers < 2:
        return None
    if settings.iterable:
        return _check_stream(loader)
    length = loader.epochs[-1].length
    if loader.role == TRAINING and length and length < settings.workers and not loader.epochs[-1].is_endless:
        evidence = f"An epoch has {length} batches for {settings.workers} workers, so some get none"
        return fault(CODE, evidence, settings.site, f"pass `num_workers={length}`")
    return PASSED


def _check_stream(loader: Loader) -> Outcome:
    workers = loader.settings.workers
    for epochs in loader.ranks.values():
        epoch = max(epochs, key=lambda epoch: len(epoch.workers))
        idle = _idle_count(epoch)
        has_work_for_all = len(epoch.batches) >= workers or not epoch.is_whole
        if idle and has_work_for_all:
            evidence = f"{idle} of {workers} workers got no samples"
            remedy = f"split the data into at least one shard for each worker, or pass `num_workers={workers - idle}`"
            return fault(CODE, evidence, dataset_line(epoch.start), remedy)
        if len(epoch.workers) < workers:
            return Unchecked(CODE, "too few batches were seen")
    return PASSED


def _idle_count(epoch: Epoch) -> int:
    return sum(worker.is_exhausted and not worker.fetches for worker in epoch.workers)
