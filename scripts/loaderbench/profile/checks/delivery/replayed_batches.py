"""The check that the script doesn't train again and again on batches that it has kept."""

import linecache
import math
import re

from loaderbench.profile.agent.events.delivery_events import BatchesKept, Cycled
from loaderbench.profile.agent.events.loader_events import Learned
from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader
from loaderbench.profile.analysis.roles import MOST_BACKWARDS_PER_BATCH
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, fault, remark
from loaderbench.schema.findings import Code

CODE = Code.REPLAYED_BATCHES
PASSED = CODE
IN_PLACE_OF_CYCLE = (
    "start the loader anew each time round, as `itertools.chain.from_iterable(itertools.repeat(loader))` does"
)
IN_PLACE_OF_A_LIST = "loop over the loader itself in each epoch"
MAKES_A_LIST = re.compile(r"\b(list|tuple)\(|\[(\w+) for \2 in ")


def check(loader: Loader, context: Context) -> Outcome:
    last = loader.epochs[-1]
    indices = identity.indices_of(loader.epochs[0])
    is_shuffled = not identity.is_ascending(indices)
    is_random = any(worker.draws for worker in loader.epochs[0].workers)
    if loader.is_function:
        return None
    if not is_shuffled and not is_random:  # a new epoch would give the same batches
        return PASSED
    loss = "are never augmented or shuffled again" if is_random else "are never shuffled again"
    backwards = [event.at for event in context.recording.of_process(Learned, last.pid) if not event.is_update]
    cycled = {event.epoch for event in context.recording.of_process(Cycled, last.pid)}
    if any(epoch.start.number in cycled for epoch in loader.epochs):
        return _check_cycle(loader, cycled, backwards, loss)

    replays = _count_between(backwards, last.batches[-1].got, _next_training(last, context))
    usual = max((epoch.backwards_within + epoch.backwards_after for epoch in loader.epochs[:-1]), default=0)
    if replays <= max(MOST_BACKWARDS_PER_BATCH * len(last.batches), 2 * last.backwards_within, 2 * usual):
        return PASSED
    evidence = f"{replays:,} backward passes came after the last of its {len(last.batches):,} batches"
    kept = {event.epoch for event in context.recording.of_process(BatchesKept, last.pid)}
    if last.start.number in kept and (is_random or _makes_a_list(last.start.loop)):
        return fault(CODE, f"{evidence}, which the script keeps, so they {loss}", last.start.loop, IN_PLACE_OF_A_LIST)
    advice = f"if the script trains on kept batches, they {loss}; unless that is meant, {IN_PLACE_OF_A_LIST}"
    return remark(CODE, evidence, last.start.loop, advice)


def _check_cycle(loader: Loader, cycled: set[int], backwards: list[float], loss: str) -> Outcome:
    """Checks a loader within `itertools.cycle`, which does harm once it has gone round."""
    next_starts = [*(epoch.start.began for epoch in loader.epochs[1:]), math.inf]
    outcome: Outcome = PASSED
    for epoch, next_start in zip(loader.epochs, next_starts, strict=True):
        if epoch.start.number not in cycled:
            continue
        replays = _count_between(backwards, epoch.end.got, next_start) if epoch.end else 0
        if replays >= len(epoch.batches) or (replays and len(loader.epochs) == 1):
            evidence = (
                f"`itertools.cycle` keeps the first {len(epoch.batches):,} batches and has replayed them for "
                f"{replays:,} backward passes, so they {loss}"
            )
            return fault(CODE, evidence, epoch.start.loop, IN_PLACE_OF_CYCLE)
        if replays or len(loader.epochs) == 1:
            evidence = f"`itertools.cycle` keeps all batches in memory, and once it has gone round they {loss}"
            outcome = remark(CODE, evidence, epoch.start.loop, f"unless it never goes round, {IN_PLACE_OF_CYCLE}")
    return outcome


def _count_between(times: list[float], start: float, end: float) -> int:
    return sum(start < time < end for time in times)


def _next_training(epoch: Epoch, context: Context) -> float:
    """Returns when the process next took a batch for training from any loader, or infinity."""
    times = [math.inf]
    for loader in context.loaders:
        for other in loader.epochs_of_all_ranks():
            if other.pid == epoch.pid and other.role == TRAINING:
                times += [batch.asked for batch in other.batches if batch.asked > epoch.batches[-1].got]
    return min(times)


def _makes_a_list(place: str) -> bool:
    file, _, number = place.rpartition(":")
    return bool(MAKES_A_LIST.search(linecache.getline(file, int(number))))
