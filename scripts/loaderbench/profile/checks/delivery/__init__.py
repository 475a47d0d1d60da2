"""The checks of what a loader delivers: which samples, in which order, and with which random numbers."""

from loaderbench.profile.agent.events.delivery_events import Extent
from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.delivery import (
    missing_samples,
    rank_duplicates,
    repeated_order,
    repeated_randomness,
    replayed_batches,
    shared_files,
    shuffling,
    stale_dataset,
    uneven_ranks,
    worker_duplicates,
    worker_randomness,
)
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.failures import attempt
from loaderbench.profile.types import Fault, Unchecked

# The codes that apply to any loader, and to any training loader.
CHECKS_OF_WORKERS = [worker_duplicates.CODE, worker_randomness.CODE]
CHECKS_OF_TRAINING = [repeated_order.CODE, shuffling.CODE]


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    if loader.settings.has_thread_workers:
        codes = CHECKS_OF_WORKERS + CHECKS_OF_TRAINING if loader.role == TRAINING else CHECKS_OF_WORKERS
        return [Unchecked(code, "its workers are threads, which are not watched") for code in codes]
    for epochs in loader.ranks.values():
        identity.note_randomness(epochs)
    duplicates = attempt(worker_duplicates.CODE, worker_duplicates.check, loader, context.single_worker_epoch)
    randomness = attempt(worker_randomness.CODE, worker_randomness.check, loader)
    outcomes = [duplicates, randomness]
    if loader.is_rehearsed:  # the other checks need the script's own epochs
        return outcomes
    stale = attempt(stale_dataset.CODE, stale_dataset.check, loader, context)
    outcomes += [attempt(shared_files.CODE, shared_files.check, loader, context), stale]
    if loader.role != TRAINING:  # each rank may validate on everything, and in any order
        return outcomes

    extents = context.recording.of_process(Extent, loader.epochs[0].pid)
    instances = {epoch.start.instance for epoch in loader.epochs}
    extent = next((extent for extent in reversed(extents) if extent.instance in instances), None)
    order = attempt(repeated_order.CODE, repeated_order.check, loader)
    mixing = attempt(shuffling.CODE, shuffling.check, loader)
    epochs_randomness = attempt(repeated_randomness.EVERY_EPOCH, repeated_randomness.check_epochs, loader, extent)
    # A fault that follows from another is left out, as its remedy would only hide the cause.
    sampler_sets_order = not identity.is_ascending(identity.indices_of(loader.epochs[0]))
    if isinstance(stale, Fault) and not sampler_sets_order:
        order = _unless_fault(order, stale)
        mixing = _unless_fault(mixing, stale)
    for cause in (stale, randomness, duplicates, order if loader.settings.iterable else None):
        epochs_randomness = _unless_fault(epochs_randomness, cause)
    return [
        *outcomes,
        attempt(missing_samples.CODE, missing_samples.check, loader, extent, context),
        attempt(replayed_batches.CODE, replayed_batches.check, loader, context),
        attempt(rank_duplicates.CODE, rank_duplicates.check, loader),
        attempt(uneven_ranks.CODE, uneven_ranks.check, loader),
        order,
        mixing,
        epochs_randomness,
        attempt(repeated_randomness.ACROSS_RANKS, repeated_randomness.check_ranks, loader),
    ]


def _unless_fault(outcome: Outcome, cause: Outcome) -> Outcome:
    """Returns the outcome, unless both it and its possible cause are faults."""
    if isinstance(outcome, Fault) and isinstance(cause, Fault):
        return Unchecked(outcome.code, f"it can't be told from {cause.code}, so mend that first")
    return outcome
