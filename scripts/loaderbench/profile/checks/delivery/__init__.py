"""The checks of what a loader delivers: which samples, in which order, and with which random numbers."""

from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.delivery import (
    rank_duplicates,
    repeated_order,
    shuffling,
    uneven_ranks,
    worker_duplicates,
    worker_randomness,
)
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.types import Unchecked

# The codes that apply to any loader, and to any training loader.
CHECKS_OF_WORKERS = [worker_duplicates.CODE, worker_randomness.CODE]
CHECKS_OF_TRAINING = [repeated_order.CODE, shuffling.CODE]


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    if loader.settings.has_thread_workers:
        codes = CHECKS_OF_WORKERS + CHECKS_OF_TRAINING if loader.role == TRAINING else CHECKS_OF_WORKERS
        return [Unchecked(code, "its workers are threads, which are not watched") for code in codes]
    for epochs in loader.ranks.values():
        identity.note_randomness(epochs)
    outcomes = [worker_duplicates.check(loader, context.single_worker_epoch), worker_randomness.check(loader)]
    if loader.role == TRAINING:  # each rank may validate on everything, and in any order
        outcomes += [
            rank_duplicates.check(loader),
            uneven_ranks.check(loader),
            repeated_order.check(loader),
            shuffling.check(loader),
        ]
    return outcomes
