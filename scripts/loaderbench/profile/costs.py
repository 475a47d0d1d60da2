"""What making a batch costs: by stage, and by what the worker was waiting for."""

import math
from collections import defaultdict
from statistics import fmean

from loaderbench.profile.agent.events import COLLATING, DECODING, HANDING_OVER, READING, REST, Fetch
from loaderbench.profile.pace import Pace
from loaderbench.profile.recording import Loader
from loaderbench.profile.types import Limit, Stage, Workers

MOSTLY_BLOCKED, OFTEN_QUEUEING, NEAR_THE_QUOTA = 0.5, 0.2, 0.85
BUSY_THREADS = 0.1  # of the time that batches take
ORDER = {READING: 0, DECODING: 1, REST: 3, COLLATING: 4, HANDING_OVER: 5}  # any other is a step, in between


def usual_fetches(loader: Loader) -> list[Fetch]:
    """A worker's first batch is part of the epoch's start. In a whole stream it counts, as it may fill a buffer."""
    later = [epoch for epochs in loader.ranks.values() for epoch in (epochs[1:] if len(epochs) > 2 else epochs)]
    shares = [share for epoch in later for share in epoch.shares]
    usual = [fetch for share in shares for fetch in share.fetches[0 if share.is_exhausted else 1 :]]
    return usual if any(fetch.stages for fetch in usual) else [fetch for share in shares for fetch in share.fetches]


def stages_of(loader: Loader) -> list[Stage]:
    fetches = usual_fetches(loader)
    if not (timed := [fetch for fetch in fetches if fetch.stages]):
        return []
    seconds, samples = defaultdict[str, float](float), sum(fetch.weight * fetch.samples for fetch in timed)
    for fetch in timed:
        for name, spent in (fetch.stages or {}).items():
            seconds[name] += fetch.weight * spent / samples
    if loader.settings.workers:
        received = fmean(batch.received_s for epoch in loader.everywhere() for batch in epoch.batches)
        sent = fmean(fetch.sent_s for fetch in fetches)
        seconds[HANDING_OVER] = (received + sent) / fmean(fetch.samples for fetch in fetches)
    rest = f"rest of {loader.settings.dataset}.{'__iter__' if loader.settings.iterable else '__getitem__'}"
    names = sorted(seconds, key=lambda name: ORDER.get(name, 2))
    return [Stage(rest if name == REST else name, 1000 * seconds[name]) for name in names]


def workers_of(loader: Loader, pace: Pace | None, quota: float | None) -> Workers | None:
    """`quota` is a container's, in cores. Linux holds a process back at it without counting that as queueing."""
    fetches, count = usual_fetches(loader), loader.settings.workers
    if not (seconds := sum(fetch.weight * fetch.seconds for fetch in fetches)):
        return None
    # A worker may wait for threads of its own. With no workers, other threads are the model's.
    cpu = sum(fetch.weight * min(fetch.process_cpu_s if count else fetch.cpu_s, fetch.seconds) for fetch in fetches)
    queued = sum(fetch.weight * fetch.queued_s for fetch in fetches)
    computing = max(cpu / seconds, 0.0)
    queueing = None if math.isnan(queued) else min(queued / seconds, 1 - computing)
    blocked = 1 - computing - (queueing or 0)
    busy = (
        min(fmean(fetch.seconds for fetch in fetches) * pace.batches / pace.epoch_s / max(count, 1), 1.0)
        if pace
        else 0.0
    )
    cores_used = computing * busy * max(count, 1) * len(loader.ranks)
    is_held_back = cores_used > NEAR_THE_QUOTA * (quota or (loader.settings.cores if queueing is None else math.inf))
    if (queueing or 0) > max(OFTEN_QUEUEING, blocked) or is_held_back:
        limit = Limit.CORES
    else:
        limit = Limit.STORAGE if blocked > MOSTLY_BLOCKED else Limit.COMPUTING
    return Workers(computing, queueing, blocked, limit, busy)


def has_busy_threads(loader: Loader) -> bool:
    """Whether a worker's other threads, but for the one that hands over, take much of the CPU."""
    fetches = [fetch for fetch in usual_fetches(loader) if fetch.stages]
    others = sum(fetch.process_cpu_s - fetch.cpu_s - 2 * fetch.sent_s for fetch in fetches)
    return others > BUSY_THREADS * sum(fetch.seconds for fetch in fetches)
