"""The check that no two workers deliver the same sample.

Each worker has its own copy of an IterableDataset (a *stream*), so the Dataset must split the data among the workers
itself. Repeats may also be duplicates in the data, which an extra epoch with a single worker reveals.
"""

from collections import Counter
from itertools import chain

from loaderbench.profile.agent.events.loader_events import NUMBER
from loaderbench.profile.analysis.loaders import Epoch, Loader, WorkerEpoch
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.delivery import missing_samples
from loaderbench.profile.checks.identity import FEWEST_SHARED, NEARLY_ALL, Columns, Overlap
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.DUPLICATES_ACROSS_WORKERS
PASSED = CODE
SPLIT = "give each worker its own part, by the `id` and `num_workers` of `torch.utils.data.get_worker_info()`"
MEND_THE_SPLIT = "make the workers' parts disjoint; a shuffle before the split needs the same seed in all of them"


def check(loader: Loader, single_worker_epoch: Epoch | None = None) -> Outcome:
    if loader.settings.workers < 2:
        return None
    return check_epoch(best_recorded_epoch(loader), single_worker_epoch)


def best_recorded_epoch(loader: Loader) -> Epoch:
    """Returns the epoch that has the most fingerprints."""

    def fingerprinted_samples(epoch: Epoch) -> int:
        return sum(fetch.samples for fetch in epoch.fetches if fetch.fingerprints)

    return max(loader.epochs, key=fingerprinted_samples)


def needs_single_worker_epoch(loader: Loader) -> bool:
    """Returns whether an epoch with one worker would tell the data's own duplicates from the loader's.

    It also shows the samples that the workers lose.
    """
    if missing_samples.needs_single_worker_epoch(loader):
        return True
    epoch = best_recorded_epoch(loader)
    is_split = loader.settings.iterable and loader.settings.workers > 1 and identity.knows_its_worker(epoch)
    return is_split and identity.is_fully_fingerprinted(epoch) and check_epoch(epoch) != PASSED


def check_epoch(epoch: Epoch, single_worker_epoch: Epoch | None = None) -> Outcome:
    streams = [identity.columns_of(worker.fetches) for worker in _fingerprinted_workers(epoch)]
    if not epoch.start.iterable:
        return _check_map_style(epoch, streams)
    active_workers = [worker for worker in epoch.workers if worker.fetches]
    if len(streams) == 1 and epoch.is_whole and len(active_workers) == 1:
        return PASSED
    columns = chain.from_iterable(stream.values() for stream in streams)
    if len(streams) < 2 or all(len(column) < FEWEST_SHARED for column in columns):
        return Unchecked(CODE, "too few samples were seen, or they are of a kind that can't be compared")
    if identity.knows_its_worker(epoch):
        return _check_split_stream(epoch, streams, single_worker_epoch)
    return _check_unsplit_stream(epoch, streams)


def _fingerprinted_workers(epoch: Epoch) -> list[WorkerEpoch]:
    """Returns the workers that can be compared. An `Overlap` has one stream for each of them, in this order."""
    return [worker for worker in epoch.workers if identity.columns_of(worker.fetches)]


def _check_map_style(epoch: Epoch, streams: list[Columns]) -> Outcome:
    """Checks a Dataset with indices. The sampler deals those out, so only a Dataset that ignores them can fail."""
    if len(streams) < 2:
        return PASSED
    column = identity.reliable_column(streams, is_augmented=False)
    if not column:
        return PASSED
    samples = identity.overlap_in(column, streams)
    workers = _fingerprinted_workers(epoch)
    indices = identity.overlap_of_indices([identity.indices_in(worker.fetches) for worker in workers])
    if samples.identical_pair and identity.is_nearly_unique(samples.streams[0]) and not indices.identical_pair:
        remedy = "make the sample depend on its index, not on a position or a generator that each worker copies"
        return _fault(epoch, samples, remedy)
    return PASSED


def _check_unsplit_stream(epoch: Epoch, streams: list[Columns]) -> Outcome:
    """Checks a stream that can't tell its workers apart, which is right only if it draws its samples at random."""
    reliable = identity.reliable_column(streams, identity.is_random([epoch]))
    columns = [reliable] if reliable and reliable in identity.ORIGINS else identity.content_columns(streams)
    for column in columns:
        overlap = identity.overlap_in(column, streams)
        if overlap.identical_pair or overlap.is_beyond_chance or _are_permutations(epoch, overlap):
            return _fault(epoch, overlap, SPLIT)
    if reliable and identity.overlap_in(reliable, streams).repeats_within >= FEWEST_SHARED:
        return PASSED  # a worker repeats itself too, so it does draw at random
    reason = "the Dataset never asks which worker it is in, which is right only if it draws its samples at random"
    return Unchecked(CODE, reason)


def _are_permutations(epoch: Epoch, overlap: Overlap) -> bool:
    """Returns whether every worker delivered the same samples, in whatever order."""
    first, *others = (Counter(stream) for stream in overlap.streams)
    if not identity.is_fully_fingerprinted(epoch) or len(first) < FEWEST_SHARED:
        return False
    return all(counts == first for counts in others)


def _check_split_stream(epoch: Epoch, streams: list[Columns], single_worker_epoch: Epoch | None) -> Outcome:
    """Checks a stream that can tell which worker it is in. Repeats may then be duplicates in the data itself."""
    column = identity.reliable_column(streams, identity.is_random([epoch]))
    if not column:
        overlaps = [identity.overlap_in(name, streams) for name in identity.content_columns(streams)]
        ids = [overlap for overlap in overlaps if all(map(identity.is_nearly_unique, overlap.streams))]
        if any(overlap.column.startswith(NUMBER) and not overlap.repeats_across for overlap in ids):
            return PASSED  # workers that share no id share no sample
        column = next((overlap.column for overlap in ids if overlap.repeats_across), None)
        if not column:
            return Unchecked(CODE, "the samples are changed at random, and have no file or id to be known by")
    overlap = identity.overlap_in(column, streams)
    if not overlap.repeats_across:
        return PASSED
    if single_worker_epoch:
        outcome = _compare_with_single_worker(epoch, overlap, single_worker_epoch)
        if outcome:
            return outcome
    has_identical_workers = overlap.identical_pair and identity.is_nearly_unique(overlap.streams[0])
    if has_identical_workers or (overlap.is_total and overlap.is_beyond_chance):
        return _fault(epoch, overlap, SPLIT)
    if overlap.is_beyond_chance:
        doubt = "that is a fault unless the data has them twice, which a whole epoch without --watch-only can tell"
        return Unchecked(CODE, f"{overlap.repeats_across:,} samples came from two workers; {doubt}")
    return PASSED


def _compare_with_single_worker(epoch: Epoch, overlap: Overlap, single_worker_epoch: Epoch) -> Outcome:
    """Checks that no sample comes more often than with one worker. Returns None if the two can't be compared."""
    if not identity.is_fully_fingerprinted(single_worker_epoch):
        return None
    expected = Counter(identity.columns_of(single_worker_epoch.fetches).get(overlap.column, ()))
    delivered = Counter(chain(*overlap.streams))
    if not expected or len(delivered.keys() & expected.keys()) < NEARLY_ALL * len(delivered):
        return None
    surplus = (delivered - expected).total()
    if surplus >= FEWEST_SHARED and (overlap.identical_pair or overlap.is_beyond_chance):
        return _fault(epoch, overlap, SPLIT if overlap.is_total else MEND_THE_SPLIT)
    return PASSED


def _fault(epoch: Epoch, overlap: Overlap, remedy: str) -> Fault:
    if pair := overlap.identical_pair:
        workers = _fingerprinted_workers(epoch)
        one, other = (workers[position].worker for position in pair)
        count = min(len(overlap.streams[position]) for position in pair)
        evidence = f"Workers {one} and {other} gave the same {count:,} samples in the same order"
    else:
        share = f"{overlap.repeats_across:,} of {overlap.seen:,}"
        evidence = f"{share} samples had already come from another worker in that epoch"
    evidence += f", going by {identity.describe_column(overlap.column)}"
    if epoch.start.dataset in ("WebDataset", "DataPipeline"):
        remedy = "split the shards among the workers, with `split_by_worker`"
    return fault(CODE, evidence, dataset_line(epoch.start), remedy)
