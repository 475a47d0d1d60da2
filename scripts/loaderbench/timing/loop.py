"""The timed loop: it builds a loader, feeds its batches to the consumer, and records when each arrived.

The loop and its window count a batch's *units*, such as tokens, which are whole numbers. For images a unit is a sample.
The record counts samples of mean length.
"""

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
from loaderbench.timing import run_clock
from loaderbench.timing.device_clock import DeviceClock
from loaderbench.timing.drained_window import DrainedWindow
from loaderbench.timing.gpu import Reading, watch_gpu
from loaderbench.timing.meter import Meter
from loaderbench.timing.window import Mark, Window
from loaderbench.toolkit.api import Batch, Feed, Request
from loaderkit.dataset.manifest import Dataset

LONG_EPOCH_S = 20  # in an epoch this long or longer, the cost of starting it is negligible
STAMP_DIGITS = 6  # times are recorded to the microsecond
CACHED_STEP_S = 1  # the least time for which a model is timed on a cached batch

Step = Callable[[Batch], Any]
BetweenEpochs = Callable[[], bool]  # untimed work, which returns true to end the run


def time_run(
    read: Callable[[Request], Feed],
    request: Request,
    step: Step,
    ranks: Ranks,
    job: MeasureJob,
    epoch_units: int,
    between_epochs: BetweenEpochs | None,
) -> tuple[RunResult | None, Batch]:
    """Builds the loader, and feeds the consumer until the job's bound.

    Returns the timings, which are None on all ranks but 0, and the first batch.
    """
    dataset = request.dataset
    meter = Meter(ranks)
    on_device_clock = job.consumer.real and ranks.device.type == "cuda"
    device_clock = DeviceClock(meter.now) if on_device_clock else None
    with watch_gpu(ranks.gpu_uuid, meter.now) as gpu_readings:
        ranks.wait_for_all()
        run_clock.wait_for_start()
        ranks.wait_for_all()  # so that they start together
        started, usage_at_start = meter.read(opening=True)
        feed = request.feed_from(read)
        built = meter.now()
        read_ahead = feed.read_ahead * ranks.count
        start = Mark(started, usage_at_start, steps=0, samples=0)
        window = _window_for(job, dataset, epoch_units, read_ahead, start, meter)
        loop = Loop(job, meter, window, device_clock)
        loop.run(feed, step, between_epochs)
        notes = feed.notes
        del feed  # this stops the workers, which is timed as the run's wrap-up
        ended, usage_at_end = meter.read(opening=False)
    gc.collect()
    meter.add_other_nodes()

    timelines = ranks.gather(_timeline(loop, gpu_readings, dataset, started))
    if ranks.rank != 0:
        return None, loop.first_batch
    result = RunResult(
        clock_start=started,
        init_s=built - started,
        total_s=ended - started,
        epoch_ends_s=[stamp - started for stamp in loop.epoch_ends],
        window=_timed_window(window, dataset),
        disk_bytes=usage_at_end.since(usage_at_start).disk_bytes,
        last_memory_mb=loop.last_memory,
        filter_method=request.filter_method,
        filter_setup_s=request.filter_setup_s,
        notes=notes,
        read_ahead=read_ahead,
        epoch_samples=round(_as_samples(epoch_units, dataset)),
        uneven=bool(dataset.units) or None,
        on_device_clock=on_device_clock or None,
        ranks=timelines,
    )
    return result, loop.first_batch


class Loop:
    """One rank's pass over the batches, and the times it records. Only rank 0, the *leader*, updates the window."""

    first_batch: Batch
    last_memory: tuple[float, float]  # the time at which the run ended, and the MB that all its processes then held

    def __init__(self, job: MeasureJob, meter: Meter, window: Window, device_clock: DeviceClock | None) -> None:
        self.job = job
        self.meter = meter
        self.ranks = meter.ranks
        self.window = window
        self.device_clock = device_clock
        # These four have an entry for each batch.
        self.arrived: list[float] = []
        self.consumed: list[float] = []
        self.units: list[int] = []
        self.held_s: list[float] = []  # how long this rank, once it had its batch, waited for the other ranks
        self.skipped: list[int] = []  # the batches that got no step, by their number
        self.epoch_ends: list[float] = []
        self._is_leader = self.ranks.rank == 0
        self._is_over = False  # set by the leader; the others learn of it when the ranks next meet
        self._last_consumed = 0.0

    def run(self, feed: Feed, step: Step, between_epochs: BetweenEpochs | None) -> None:
        """Feeds the consumer, epoch after epoch, until the leader says that the run is over."""
        self._last_consumed = self.meter.now()
        while True:
            batches_before = len(self.arrived)
            for batch in feed.epoch(len(self.epoch_ends)):
                batch = batch.to(self.ranks.device)
                if not self._consume(batch, step, batches_before):
                    self._finish()  # within the loop, as leaving it may stop the workers
                    return
            if len(self.arrived) == batches_before:
                raise RuntimeError(f"epoch {len(self.epoch_ends) + 1} delivered no batch")
            if not self._end_epoch(between_epochs):
                self._finish()
                return

    def _consume(self, batch: Batch, step: Step, batches_before_epoch: int) -> bool:
        """Steps on a batch, unless the window is draining the queue. Returns whether the run goes on."""
        ranks = self.ranks
        window = self.window
        clock = self.meter.now
        units = batch.units
        if not self.arrived:
            self.first_batch = copy.deepcopy(batch)  # some loaders reuse their buffers
        ready = clock()
        total_units, ranks_with_batch, stop, draining = self._meet_ranks(units, has_batch=True)
        if stop:
            return False
        if ranks_with_batch < ranks.count:
            raise RuntimeError("the ranks' epochs have unequal numbers of steps")
        arrived = clock()  # after the meeting, so that waiting for another rank's loader counts as waiting
        waited = arrived - self._last_consumed
        skip = draining and ranks.is_true_on_any(self._is_leader and window.skips(arrived, total_units, waited))

        if self.device_clock:
            self.device_clock.mark()
        if skip:
            self.skipped.append(len(self.arrived))
            consumed = arrived
        else:
            step(batch)
            consumed = clock()
        if self.device_clock:
            self.device_clock.mark()

        self._last_consumed = consumed
        self.arrived.append(arrived)
        self.consumed.append(consumed)
        self.units.append(units)
        self.held_s.append(arrived - ready)
        beat()
        if self._is_leader:
            if not (skip or window.finished):
                window.step(consumed, total_units, waited)
            enough = window.finished and not self._awaits_epoch_start(len(self.arrived) - batches_before_epoch)
            self._is_over = run_clock.may_stop(window.opened is not None, enough)
        # Several ranks stop together, when they next meet.
        return not (self._is_over and ranks.count == 1)

    def _end_epoch(self, between_epochs: BetweenEpochs | None) -> bool:
        """Does the untimed work between two epochs. Returns whether the run goes on."""
        self._wait_for_device()
        self.epoch_ends.append(self.meter.now())
        is_last = False
        if between_epochs:
            with self.meter.paused():
                is_last = between_epochs()
        window = self.window
        if self._is_leader and not window.finished:
            window.end_epoch(last=is_last)
            self._is_over = run_clock.may_stop(window.opened is not None, window.finished)
        _, _, stop, _ = self._meet_ranks(units=0, has_batch=False)
        return not stop

    def _meet_ranks(self, units: int, has_batch: bool) -> tuple[int, int, int, int]:
        """Waits for the other ranks, as a gradient exchange would, and passes on what the leader has decided.

        Returns the units of all ranks, how many ranks have a batch, whether to stop, and whether to drain.
        """
        own_readings = len(self.meter.readings) if self._is_leader else 0
        total_units, ranks_with_batch, stop, draining, leaders_readings = self.ranks.add_up(
            units, int(has_batch), self._is_over, self.window.draining, own_readings
        )
        self.meter.catch_up(leaders_readings)
        return total_units, ranks_with_batch, stop, draining

    def _awaits_epoch_start(self, steps_in_epoch: int) -> bool:
        """Returns whether the run must go on after its window has closed, to time the start of a second epoch.

        A run on a sample needs that time to predict an epoch of the whole dataset, unless its own epochs are so long
        that their start doesn't matter.
        """
        job = self.job
        if not (job.whole_samples and job.bound.seconds) or self.window.whole_epochs:
            return False
        if self.epoch_ends:  # two rounds of the workers, and two steps more, show the second epoch's start
            return len(self.epoch_ends) == 1 and steps_in_epoch <= 2 * job.cell.workers_per_rank + 2
        opened, closed, _ = self.window.ends()
        epoch_s = self.window.epoch_samples * (closed.time - opened.time) / (closed.samples - opened.samples)
        return epoch_s < LONG_EPOCH_S

    def _wait_for_device(self) -> None:
        if self.device_clock:
            self.device_clock.settle()
        else:
            self.ranks.synchronise_device()

    def _finish(self) -> None:
        """Measures the memory once more, while the workers are still there and no timing is left to disturb."""
        self._wait_for_device()
        with self.meter.paused():
            node_mb = round(tree_memory_mb(self.meter.root_pid)) if self.ranks.local_rank == 0 else 0
            measured_at = run_clock.now()
            [total_mb] = self.ranks.add_up(node_mb)
            self.last_memory = (measured_at, total_mb)


def _window_for(
    job: MeasureJob, dataset: Dataset, epoch_units: int, read_ahead: int, start: Mark, meter: Meter
) -> Window:
    """Returns a window that drains the loader's queue first, where the job allows and needs that."""
    read_ahead_units = round(read_ahead * dataset.units_per_sample)
    settings = (job.bound, job.warm_up_s, epoch_units, read_ahead_units, start, meter.read)
    # A run bound by batches, epochs or accuracy must step on every batch.
    may_skip_steps = job.bound.seconds and not job.target_accuracy
    queue_builds_up = read_ahead_units and job.consumer.module != "none"
    if may_skip_steps and queue_builds_up:
        return DrainedWindow(*settings, workers=job.cell.workers_per_rank, uneven=bool(dataset.units))
    return Window(*settings)


def _as_samples(units: int, dataset: Dataset) -> float:
    return units / dataset.units_per_sample if dataset.units else units


def _timeline(loop: Loop, gpu_readings: list[Reading], dataset: Dataset, started: float) -> Timeline:
    arrived = loop.arrived
    consumed = loop.consumed
    if loop.device_clock:  # it has two marks for each batch
        times = loop.device_clock.times()
        arrived = times[::2]
        consumed = times[1::2]
    held_s = loop.held_s if loop.ranks.count > 1 else []
    return Timeline(
        arrived_s=[round(stamp - started, STAMP_DIGITS) for stamp in arrived],
        consumed_s=[round(stamp - started, STAMP_DIGITS) for stamp in consumed],
        samples=[_as_samples(units, dataset) for units in loop.units],
        gpu=[(stamp - started, busy, memory_mb, joules) for stamp, busy, memory_mb, joules in gpu_readings],
        skipped=loop.skipped,
        held_s=[round(seconds, STAMP_DIGITS) for seconds in held_s],
    )


def _timed_window(window: Window, dataset: Dataset) -> TimedWindow:
    opened, closed, steady = window.ends()
    used = closed.usage.since(opened.usage)
    return TimedWindow(
        start_s=opened.time - window.start.time,
        seconds=closed.time - opened.time,
        first_step=opened.steps,
        steps=closed.steps - opened.steps,
        samples=_as_samples(closed.samples - opened.samples, dataset),
        steady=steady,
        whole_epochs=window.whole_epochs,
        may_be_queued=window.may_be_queued(),
        cpu_s=used.cpu_s,
        other_cpu_s=used.other_cpu_s,
        frozen_s=used.frozen_s,
        disk_bytes=used.disk_bytes,
    )


def time_cached_step(step: Step, batch: Batch, ranks: Ranks) -> float:
    """Returns the seconds per step when no loader is running, which is the consumer's pace if it never waits."""
    step(batch)
    ranks.synchronise_device()
    started = time.perf_counter()
    count = 0
    while ranks.is_true_on_any(count < 2 or time.perf_counter() - started < CACHED_STEP_S):
        step(batch)
        beat()
        count += 1
    ranks.synchronise_device()
    return (time.perf_counter() - started) / count
