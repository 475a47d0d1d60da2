"""The checks of whether a loader delivers the right data. Each has a module of its own, and returns an `Outcome`."""

from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader
from loaderbench.profile.checks import (
    identity,
    idle_workers,
    memory_growth,
    rank_duplicates,
    repeated_order,
    shared_core,
    shared_memory,
    shuffling,
    uneven_ranks,
    worker_duplicates,
    worker_randomness,
)
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.types import Unchecked

# The codes that apply to any loader.
CHECKS_OF_WORKERS = [worker_duplicates.CODE, worker_randomness.CODE, memory_growth.CODE]
CHECKS_OF_TRAINING = [repeated_order.CODE, shuffling.CODE]


def run_checks(loader: Loader, single_worker_epoch: Epoch | None = None) -> list[Outcome]:
    """Returns the outcomes of the checks that apply. `single_worker_epoch` is the same Dataset, read by one worker."""
    if loader.settings.has_thread_workers:
        codes = CHECKS_OF_WORKERS + CHECKS_OF_TRAINING if loader.role == TRAINING else CHECKS_OF_WORKERS
        return [Unchecked(code, "its workers are threads, which are not watched") for code in codes]
    for epochs in loader.ranks.values():
        identity.note_randomness(epochs)
    outcomes = [
        worker_duplicates.check(loader, single_worker_epoch),
        worker_randomness.check(loader),
        memory_growth.check(loader),
        idle_workers.check(loader),
        shared_core.check(loader),
        shared_memory.check(loader),
    ]
    if loader.role == TRAINING:  # each rank may validate on everything, and in any order
        outcomes += [
            rank_duplicates.check(loader),
            uneven_ranks.check(loader),
            repeated_order.check(loader),
            shuffling.check(loader),
        ]
    return [outcome for outcome in outcomes if outcome is not None]
