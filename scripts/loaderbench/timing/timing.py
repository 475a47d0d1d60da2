"""The timed loop."""

import copy
import gc
import time
from collections.abc import Callable
from typing import Any

from loaderbench.runner.heartbeat import beat
from loaderbench.runner.processes import tree_memory_mb
from loaderbench.runner.ranks import Ranks
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.records import RunResult, TimedWindow, Timeline
from loaderbench.timing import seat
from loaderbench.timing.device_clock import DeviceClock
from loaderbench.timing.draining import DrainedWindow
from loaderbench.timing.gpu import watch_gpu
from loaderbench.timing.meter import Meter
from loaderbench.timing.window import Mark, Window
from loaderbench.toolkit.api import Batch, Feed, Request

LONG_EPOCH_S = 20

Step = Callable[[Batch], Any]
BetweenEpochs = Callable[[], bool]  # untimed work; true ends the run
Stamps = tuple[float, float, int, float]  # a step's arrival, end and samples, and its wait for the other ranks


def time_run(
    read: Callable[[Request], Feed],
    request: Request,
    step: Step,
    ranks: Ranks,
    job: MeasureJob,
    epoch_units: int,
    between_epochs: BetweenEpochs | None,
) -> tuple[RunResult | None, Batch]:
    """Build the loader and feed the consumer until the bound. Returns rank 0's timings and the first batch.

    The window counts what a batch does, such as tokens, which are whole numbers. The record has samples of mean length.
    """
    meter, per_sample, uneven = Meter(ranks), request.dataset.units_per_sample, bool(request.dataset.units)

    def as_samples(units: int) -> float:
        return units / per_sample if uneven else units

    events = DeviceClock(meter.now) if job.consumer.real and ranks.device.type == "cuda" else None
    with watch_gpu(ranks.gpu_uuid, meter.now) as gpu_readings:
        ranks.add_up(0)
        seat.wait_for_start()
        ranks.add_up(0)  # start together
        start = Mark(*meter.read(True), steps=0, samples=0)
        feed = request.feed_from(read)
        started, built = start.time, meter.now()
        read_ahead = feed.read_ahead * ranks.count
        window = _window_for(job, epoch_units, round(read_ahead * per_sample), start, meter, uneven)
        outcome = _feed_consumer(feed, step, meter, window, between_epochs, job, events)
        steps, skipped, epoch_ends, first_batch, last_memory = outcome
        notes = feed.notes
        del feed  # stops the workers, which is the run's wrap-up
        ended, usage = meter.read(False)
    gc.collect()
    meter.add_other_nodes()

    arrived, consumed, samples, held = zip(*steps, strict=True)
    if events:
        arrived, consumed = tuple((times := events.times())[::2]), tuple(times[1::2])
    timeline = Timeline(
        arrived_s=[round(stamp - started, 6) for stamp in arrived],
        consumed_s=[round(stamp - started, 6) for stamp in consumed],
        samples=list(map(as_samples, samples)),
        gpu=[(stamp - started, busy, megabytes, joules) for stamp, busy, megabytes, joules in gpu_readings],
        skipped=skipped,
        held_s=[round(seconds, 6) for seconds in held if ranks.count > 1],
    )
    timelines = ranks.gather(timeline)
    if ranks.rank:
        return None, first_batch
    opened, closed, steady = window.ends()
    timed = TimedWindow(
        start_s=opened.time - started,
        seconds=closed.time - opened.time,
        first_step=opened.steps,
        steps=closed.steps - opened.steps,
        samples=as_samples(closed.samples - opened.samples),
        steady=steady,
        whole_epochs=window.whole_epochs,
        may_be_queued=window.may_be_queued(),
        **{name: closed.usage[name] - opened.usage[name] for name in usage},
    )
    result = RunResult(
        clock_start=started,
        init_s=built - started,
        total_s=ended - started,
        epoch_ends_s=[stamp - started for stamp in epoch_ends],
        window=timed,
        disk_bytes=usage["disk_bytes"] - start.usage["disk_bytes"],
        last_memory_mb=last_memory,
        filter_method=request.filter_method,
        filter_setup_s=request.filter_setup_s,
        notes=notes,
        read_ahead=read_ahead,
        epoch_samples=round(as_samples(epoch_units)),
        uneven=uneven or None,
        on_device_clock=bool(events) or None,
        ranks=timelines,
    )
    return result, first_batch


def _window_for(
    job: MeasureJob, epoch_samples: int, read_ahead: int, start: Mark, meter: Meter, uneven: bool
) -> Window:
    settings = (job.bound, job.warm_up_s, epoch_samples, read_ahead, start, meter.read)
    # No queue builds up before a consumer that drops its batches. Any other bound than seconds promises every step.
    if job.bound.seconds and read_ahead and job.consumer.module != "none" and not job.target_accuracy:
        return DrainedWindow(*settings, job.cell.workers, uneven)
    return Window(*settings)


def _feed_consumer(
    feed: Feed,
    step: Step,
    meter: Meter,
    window: Window,
    between_epochs: BetweenEpochs | None,
    job: MeasureJob,
    events: DeviceClock | None,
) -> tuple[list[Stamps], list[int], list[float], Batch, tuple[float, float]]:
    steps: list[Stamps] = []
    skipped: list[int] = []
    epoch_ends: list[float] = []
    ranks, clock = meter.ranks, meter.now
    leader, consumed, over = ranks.rank == 0, clock(), False
    mark, settle = (events.mark, events.settle) if events else (lambda: None, ranks.synchronise_device)

    def meet(samples: int, active: int) -> list[int]:
        """The other ranks, as a gradient exchange would. Rank 0 says when to stop, to drain and to read the meter."""
        *totals, readings = ranks.add_up(samples, active, over, window.draining, leader * len(meter.readings))
        meter.catch_up(readings)
        return totals

    def outcome() -> Any:
        settle()
        with meter.paused():  # the workers are still there, and nothing is left to disturb
            own = 0 if ranks.local_rank else round(tree_memory_mb(meter.root_pid))
            memory = (seat.now(), ranks.add_up(own)[0])
        return steps, skipped, epoch_ends, first_batch, memory

    while True:
        steps_before = len(steps)
        for batch in feed.epoch(len(epoch_ends)):
            batch = batch.to(ranks.device)
            samples = batch.units
            if not steps:  # copied, as some loaders reuse their buffers
                first_batch = copy.deepcopy(batch)
            ready = clock()
            total, active, stop, draining = meet(samples, 1)
            if stop:
                return outcome()
            if active < ranks.count:
                raise RuntimeError("the ranks' epochs have unequal numbers of steps")
            arrived = clock()  # on every rank, so that waiting for another's loader counts as waiting
            waited = arrived - consumed
            skip = draining and ranks.add_up(leader and window.skips(arrived, total, waited))[0]
            mark()
            if skip:
                skipped.append(len(steps))
                consumed = arrived
            else:
                step(batch)
                consumed = clock()
            mark()
            steps.append((arrived, consumed, samples, arrived - ready))
            beat()
            if leader:
                if not (skip or window.finished):
                    window.step(consumed, total, waited)
                enough = window.finished and not _awaits_epoch(window, job, epoch_ends, len(steps) - steps_before)
                over = seat.may_stop(window.opened is not None, enough)
                if over and ranks.count == 1:
                    return outcome()
        if len(steps) == steps_before:
            raise RuntimeError(f"epoch {len(epoch_ends) + 1} delivered no batch")
        settle()
        epoch_ends.append(clock())
        enough = False
        if between_epochs:
            with meter.paused():
                enough = between_epochs()
        if leader and not window.finished:
            window.end_epoch(last=enough)
            over = seat.may_stop(window.opened is not None, window.finished)
        if meet(0, 0)[2]:
            return outcome()


def _awaits_epoch(window: Window, job: MeasureJob, epoch_ends: list[float], steps_in_epoch: int) -> bool:
    """A run that predicts a longer epoch goes on until it has seen one start, unless that is too far off to matter."""
    if not (job.whole_samples and job.bound.seconds) or window.whole_epochs:
        return False
    opened, closed, _ = window.ends()
    if epoch_ends:
        return len(epoch_ends) == 1 and steps_in_epoch <= 2 * job.cell.workers + 2
    epoch_s = window.epoch_samples * (closed.time - opened.time) / (closed.samples - opened.samples)
    return epoch_s < LONG_EPOCH_S


def time_cached_step(step: Step, batch: Batch, ranks: Ranks) -> float:
    """Seconds per step when no loader is running: what the consumer would do if it never waited."""
    step(batch)
    ranks.synchronise_device()
    started, count = time.perf_counter(), 0
    while ranks.add_up(count < 2 or time.perf_counter() - started < 1)[0]:
        step(batch)
        beat()
        count += 1
    ranks.synchronise_device()
    return (time.perf_counter() - started) / count
