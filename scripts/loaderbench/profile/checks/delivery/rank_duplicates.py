"""The check that no two ranks get the same sample. It compares the first epoch of each rank."""

from loaderbench.profile.agent.events.loader_events import FILE, NUMBER, WHOLE
from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.identity import FEWEST_SHARED, NEARLY_ALL, Overlap
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, fault, order_line
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.DUPLICATES_ACROSS_RANKS
PASSED = CODE
REPEATED_AUGMENTATION_SAMPLERS = ("RASampler", "RepeatAugSampler")
RESAMPLING_DATASETS = ("WebDataset", "DataPipeline")  # each rank may draw its shards with replacement
SMALLEST_OVERLAP = 0.05  # the share of the samples that ranks must have in common in each whole epoch
ONE_RANK = "only one rank reads this loader on this machine"
TOO_LITTLE_SEEN = "too little of the epoch was seen for repeats to show"


def check(loader: Loader) -> Outcome:
    if loader.settings.world == 1:
        return None
    if len(loader.ranks) == 1:
        return Unchecked(CODE, ONE_RANK)
    epochs = [rank_epochs[0] for rank_epochs in loader.ranks.values()]
    if min(epoch.samples for epoch in epochs) < FEWEST_SHARED:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    if loader.settings.sampler in REPEATED_AUGMENTATION_SAMPLERS:
        return Unchecked(CODE, f"{loader.settings.sampler} repeats samples on purpose")
    if all(map(identity.indices_of, epochs)):
        have_same_dataset = _have_same_dataset(epochs)
        if have_same_dataset is not False:
            return _check_indices(epochs, have_same_dataset)
    outcome = _check_content(epochs)
    if isinstance(outcome, Unchecked):
        return _check_whole_epochs(loader) or outcome
    return outcome


def _check_whole_epochs(loader: Loader) -> Fault | None:
    """Checks whether whole epochs keep giving many samples to two ranks, and never one twice to the same rank.

    The data's own duplicates, and shards that are drawn with replacement, would also meet within a rank.
    """
    if loader.settings.dataset in RESAMPLING_DATASETS:
        return None
    found = []
    for same_epoch in zip(*loader.ranks.values(), strict=False):
        epochs = list(same_epoch)
        streams = [identity.columns_of(epoch.fetches) for epoch in epochs]
        column = identity.reliable_column(streams, is_augmented=False)
        if column and all(epoch.is_whole for epoch in epochs):
            found.append((epochs, identity.overlap_in(column, streams)))
    for _, overlap in found:
        if not overlap.is_beyond_chance or overlap.repeats_across < SMALLEST_OVERLAP * overlap.seen:
            return None
    if len(found) < 2:
        return None
    epochs, overlap = found[0]
    remedy = "shuffle with the same seed on every rank before each takes its part; that seed may change with the epoch"
    return _fault(epochs, overlap, identity.describe_column(overlap.column), order_line(loader.settings), remedy)


def _have_same_dataset(epochs: list[Epoch]) -> bool | None:
    """Returns whether an index is the same sample on each rank, or None if nothing shows that.

    The answer is False if, for example, each rank's Dataset holds its own part of the data.
    """
    if len({epoch.start.dataset_length for epoch in epochs}) > 1:
        return False
    first = identity.by_index(epochs[0])
    second = identity.by_index(epochs[1])
    reliable = identity.reliable_column([first, second], identity.is_random(epochs))
    columns = [reliable] if reliable and reliable in identity.ORIGINS else identity.common_columns([first, second])
    for column in columns:
        indices = list(first[column].keys() & second[column].keys())
        if len(indices) < FEWEST_SHARED:
            continue
        on_first = [first[column][index] for index in indices]
        on_second = [second[column][index] for index in indices]
        agree = identity.agreement(on_first, on_second) >= NEARLY_ALL
        if column == reliable:
            return agree
        # Any other column may differ through augmentation, so only its agreement proves something.
        if agree and (column == WHOLE or (not reliable and identity.is_nearly_unique(on_first))):
            return True
    return True if "Distributed" in epochs[0].start.sampler else None


def _check_indices(epochs: list[Epoch], have_same_dataset: bool | None) -> Outcome:
    """Checks whether the ranks' samplers gave the same indices, more often than padding or chance explains."""
    start = epochs[0].start
    streams = [identity.indices_of(epoch) for epoch in epochs]
    longest = max(map(len, streams))
    dataset_length = start.dataset_length or longest
    samples_per_rank = dataset_length // start.world
    if not epochs[0].length and longest > samples_per_rank + 1 and not epochs[0].is_over:  # the sampler never ends
        streams = [stream[:samples_per_rank] for stream in streams]
    overlap = identity.overlap_of_indices(streams)

    padding = start.world  # the repeats with which a sampler makes the ranks even
    if "accelerate" in start.libraries:  # it pads to whole batches
        padding += start.world * (start.batch_size or 1)
    is_by_chance = start.replacement or not overlap.is_beyond_chance
    if not overlap.identical_pair and (overlap.repeats_across < padding or is_by_chance):
        repeats_if_faulty = len(streams[0]) * len(streams[1]) / dataset_length  # if the ranks chose independently
        is_all_seen = all(epoch.is_whole for epoch in epochs)
        if repeats_if_faulty < 2 * FEWEST_SHARED and not start.replacement and not is_all_seen:
            return Unchecked(CODE, TOO_LITTLE_SEEN)
        return _check_dataset_order(epochs, padding)

    if not have_same_dataset:
        return Unchecked(CODE, "the ranks ask for the same indices, which is right only if each has data of its own")
    if start.replacement or overlap.repeats_within:
        remedy = "seed the sampler's generator differently on each rank"
    elif start.sampler == "DistributedSampler":
        remedy = "give DistributedSampler the same `seed` on every rank, and each its own `rank`"
    else:
        remedy = "pass `sampler=DistributedSampler(dataset)` in place of `shuffle`"
    return _fault(epochs, overlap, "their indices", start.site, remedy)


def _check_dataset_order(epochs: list[Epoch], padding: int) -> Outcome:
    """Checks ranks whose indices differ. They still get the same samples if their Datasets are in different orders."""
    start = epochs[0].start
    streams = [identity.columns_of(epoch.fetches) for epoch in epochs]
    reliable = identity.reliable_column(streams, identity.is_random(epochs))
    if not reliable or start.replacement:
        return PASSED
    overlap = identity.overlap_in(reliable, streams)
    # Without a shuffle, duplicates that are neighbours in the data always go to different ranks. So `is_beyond_chance`
    # then proves nothing, unless the column is that of the files.
    chance_applies = reliable == FILE or not identity.is_ascending(identity.indices_of(epochs[0]))
    if overlap.repeats_across >= padding and overlap.is_beyond_chance and chance_applies:
        remedy = "give every rank the same Dataset in the same order: shuffle or split it with one seed for all"
        return _fault(epochs, overlap, identity.describe_column(reliable), start.site, remedy)
    return PASSED


def _check_content(epochs: list[Epoch]) -> Outcome:
    """Compares the samples' fingerprints, for ranks that have no indices or whose Datasets differ."""
    start = epochs[0].start
    streams = [identity.columns_of(epoch.fetches) for epoch in epochs]
    reliable = identity.reliable_column(streams, identity.is_random(epochs))
    columns = [reliable] if reliable else identity.content_columns(streams)
    overlaps = [identity.overlap_in(column, streams) for column in columns]
    for overlap in overlaps:
        is_an_id = overlap.column.startswith(NUMBER) and not overlap.repeats_within
        if is_an_id and not overlap.repeats_across:
            return PASSED
    for overlap in overlaps:
        first_stream = overlap.streams[0]
        fewest_distinct = max(FEWEST_SAMPLES, len(first_stream) / (2 * max(start.workers, 1)))
        is_varied = len(set(first_stream)) >= fewest_distinct
        is_certain = overlap.is_beyond_chance and (overlap.is_total or overlap.column == FILE)
        if (overlap.identical_pair and is_varied) or is_certain:
            remedy = "give each rank its own part, by `torch.distributed.get_rank()` and `get_world_size()`"
            return _fault(epochs, overlap, identity.describe_column(overlap.column), order_line(start), remedy)
    if not reliable:
        return Unchecked(CODE, "the samples have no index, file or id to be known by, and may be changed at random")
    if overlaps[0].is_beyond_chance:
        repeats = overlaps[0].repeats_across
        return Unchecked(CODE, f"{repeats:,} samples came to two ranks, but the data may have them twice")
    if identity.is_random(epochs) and not all(epoch.is_whole for epoch in epochs):  # each may shuffle in its own way
        return Unchecked(CODE, TOO_LITTLE_SEEN)
    return PASSED


def _fault(epochs: list[Epoch], overlap: Overlap, going_by: str, place: str, remedy: str) -> Fault:
    if pair := overlap.identical_pair:
        one, other = (epochs[position].start.rank for position in pair)
        count = min(len(overlap.streams[position]) for position in pair)
        evidence = f"Ranks {one} and {other} got the same {count:,} samples in the same order"
    else:
        evidence = f"{overlap.repeats_across:,} of {overlap.seen:,} samples also went to another rank in that epoch"
    return fault(CODE, f"{evidence}, going by {going_by}", place, remedy)
