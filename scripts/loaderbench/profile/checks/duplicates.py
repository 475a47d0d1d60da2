"""No two workers deliver the same sample."""

from collections import Counter
from itertools import chain

from loaderbench.profile.agent.events import WHOLE
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.base import Outcome, dataset_line, fault
from loaderbench.profile.checks.identity import FEWEST_SHARED, NEARLY_ALL, Columns, Overlap
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.DUPLICATES_ACROSS_WORKERS
SPLIT = "give each worker its own part, by the `id` and `num_workers` of `torch.utils.data.get_worker_info()`"
RESPLIT = "make the workers' parts disjoint; a shuffle before the split needs the same seed in all of them"


def across_workers(loader: Loader, alone: Epoch | None = None) -> Outcome:
    return of_epoch(fullest(loader), alone) if loader.settings.workers > 1 else None


def fullest(loader: Loader) -> Epoch:
    return max(loader.epochs, key=lambda epoch: sum(fetch.samples for fetch in epoch.fetches if fetch.marks))


def wants_one_worker(loader: Loader) -> bool:
    """Whether an epoch with one worker would tell the data's own duplicates from the loader's."""
    epoch = fullest(loader)
    is_split = loader.settings.iterable and loader.settings.workers > 1 and identity.asks_worker(epoch)
    return is_split and identity.is_all_marked(epoch) and of_epoch(epoch) != CODE


def of_epoch(epoch: Epoch, alone: Epoch | None = None) -> Outcome:
    streams = [columns for share in epoch.shares if (columns := identity.columns_of(share.fetches))]
    if not epoch.start.iterable:
        return _of_indexed(epoch, streams)
    if len(streams) == 1 and epoch.is_whole and sum(bool(share.fetches) for share in epoch.shares) == 1:
        return CODE
    if len(streams) < 2 or all(len(marks) < FEWEST_SHARED for stream in streams for marks in stream.values()):
        return Unchecked(CODE, "too few samples were seen, or they are of a kind that can't be compared")
    return _of_split(epoch, streams, alone) if identity.asks_worker(epoch) else _of_unsplit(epoch, streams)


def _of_indexed(epoch: Epoch, streams: list[Columns]) -> Outcome:
    """The sampler deals out the indices, so only a Dataset that ignores them can fail."""
    indices = [[index for fetch in share.fetches for index in fetch.indices or ()] for share in epoch.shares]
    if len(streams) > 1 and (column := identity.surest(streams, is_augmented=False)):
        found = identity.overlap(column, streams)
        if found.twins and identity.tells_apart(found.streams[0]) and not Overlap("", indices).twins:
            remedy = "make the sample depend on its index, not on a position or a generator that each worker copies"
            return _fault(epoch, found, remedy)
    return CODE


def _of_unsplit(epoch: Epoch, streams: list[Columns]) -> Outcome:
    """Nothing tells its workers apart, so all that can save it is that it draws its samples at random."""
    sure = identity.surest(streams, identity.is_random([epoch]))
    columns = [sure] if sure in identity.ORIGINS else [WHOLE] * all(WHOLE in each for each in streams)
    for column in filter(None, columns + identity.fields(streams) * (sure not in identity.ORIGINS)):
        found = identity.overlap(column, streams)
        if found.twins or found.is_beyond_chance or _are_permutations(epoch, found):
            return _fault(epoch, found, SPLIT)
    if sure and identity.overlap(sure, streams).within >= FEWEST_SHARED:  # it does: a worker repeats itself too
        return CODE
    why = "the Dataset never asks which worker it is in, which is right only if it draws its samples at random"
    return Unchecked(CODE, why)


def _are_permutations(epoch: Epoch, found: Overlap) -> bool:
    counts = [Counter(stream) for stream in found.streams]
    return (
        identity.is_all_marked(epoch) and len(counts[0]) >= FEWEST_SHARED and all(each == counts[0] for each in counts)
    )


def _of_split(epoch: Epoch, streams: list[Columns], alone: Epoch | None) -> Outcome:
    column = identity.surest(streams, identity.is_random([epoch]))
    if not column:  # a field that no two workers share shows that they share no sample
        names = [WHOLE] * all(WHOLE in each for each in streams) + identity.fields(streams)
        overlaps = [identity.overlap(name, streams) for name in names]
        ids = [each for each in overlaps if all(map(identity.tells_apart, each.streams))]
        if any(each.column.startswith(identity.NUMBER) and not each.across for each in ids):
            return CODE
        if not (column := next((each.column for each in ids if each.across), None)):
            return Unchecked(CODE, "the samples are changed at random, and have no file or id to be known by")
    found = identity.overlap(column, streams)
    if not found.across:
        return CODE
    if (
        alone
        and identity.is_all_marked(alone)
        and (single := Counter(identity.columns_of(alone.fetches).get(column, ())))
    ):
        together = Counter(chain(*found.streams))
        if len(together.keys() & single.keys()) >= NEARLY_ALL * len(together):
            surplus = (together - single).total()
            is_faulty = surplus >= FEWEST_SHARED and (found.twins or found.is_beyond_chance)
            return _fault(epoch, found, SPLIT if found.is_total else RESPLIT) if is_faulty else CODE
    if (found.twins and identity.tells_apart(found.streams[0])) or (found.is_total and found.is_beyond_chance):
        return _fault(epoch, found, SPLIT)
    if found.is_beyond_chance:
        doubt = "that is a fault unless the data has them twice, which a whole epoch without --watch-only can tell"
        return Unchecked(CODE, f"{found.across:,} samples came from two workers; {doubt}")
    return CODE


def _fault(epoch: Epoch, found: Overlap, remedy: str) -> Fault:
    if twins := found.twins:
        count = min(len(found.streams[worker]) for worker in twins)
        evidence = f"Workers {twins[0]} and {twins[1]} gave the same {count:,} samples in the same order"
    else:
        evidence = f"{found.across:,} of {found.seen:,} samples had already come from another worker in that epoch"
    place = dataset_line(epoch.start)
    if epoch.start.dataset in ("WebDataset", "DataPipeline"):
        remedy = "split the shards among the workers, with `split_by_worker`"
    return fault(CODE, f"{evidence}, going by {identity.known_by(found.column)}", place, remedy)
