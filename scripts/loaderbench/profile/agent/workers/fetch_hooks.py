"""Hooks on the workers' side. They give each fetcher a `FetchWatcher`, and tell it when a batch begins and ends.

A *fetcher* is torch's object that makes the batches of one worker in one epoch.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
import threading
from time import monotonic
from typing import Any

import torch

from .. import event_log
from ..delivery import random_generators
from ..event_log import never_raises
from ..events.loader_events import Fetch
from ..protocol import CLOSE_WATCH
from ..script import user_code
from ..timing import stage_timing
from ..timing.sample_timing import TimedIndices, reads_samples_one_by_one
from ..timing.stack_sampler import SampledBatch
from ..timing.stage_clock import clock
from . import transfer_timing
from .fetch_watcher import FetchWatcher, ProcessState

ATTRIBUTE = "_loaderbench"  # holds a fetcher's FetchWatcher

overhead = transfer_timing.TimeTotal()  # what the agent has added to the making of batches
_current = threading.local()  # its `watcher` is set while this thread makes a batch
_watches_closely = False
_process = ProcessState()


def is_fetching() -> bool:
    """Returns whether the caller runs within the making of a batch, or anywhere in a worker."""
    return bool(getattr(_current, "watcher", None) or _worker_info())


def _worker_info() -> Any:
    return None if _process.has_thread_workers else torch.utils.data._utils.worker._worker_info


def prepare_epoch(watch_closely: bool, has_thread_workers: bool) -> None:
    """Runs before an epoch starts its workers. Spawned and persistent ones learn from a file how closely to watch."""
    global _watches_closely
    _process.has_thread_workers |= has_thread_workers
    if watch_closely != _watches_closely:
        name = f"{os.getpid()}{CLOSE_WATCH}"
        if watch_closely:
            event_log.touch(name)
        else:
            os.unlink(event_log.path(name))
        _watches_closely = watch_closely
    stage_timing.find_functions()


def install() -> None:
    """Wraps torch's fetchers and `get_worker_info`."""
    data = torch.utils.data
    module = data._utils.fetch
    original_init = module._BaseDatasetFetcher.__init__
    get_worker_info = data.get_worker_info

    @functools.wraps(original_init)
    def watched_init(fetcher: Any, *arguments: Any, **options: Any) -> None:
        original_init(fetcher, *arguments, **options)
        if not getattr(_current, "watcher", None) and not _is_a_thread_worker():
            attach_watcher(fetcher)

    @functools.wraps(get_worker_info)
    def watched_get_worker_info() -> Any:
        if user_code.is_in_loaderkits_loader(sys._getframe(1)):  # which says nothing of the Dataset
            return get_worker_info()
        watcher = getattr(_current, "watcher", None)
        if not watcher:
            _process.asks_worker = True
        elif not watcher.is_collating:  # torch's own collating asks too
            watcher.asks_worker = True
        return get_worker_info()

    module._BaseDatasetFetcher.__init__ = watched_init
    for owner in (data, data.dataloader, data._utils.worker):
        owner.get_worker_info = watched_get_worker_info
    for fetcher_class in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        fetcher_class.fetch = wrap_fetch(_timing_samples(fetcher_class.fetch))
    os.register_at_fork(after_in_child=_reset_after_fork)


def _is_a_thread_worker() -> bool:
    return _process.has_thread_workers and hasattr(threading.current_thread(), "pid")  # it stands in for a process


def _reset_after_fork() -> None:
    global _process, _watches_closely
    _process = ProcessState()
    _watches_closely = False
    transfer_timing.sent.take()


@never_raises
def attach_watcher(fetcher: Any) -> None:
    watcher = FetchWatcher(
        collate_fn=fetcher.collate_fn,
        is_batched=fetcher.auto_collation,
        worker=_worker_info(),
        process=_process,
        watches_closely=_is_closely_watched(),
    )
    vars(fetcher)[ATTRIBUTE] = watcher
    fetcher.collate_fn = watcher.collate
    watcher.can_time_samples = fetcher.auto_collation and reads_samples_one_by_one(fetcher.dataset)
    if watcher.watches_closely and isinstance(fetcher.dataset, torch.utils.data.IterableDataset):
        watcher.generators = random_generators.find({"dataset": fetcher.dataset}) or []


def _is_closely_watched() -> bool:
    if not _worker_info():
        return _watches_closely
    parent: Any = multiprocessing.parent_process()
    return os.path.exists(event_log.path(f"{parent.pid}{CLOSE_WATCH}"))


def _timing_samples(fetch: Any) -> Any:
    """Wraps torch's own `fetch`, so that it gets indices that time the samples."""

    @functools.wraps(fetch)
    def fetch_timed_samples(fetcher: Any, index: Any) -> Any:
        watcher = fetcher.__dict__.get(ATTRIBUTE)
        if watcher and watcher.times_samples and type(index) is list:
            index = TimedIndices(index)
            watcher.sample_times = index.times
        return fetch(fetcher, index)

    return fetch_timed_samples


def wrap_fetch(fetch: Any) -> Any:
    """Wraps a fetcher's `fetch`. Where loaderkit's fetcher calls torch's, only the outer call is recorded."""

    @functools.wraps(fetch)
    def watched_fetch(fetcher: Any, index: Any) -> Any:
        watcher = fetcher.__dict__.get(ATTRIBUTE)
        if not watcher or watcher is getattr(_current, "watcher", None):
            return fetch(fetcher, index)
        entered = monotonic()
        began = entered
        watcher.batches += 1
        watcher.samples = 0
        if watcher.batches >= watcher.next_timed_batch and not clock.thread:
            watcher.start_timing(fetcher)
            began = monotonic()
        _current.watcher = watcher
        sampled = SampledBatch(watcher.line_ends)
        try:
            batch = fetch(fetcher, index)
        except BaseException as error:
            sampled.finish()
            _current.watcher = None
            watcher.stop_timing()
            if isinstance(error, StopIteration):
                event_log.write(Fetch(watcher.number, began, seconds=0.0, samples=0))
            raise
        sampled.finish()
        _current.watcher = None
        script_s = watcher.end_batch(began, monotonic() - began, index, batch, sampled)
        if script_s:
            overhead.seconds += monotonic() - entered - script_s
        return batch

    return watched_fetch
