"""What making a batch costs: by stage, and by what the worker was waiting for."""

import math
from collections import defaultdict
from statistics import fmean

from loaderbench.profile.agent.events.loader_events import (
    COLLATING,
    DECODING,
    HANDING_OVER,
    ON_THREADS,
    READING,
    REST,
    Fetch,
)
from loaderbench.profile.analysis.loaders import Loader, batches_of, workers_of
from loaderbench.profile.analysis.loop_timing import LoopTiming
from loaderbench.profile.types import Limit, Stage, Workers

# Shares of the time that making batches takes.
MOSTLY_BLOCKED = 0.5
OFTEN_QUEUEING = 0.2
BUSY_THREADS = 0.1

NEAR_THE_LIMIT = 0.85  # of the cores that the workers may use
STAGE_ORDER = {ON_THREADS: 0, READING: 0, DECODING: 1, REST: 3, COLLATING: 4, HANDING_OVER: 5}
ORDER_OF_OTHER_STAGES = 2  # such as the steps of a Compose


def typical_fetches(loader: Loader) -> list[Fetch]:
    """Returns the fetches (one for each batch that was made) that show a batch's usual cost.

    It leaves out the first of three or more epochs, and each worker's first batch, which is part of the epoch's start.
    If an IterableDataset was read to its end, the first batch counts, as it may have filled a buffer for the others.
    """
    typical = []
    everything = []
    for epochs in loader.ranks.values():
        for worker in workers_of(epochs[1:] if len(epochs) > 2 else epochs):
            typical += worker.fetches if worker.is_exhausted else worker.fetches[1:]
            everything += worker.fetches
    return typical if any(fetch.stages for fetch in typical) else everything


def stage_costs(loader: Loader) -> list[Stage]:
    """Returns a sample's time in each stage, in the order in which the stages run."""
    fetches = typical_fetches(loader)
    timed = [fetch for fetch in fetches if fetch.stages]
    if not timed:
        return []
    samples = sum(fetch.weight * fetch.samples for fetch in timed)
    seconds_per_sample: dict[str, float] = defaultdict(float)
    for fetch in timed:
        for name, seconds in (fetch.stages or {}).items():
            seconds_per_sample[name] += fetch.weight * seconds / samples
    if seconds_per_sample[REST] < 0:  # by chance, the stack sampler has moved more than all of it to other stages
        total_s = sum(seconds_per_sample.values())
        scale = total_s / (total_s - seconds_per_sample[REST])
        seconds_per_sample = {name: max(scale * seconds, 0.0) for name, seconds in seconds_per_sample.items()}
    if loader.settings.workers:
        received_s = fmean(batch.received_s for batch in batches_of(loader.epochs_of_all_ranks()))
        sent_s = fmean(fetch.sent_s for fetch in fetches)
        seconds_per_sample[HANDING_OVER] = (received_s + sent_s) / fmean(fetch.samples for fetch in fetches)
    method = "__iter__" if loader.settings.iterable else "__getitem__"
    maker = loader.settings.dataset if loader.is_function else f"{loader.settings.dataset}.{method}"
    stages = []
    for name in sorted(seconds_per_sample, key=lambda name: STAGE_ORDER.get(name, ORDER_OF_OTHER_STAGES)):
        if name == COLLATING and loader.is_function:
            continue
        label = f"rest of {maker}" if name == REST else name
        stages.append(Stage(label, ms_per_sample=1000 * seconds_per_sample[name]))
    return stages


def worker_usage(loader: Loader, timing: LoopTiming | None, quota: float | None) -> Workers | None:
    """Returns what the making of batches spends its time on, or None if no batch was timed.

    `quota` is a container's limit in cores. Linux holds a process back at it without counting that as queueing.
    """
    fetches = typical_fetches(loader)
    total_s = sum(fetch.weight * fetch.seconds for fetch in fetches)
    if not total_s:
        return None
    cpu_s = 0.0
    for fetch in fetches:
        # A worker may wait for threads of its own. With no workers, the other threads are the model's.
        used_s = fetch.process_cpu_s if loader.settings.workers else fetch.cpu_s
        cpu_s += fetch.weight * min(used_s, fetch.seconds)
    queued_s = sum(fetch.weight * fetch.queued_s for fetch in fetches)
    computing = max(cpu_s / total_s, 0.0)
    queueing = None if math.isnan(queued_s) else min(queued_s / total_s, 1 - computing)
    blocked = 1 - computing - (queueing or 0)

    processes = max(loader.settings.workers, 1)
    busy = 0.0
    if timing:
        batch_s = fmean(fetch.seconds for fetch in fetches)
        busy = min(batch_s * timing.batches / timing.epoch_s / processes, 1.0)
    cores_used = computing * busy * processes * len(loader.ranks)
    if quota:
        is_at_cpu_limit = cores_used > NEAR_THE_LIMIT * quota
    else:
        is_at_cpu_limit = queueing is None and cores_used > NEAR_THE_LIMIT * loader.settings.cores

    if is_at_cpu_limit or (queueing or 0) > max(OFTEN_QUEUEING, blocked):
        limit = Limit.CORES
    elif blocked > MOSTLY_BLOCKED:
        limit = Limit.STORAGE
    else:
        limit = Limit.COMPUTING
    return Workers(computing=computing, queueing=queueing, blocked=blocked, limit=limit, busy=busy)


def has_busy_threads(loader: Loader) -> bool:
    """Returns whether a worker's other threads take much of the CPU, apart from the one that hands batches over."""
    timed = [fetch for fetch in typical_fetches(loader) if fetch.stages]
    other_threads_s = sum(fetch.process_cpu_s - fetch.cpu_s - 2 * fetch.sent_s for fetch in timed)
    return other_threads_s > BUSY_THREADS * sum(fetch.seconds for fetch in timed)
