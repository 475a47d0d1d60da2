"""The check that each epoch has a new order."""

from itertools import pairwise

from loaderbench.audits.order import repeats_order
from loaderbench.profile.agent.events.loader_events import NUMBER, WHOLE, NextEpochPlan
from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.identity import NEARLY_ALL, Columns
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, fault, order_line
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SAME_ORDER_EVERY_EPOCH
PASSED = CODE
NO_IDENTITY = "the samples have no index, file or id to be known by"


def check(loader: Loader) -> Outcome:
    pairs = pairs_of_epochs(loader)
    if not pairs:
        return _check_single_epoch(loader)
    first, second = pairs[-1]  # the last pair decides, as a script may set the epoch only after the first
    is_repeated = have_same_order(first, second)
    if is_repeated is None:
        return Unchecked(CODE, NO_IDENTITY)
    # An endless loader's workers begin an epoch before the loop has set it, so its second may repeat its first.
    if is_repeated and second is loader.epochs[1] and second.is_endless and loader.settings.workers:
        return Unchecked(CODE, "the second epoch began like the first, and it takes a third to tell")
    if not is_repeated:
        return PASSED
    count = min(first.samples, second.samples)
    return _fault(loader, first, f"Two epochs in a row began with the same {count:,} samples in the same order")


def pairs_of_epochs(loader: Loader) -> list[tuple[Epoch, Epoch]]:
    """Returns the pairs of consecutive epochs that show enough of their order."""
    pairs = pairwise(identity.closely_watched(loader))
    return [(first, second) for first, second in pairs if min(first.samples, second.samples) >= FEWEST_SAMPLES]


def shuffle_remedy(loader: Loader) -> str:
    if "Distributed" in loader.settings.sampler:
        return "pass `shuffle=True` to the sampler"
    return "pass `shuffle=True`"


def _fault(loader: Loader, first: Epoch, evidence: str) -> Fault:
    settings = loader.settings
    place = order_line(settings)
    if settings.iterable:
        remedy = "shuffle with a seed that changes with the epoch"
        if settings.dataset == "IterableDataset":  # Hugging Face's class
            remedy += ", by calling `dataset.set_epoch(epoch)`"
        if settings.persistent:
            remedy += "; persistent workers don't see what the loop sets on the Dataset"
    elif identity.is_ascending(identity.indices_of(first)):
        remedy = shuffle_remedy(loader)
    elif "Distributed" in settings.sampler or (loader.next_epoch_plan and loader.next_epoch_plan.lacks_set_epoch):
        place = settings.loop
        remedy = "call `sampler.set_epoch(epoch)` before the loop over the loader"
    else:
        remedy = "give the sampler a new order in each epoch: no fixed list, and no seed set again"
    return fault(CODE, evidence, place, remedy)


def _check_single_epoch(loader: Loader) -> Outcome:
    """Checks a loader that gave no two epochs to compare. An endless one may repeat itself within its only epoch."""
    cycle = _cycle_length(loader.epochs[0])
    if cycle:
        evidence = f"After {cycle:,} samples it starts over, in the same order"
        return fault(CODE, evidence, order_line(loader.settings), "shuffle anew each time round")
    if loader.next_epoch and loader.next_epoch_plan:
        return _check_rehearsed_epoch(loader, loader.next_epoch, loader.next_epoch_plan)
    return Unchecked(CODE, "it takes two epochs" if len(loader.epochs) < 2 else TOO_FEW_SAMPLES)


def _check_rehearsed_epoch(loader: Loader, rehearsed: Epoch, plan: NextEpochPlan) -> Outcome:
    """Checks the next epoch as `profile` started it. The script's own may differ, so only a sure case is a fault."""
    watched = max(identity.closely_watched(loader) or loader.epochs, key=lambda epoch: epoch.samples)
    if min(watched.samples, rehearsed.samples) < FEWEST_SAMPLES:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    if plan.doubt:
        return Unchecked(CODE, f"it takes two real epochs, as {plan.doubt}")
    is_repeated = have_same_order(watched, rehearsed)
    if is_repeated is None:
        return Unchecked(CODE, NO_IDENTITY)
    if not is_repeated:
        return PASSED
    if not plan.lacks_set_epoch:
        return Unchecked(CODE, "started again, the loader gave the same order; the script may change it between epochs")
    count = min(watched.samples, rehearsed.samples)
    evidence = f"Started again, the loader gave {count:,} samples in the same order, and nothing sets its epoch"
    return _fault(loader, watched, evidence)


def _cycle_length(epoch: Epoch) -> int | None:
    """Returns after how many samples an unfinished epoch repeats itself, if it is seen to."""
    if epoch.is_whole or not epoch.workers:
        return None
    samples = identity.indices_of(epoch)
    if not samples:
        columns = identity.columns_of(epoch.workers[0].fetches)
        reliable = identity.reliable_column([columns], is_augmented=False)
        samples = columns[reliable] if reliable else []
    if not samples or samples[0] not in samples[1:]:
        return None
    cycle = samples.index(samples[0], 1)
    is_long_enough = FEWEST_SAMPLES <= cycle <= len(samples) - FEWEST_SAMPLES
    if is_long_enough and identity.agreement(samples, samples[cycle:]) == 1:
        return cycle
    return None


def have_same_order(first: Epoch, second: Epoch) -> bool | None:
    """Returns whether two epochs gave the same samples in the same order, or None if that can't be told."""
    count = min(first.samples, second.samples)
    first_indices = identity.indices_of(first)[:count]
    second_indices = identity.indices_of(second)[:count]
    has_indices = bool(first_indices and second_indices)
    if has_indices and not repeats_order(first_indices, second_indices):
        return False

    # The same indices may be other samples: the Dataset may shuffle itself, or be another part of the data.
    streams = [identity.columns_of(first.fetches), identity.columns_of(second.fetches)]
    columns = streams[0]
    fields = identity.field_columns(streams)
    reliable = identity.reliable_column(streams, identity.is_random([first, second]))
    if reliable and _is_repeated(reliable, streams):
        return has_indices or len(set(columns[reliable])) > 1
    if reliable == WHOLE:  # the content may be random in a way that wasn't seen, but an id would still repeat
        return any(_is_repeated(name, streams) and identity.is_nearly_unique(columns[name]) for name in fields)
    if reliable:
        return False

    varying = [name for name in fields if not _is_constant_or_alternates(columns[name])]
    numbers_repeat = [_is_repeated(name, streams) for name in varying if name.startswith(NUMBER)]
    if not all(numbers_repeat):
        return None if any(numbers_repeat) else False
    if any(_is_repeated(name, streams) for name in varying):
        return True
    if has_indices and not identity.is_ascending(first_indices):  # the sampler repeats a shuffled order
        return True
    return None


def _is_constant_or_alternates(column: list[int]) -> bool:
    """Returns whether a field can't tell samples apart. Pairs that are drawn at random often have `index % 2`."""
    return column[2:] == column[:-2]


def _is_repeated(column: str, streams: list[Columns]) -> bool:
    """Returns whether a column is nearly the same in the two epochs."""
    count = min(len(stream[column]) for stream in streams)
    first, second = (stream[column][:count] for stream in streams)
    if identity.is_nearly_unique(first) and repeats_order(first, second):
        return True
    return identity.agreement(first, second) >= NEARLY_ALL
