"""Ranks share no sample, and take the same number of steps."""

from loaderbench.profile.agent.events import WHOLE
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.base import FEWEST, Outcome, fault, order_line
from loaderbench.profile.checks.identity import FEWEST_SHARED, NEARLY_ALL, Overlap
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.DUPLICATES_ACROSS_RANKS
REPEAT_ON_PURPOSE = ("RASampler", "RepeatAugSampler")  # repeated augmentation
ONE_RANK = "only one rank reads this loader on this machine"


def duplicates(loader: Loader) -> Outcome:
    if loader.settings.world == 1:
        return None
    if len(loader.ranks) == 1:
        return Unchecked(CODE, ONE_RANK)
    epochs = [own[0] for own in loader.ranks.values()]
    if min(sum(fetch.samples for fetch in epoch.fetches) for epoch in epochs) < FEWEST_SHARED:
        return Unchecked(CODE, "too few samples were seen")
    if loader.settings.sampler in REPEAT_ON_PURPOSE:
        return Unchecked(CODE, f"{loader.settings.sampler} repeats samples on purpose")
    if all(map(identity.indices_of, epochs)) and (alike := _have_one_dataset(epochs)) is not False:
        return _by_index(epochs, alike)
    return _by_content(epochs)


def _have_one_dataset(epochs: list[Epoch]) -> bool | None:
    """Each rank may have a part of its own, and then the same index is another sample. None if nothing shows which."""
    if len({epoch.start.dataset_length for epoch in epochs}) > 1:
        return False
    first, second = map(identity.by_index, epochs[:2])
    sure = identity.surest([{name: [] for name in each} for each in (first, second)], identity.is_random(epochs))
    for name in [sure] if sure in identity.ORIGINS else [name for name in first if name in second]:
        common = list(first[name].keys() & second[name].keys())
        ours, theirs = ([each[name][index] for index in common] for each in (first, second))
        if len(common) >= FEWEST_SHARED and name == sure and name != WHOLE:
            return identity.agreement(ours, theirs) >= NEARLY_ALL
        if len(common) >= FEWEST_SHARED and (name == WHOLE or (not sure and identity.tells_apart(ours))):
            if identity.agreement(ours, theirs) >= NEARLY_ALL:
                return True
            if name == sure:
                return False
    return True if "Distributed" in epochs[0].start.sampler else None


def _by_index(epochs: list[Epoch], has_one_dataset: bool | None) -> Outcome:
    start, streams = epochs[0].start, list(map(identity.indices_of, epochs))
    length = start.dataset_length or max(map(len, streams))
    if not epochs[0].length and max(map(len, streams)) > length // start.world + 1 and not epochs[0].is_over:
        streams = [stream[: length // start.world] for stream in streams]  # a sampler that never ends
    found = Overlap("", streams)
    padding = start.world * (start.batch_size or 1) * ("accelerate" in start.libraries) + start.world
    is_drawn = start.replacement or not found.is_beyond_chance
    if not found.twins and (found.across < padding or is_drawn):
        expected = len(streams[0]) * len(streams[1]) / length  # if they chose apart from each other
        if expected < 2 * FEWEST_SHARED and not (start.replacement or all(epoch.is_whole for epoch in epochs)):
            return Unchecked(CODE, "too little of the epoch was seen for repeats to show")
        return _in_other_orders(epochs, padding) or CODE
    if not has_one_dataset:
        return Unchecked(CODE, "the ranks ask for the same indices, which is right only if each has data of its own")
    if start.replacement or found.within:
        remedy = "seed the sampler's generator differently on each rank"
    elif start.sampler == "DistributedSampler":
        remedy = "give DistributedSampler the same `seed` on every rank, and each its own `rank`"
    else:
        remedy = "pass `sampler=DistributedSampler(dataset)` in place of `shuffle`"
    return _fault(epochs, found, "their indices", start.site, remedy)


def _in_other_orders(epochs: list[Epoch], padding: int) -> Fault | None:
    """Other indices are the same samples if the ranks' Datasets are not in the same order."""
    streams = [identity.columns_of(epoch.fetches) for epoch in epochs]
    if not (sure := identity.surest(streams, identity.is_random(epochs))):
        return None
    found, indices = identity.overlap(sure, streams), identity.indices_of(epochs[0])
    is_dealt_by_chance = sure == identity.FILE or indices != sorted(indices)  # or neighbouring duplicates are parted
    if epochs[0].start.replacement or found.across < padding or not (found.is_beyond_chance and is_dealt_by_chance):
        return None
    remedy = "give every rank the same Dataset in the same order: shuffle or split it with one seed for all"
    return _fault(epochs, found, identity.known_by(sure), epochs[0].start.site, remedy)


def _by_content(epochs: list[Epoch]) -> Outcome:
    streams, start = [identity.columns_of(epoch.fetches) for epoch in epochs], epochs[0].start
    sure = identity.surest(streams, identity.is_random(epochs))
    names = [sure] if sure else [WHOLE] * all(WHOLE in each for each in streams) + identity.fields(streams)
    overlaps = [identity.overlap(name, streams) for name in names]
    ids = [each for each in overlaps if each.column.startswith(identity.NUMBER) and not each.within]
    if any(not each.across for each in ids):
        return CODE
    for found in overlaps:
        is_varied = len(set(found.streams[0])) >= max(FEWEST, len(found.streams[0]) / (2 * max(start.workers, 1)))
        is_certain = found.is_beyond_chance and (found.is_total or found.column == identity.FILE)
        if (found.twins and is_varied) or is_certain:
            remedy = "give each rank its own part, by `torch.distributed.get_rank()` and `get_world_size()`"
            return _fault(epochs, found, identity.known_by(found.column), order_line(start), remedy)
    if not sure:
        return Unchecked(CODE, "the samples have no index, file or id to be known by, and may be changed at random")
    if overlaps[0].is_beyond_chance:
        return Unchecked(CODE, f"{overlaps[0].across:,} samples came to two ranks, but the data may have them twice")
    is_shuffled_apart = identity.is_random(epochs) and not all(epoch.is_whole for epoch in epochs)
    return Unchecked(CODE, "too little of the epoch was seen for repeats to show") if is_shuffled_apart else CODE


def _fault(epochs: list[Epoch], found: Overlap, known_by: str, place: str, remedy: str) -> Fault:
    if twins := found.twins:
        one, other = (epochs[each].start.rank for each in twins)
        count = min(len(found.streams[each]) for each in twins)
        evidence = f"Ranks {one} and {other} got the same {count:,} samples in the same order"
    else:
        evidence = f"{found.across:,} of {found.seen:,} samples also went to another rank in that epoch"
    return fault(CODE, f"{evidence}, going by {known_by}", place, remedy)


def evenness(loader: Loader) -> Outcome:
    code = Code.UNEVEN_RANKS
    if loader.settings.world == 1:
        return None
    if len(loader.ranks) == 1:
        return Unchecked(code, ONE_RANK)
    if loader.settings.is_joined:
        return Unchecked(code, "the script uses `join`, which lets ranks be uneven")
    is_shown = False
    for number, epochs in enumerate(zip(*loader.ranks.values(), strict=False), 1):
        exact = {epoch.start.rank: count for epoch in epochs if (count := _batches(epoch))}
        at_least = {epoch.start.rank: len(epoch.batches) for epoch in epochs} | exact
        fewest, most = min(exact, key=exact.__getitem__, default=None), max(at_least, key=at_least.__getitem__)
        if fewest is not None and at_least[most] > exact[fewest]:
            evidence = f"In epoch {number}, rank {fewest} has {exact[fewest]:,} batches and rank {most} has "
            evidence += (
                f"{'' if most in exact else 'at least '}{at_least[most]:,}, so one waits for a step that never comes"
            )
            remedy = "give every rank the same number of batches, by padding or dropping the rest"
            return fault(code, evidence, order_line(loader.settings), remedy)
        is_shown |= len(exact) == len(epochs)
    return code if is_shown else Unchecked(code, "no epoch came to its end, and the loader has no length")


def _batches(epoch: Epoch) -> int | None:
    """That the script takes, or will. A stream's length is only what it claims."""
    return len(epoch.batches) if epoch.end or epoch.is_left else None if epoch.start.iterable else epoch.length
