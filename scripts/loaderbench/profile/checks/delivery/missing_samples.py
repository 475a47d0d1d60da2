"""The check that an epoch covers the data. Chosen subsets, weights and a loop that stops early are no faults."""

import math

from loaderbench.profile.agent.events.delivery_events import Extent
from loaderbench.profile.agent.events.loader_events import WHOLE
from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.identity import NEARLY_ALL
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, Outcome, dataset_line, fault, remark
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SAMPLES_NEVER_COME
PASSED = CODE
CHOOSING_SAMPLERS = (
    "SubsetRandomSampler",
    "WeightedRandomSampler",
    "RandomSampler",
    "list",
    "range",
    "ndarray",
    "Tensor",
)
SPLIT_TOLERANCE = 0.15  # how far a share may be from one part in so many, and still count as that
MOST_SHARE_OF_A_SINGLE_WORKER = 0.7  # with less than this share of what one worker delivers, the workers lose samples
LONGEST_REREAD_EPOCH_S = 5
SPLIT_ONCE = "split the data among the ranks only once: Accelerate and Lightning do that themselves"


def check(loader: Loader, extent: Extent | None, context: Context) -> Outcome:
    if loader.is_function:
        return None
    if loader.settings.iterable:
        return _check_stream(loader, context.single_worker_epoch)
    total = extent.dataset_length if extent else None
    if not total or not extent:
        return Unchecked(CODE, "the Dataset has no length")
    finding = _check_sampler_size(loader, extent, total) or _check_own_parts(loader, extent)
    return finding or _check_length(loader, extent, total) or _check_share(loader, extent, total, context)


def needs_single_worker_epoch(loader: Loader) -> bool:
    """Returns whether it is quick to see if one worker delivers more of a stream than all of them together."""
    epoch = loader.epochs[0]
    if not epoch.start.iterable or epoch.start.workers < 2 or not epoch.end:
        return False
    return identity.knows_its_worker(epoch) and epoch.end.got - epoch.start.began < LONGEST_REREAD_EPOCH_S


def _is_one_part(share: float, parts: int) -> bool:
    return parts > 1 and math.isclose(share * parts, 1, rel_tol=SPLIT_TOLERANCE)


def _check_sampler_size(loader: Loader, extent: Extent, total: int) -> Outcome:
    if not extent.sampler_size or extent.sampler_size >= NEARLY_ALL * total:
        return None
    settings = loader.settings
    evidence = f"{settings.sampler} draws from only the first {extent.sampler_size:,} of {total:,} samples"
    if settings.sampler == "WeightedRandomSampler":
        return fault(CODE, evidence, settings.site, "give it a weight for each sample, as `class_weights[labels]` does")
    return fault(CODE, evidence, settings.site, "build the sampler from the Dataset that this loader reads")


def _check_length(loader: Loader, extent: Extent, total: int) -> Outcome:
    """Checks `__len__` against the container that `__getitem__` indexes."""
    stored = extent.stored_count
    if not stored or not extent.is_unwrapped or total >= NEARLY_ALL * stored or not extent.stores_samples:
        return None
    settings = loader.settings
    evidence = f"`__len__` gives {total:,}, but `{extent.stored_name}` has {stored:,} samples"
    remedy = f"make `__len__` return `len(self.{extent.stored_name})`"
    place = settings.places.get("__len__") or dataset_line(settings)
    batch_size = settings.batch_size or 1
    if batch_size > 1 and total in (stored // batch_size, math.ceil(stored / batch_size)):
        return fault(CODE, f"{evidence}: it counts batches", place, remedy)
    return remark(CODE, evidence, place, f"unless the rest is left out on purpose, {remedy}")


def _check_own_parts(loader: Loader, extent: Extent) -> Outcome:
    """Checks for a DistributedSampler on Datasets that each hold only their rank's part."""
    if (extent.replicas or 1) == 1 or len(loader.ranks) < 2:
        return None
    first, second = (_samples_by_index(epochs) for epochs in list(loader.ranks.values())[:2])
    if len(first.keys() & second.keys()) < FEWEST_SAMPLES or set(first.values()) & set(second.values()):
        return None
    evidence = f"Each rank's Dataset has other samples, and DistributedSampler takes 1 in {extent.replicas} of those"
    remedy = "give every rank the whole Dataset, or use `shuffle=True` in place of the sampler"
    return fault(CODE, evidence, loader.settings.site, remedy)


def _samples_by_index(epochs: list[Epoch]) -> dict[int, int]:
    """Returns the fingerprint of each index, or nothing unless indices were seen to give the same sample again."""
    samples: dict[int, int] = {}
    repeats = 0
    for epoch in epochs:
        columns = identity.by_index(epoch)
        column = next((name for name in identity.ORIGINS if name in columns), WHOLE)
        for index, fingerprint in columns[column].items():
            repeats += index in samples
            if samples.setdefault(index, fingerprint) != fingerprint:
                return {}
    return samples if repeats >= identity.FEWEST_SHARED else {}


def _samples_per_epoch(epoch: Epoch) -> int | None:
    """Returns how many samples the loader has for this rank, whether or not the loop takes them all."""
    if epoch.end:
        return epoch.samples
    if epoch.length and epoch.fetches:
        return round(epoch.length * epoch.samples / len(epoch.fetches))
    return None


def _check_share(loader: Loader, extent: Extent, total: int, context: Context) -> Outcome:
    """Checks how much of the Dataset the ranks get together. Those on other machines get as much as this one."""
    settings = loader.settings
    counts = [_samples_per_epoch(epoch) for epoch in loader.epochs if epoch.start.dataset_length == total]
    per_rank = max(filter(None, counts), default=None)
    if not per_rank:
        return Unchecked(CODE, "no epoch came to its end, and the sampler has no length")
    replicas = extent.replicas or 1
    delivered = per_rank * settings.world
    if delivered >= min(NEARLY_ALL * total, total - settings.world * (settings.batch_size or 1)):
        return PASSED
    evidence = f"An epoch delivers only {delivered:,} of {total:,} samples"
    if replicas > settings.world:
        readers = {epoch.pid for other in context.loaders for epoch in other.epochs_of_all_ranks()}
        if settings.world == 1 and (extent.has_other_launcher or len(readers) > 1):
            return Unchecked(CODE, "other processes may read the other parts")
        evidence += f", as DistributedSampler makes {replicas} parts and the world size is {settings.world}"
        return fault(CODE, evidence, settings.site, "leave out `num_replicas` and `rank`, or pass the true ones")
    if _is_one_part(delivered / total, settings.world):
        if settings.sampler == "DistributedSampler":
            evidence += ", as DistributedSampler's part is split among the ranks again"
            return fault(CODE, evidence, settings.site, SPLIT_ONCE)
        if settings.sampler not in CHOOSING_SAMPLERS:
            return remark(CODE, evidence, settings.site, f"unless the sampler is meant to take a part, {SPLIT_ONCE}")
    if settings.sampler in CHOOSING_SAMPLERS or settings.replacement:
        return None
    whole = [set(identity.indices_of(epoch)) for epoch in identity.closely_watched(loader) if epoch.is_whole]
    if len(whole) < 2:
        return Unchecked(CODE, "an epoch has a part of the Dataset, and it takes two to tell if that part changes")
    if whole[0] != whole[1]:
        return PASSED
    advice = f"unless the rest is held out, make {settings.sampler} cover the whole Dataset"
    return remark(CODE, f"{evidence}, and the same ones each time", settings.site, advice)


def _check_stream(loader: Loader, single_worker_epoch: Epoch | None) -> Outcome:
    """Checks a stream against what one worker delivers of it, or else against its own length."""
    settings = loader.settings
    epoch = loader.epochs[0]
    if not epoch.end:
        return Unchecked(CODE, "no epoch of the stream came to its end")
    if single_worker_epoch and single_worker_epoch.end:
        expected = single_worker_epoch.samples
        dropped = settings.workers * (settings.batch_size or 1)  # each worker's last batch
        if epoch.samples + dropped < MOST_SHARE_OF_A_SINGLE_WORKER * expected:
            evidence = f"{settings.workers} workers deliver {epoch.samples:,} samples, and one delivers {expected:,}"
            return fault(CODE, evidence, dataset_line(settings), "split the data among the workers only once")
    if not epoch.length or not settings.batch_size:
        if single_worker_epoch and settings.world == 1:
            return PASSED
        return Unchecked(CODE, "the stream has no length to compare with")
    # The length may be that of all ranks together, or of one.
    share = len(epoch.batches) * settings.world / epoch.length
    if _is_one_part(share, settings.world) or _is_one_part(share, settings.workers):
        evidence = f"The ranks get {len(epoch.batches) * settings.world:,} of the stream's {epoch.length:,} batches"
        advice = "unless its `__len__` is only a guess, split it only once among the ranks and once among the workers"
        return remark(CODE, evidence, dataset_line(settings), advice)
    return (
        PASSED
        if share >= NEARLY_ALL
        else Unchecked(CODE, "the stream is shorter than its length, which may be a guess")
    )
