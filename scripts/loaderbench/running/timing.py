"""The timed loop."""

import copy
import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from loaderbench.heartbeat import beat
from loaderbench.records import Json
from loaderbench.running.ranks import Ranks
from loaderbench.running.window import Mark, Window
from loaderbench.toolkit.api import Batch, Feed, Request


def time_run(
    read: Callable[[Request], Feed],
    request: Request,
    step: Callable[[Batch], Any],
    ranks: Ranks,
    job: Json,
    epoch_samples: int,
) -> tuple[Json, Batch]:
    """Build the loader and feed the consumer until the bound. Returns the timings and the first batch."""

    def read_clocks(opening: bool) -> tuple[float, float]:
        # Reading CPU time takes milliseconds, so it stays outside the window at both ends.
        cpu_s = _cpu_seconds(ranks) if opening else 0.0
        ranks.synchronise_device()
        return time.perf_counter(), cpu_s if opening else _cpu_seconds(ranks)

    ranks.add_up(0)  # start together
    start = Mark(*read_clocks(True), steps=0, samples=0)
    feed = read(request)
    started, built = start.time, time.perf_counter()
    read_ahead = feed.read_ahead * ranks.count
    window = Window(job["bound"], job["warm_up_s"], epoch_samples, read_ahead, start, read_clocks)
    steps, epoch_ends, first_batch = _feed_consumer(feed, step, ranks, window)
    notes = feed.notes
    del feed  # stops the workers, which is the run's wrap-up
    ranks.synchronise_device()
    ended = time.perf_counter()
    gc.collect()

    arrived, consumed, samples = zip(*steps, strict=True)
    timeline = {
        "arrived_s": [round(stamp - started, 6) for stamp in arrived],
        "consumed_s": [round(stamp - started, 6) for stamp in consumed],
        "samples": samples,
    }
    timelines = ranks.gather(timeline)
    if ranks.rank:
        return {}, first_batch
    opened, closed, steady = window.ends()
    timings = {
        "init_s": built - started,
        "total_s": ended - started,
        "epoch_ends_s": [stamp - started for stamp in epoch_ends],
        "window": {
            "start_s": opened.time - started,
            "seconds": closed.time - opened.time,
            "first_step": opened.steps,
            "steps": closed.steps - opened.steps,
            "samples": closed.samples - opened.samples,
            "cpu_s": closed.cpu_s - opened.cpu_s,
            "steady": steady,
            "whole_epochs": window.whole_epochs,
        },
        "filter_method": request.filter_method,
        "filter_setup_s": request.filter_setup_s,
        "notes": notes,
        "ranks": timelines,
    }
    return timings, first_batch


def _feed_consumer(
    feed: Feed, step: Callable[[Batch], Any], ranks: Ranks, window: Window
) -> tuple[list[tuple[float, float, int]], list[float], Batch]:
    steps: list[tuple[float, float, int]] = []
    epoch_ends: list[float] = []
    leader, clock = ranks.rank == 0, time.perf_counter
    while True:
        steps_before = len(steps)
        for batch in feed.epoch(len(epoch_ends)):
            batch = batch.to(ranks.device)
            samples = len(batch.images)
            if not steps:  # copied, as some loaders reuse their buffers
                first_batch = copy.deepcopy(batch)
            # Every step meets the other ranks, as a gradient exchange would. Rank 0 says when to stop.
            total, active, stop = ranks.add_up(samples, 1, leader and window.finished)
            if stop:
                return steps, epoch_ends, first_batch
            if active < ranks.count:
                raise RuntimeError("the ranks' epochs have unequal numbers of steps")
            arrived = clock()  # on every rank, so that waiting for another's loader counts as waiting
            step(batch)
            consumed = clock()
            steps.append((arrived, consumed, samples))
            beat()
            if leader:
                window.step(consumed, total)
                if window.finished and ranks.count == 1:
                    return steps, epoch_ends, first_batch
        if len(steps) == steps_before:
            raise RuntimeError(f"epoch {len(epoch_ends) + 1} delivered no batch")
        ranks.synchronise_device()
        epoch_ends.append(clock())
        if leader and not window.finished:
            window.end_epoch()
        if ranks.add_up(0, 0, leader and window.finished)[2]:
            return steps, epoch_ends, first_batch


def time_cached_step(step: Callable[[Batch], Any], batch: Batch, ranks: Ranks) -> float:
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


def _cpu_seconds(ranks: Ranks) -> float:
    """Used so far by all ranks and their workers, ended ones included."""
    if ranks.rank:
        return 0.0
    root = psutil.Process(os.getppid() if ranks.count > 1 else None)
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
