"""Hooks on the training loop's side, which record where a loader is built and when each of its epochs starts.

An epoch is usually one `iter(loader)`. An *endless* loader is a subclass that keeps one iterator for ever, and whose
own `__iter__` takes an epoch's worth of batches from it. Each such *pass* is an epoch.
"""

from __future__ import annotations

import functools
import os
import threading
from collections import Counter
from time import monotonic
from types import FunctionType, GeneratorType
from typing import Any, Iterator

import torch

from .. import event_log
from ..compiling import never_compiled
from ..delivery import epoch_setting, extents, inherited_files, kept_batches, stale_workers
from ..event_log import never_raises
from ..events.loader_events import CLOSELY_WATCHED, REHEARSAL, Endless, EpochStart, LoaderBuilt
from ..script import user_code
from ..stopping import shutdown
from ..tuning import kept_loaders, trials
from ..values import snapshots
from ..workers import fetch_hooks, transfer_timing
from . import built_loaders, gpu_idle, learning_hooks, loader_settings
from .running_epoch import RunningEpoch

ATTRIBUTE = "_loaderbench"  # on an iterator, it holds its LoaderEpoch

_epochs_begun: Counter[Any] = Counter()  # by where the loader was built, and whether gradients were on
_watched_classes: set[type] = set()
_starting = threading.local()  # `is_set` is true while this thread starts an iterator; the rest is about that


class LoaderEpoch(RunningEpoch):
    def __init__(self, built: built_loaders.BuiltLoader) -> None:
        super().__init__()
        self.built = built
        self.is_endless = False
        self.free_shared_bytes: int | None = None
        self.parts: kept_loaders.LoaderParts | None = None  # held here so that they live as long as the iterator
        self.followed_batch: Any = None  # see `kept_batches`


def install() -> None:
    module = torch.utils.data.dataloader
    watch_loaders(module.DataLoader)
    _watch_next(module._BaseDataLoaderIter)


def watch_loaders(loader_class: Any) -> None:
    original_init = loader_class.__init__

    @functools.wraps(original_init)
    def watched_init(loader: Any, *arguments: Any, **options: Any) -> None:
        original_init(loader, *arguments, **options)
        _record_loader(loader)

    loader_class.__init__ = watched_init
    loader_class.__iter__ = _watched_start(loader_class.__iter__)
    loader_class._get_iterator = _watched_start(loader_class._get_iterator)
    _watched_classes.add(loader_class)


@never_raises
def _record_loader(loader: Any) -> None:
    built = built_loaders.record(loader)
    if trials.running:
        return
    event_log.write(LoaderBuilt(built.site.stack[0]))
    epoch_setting.watch(loader)
    for subclass in type(loader).__mro__:
        method = vars(subclass).get("__iter__")
        is_a_loader = issubclass(subclass, torch.utils.data.DataLoader)
        if is_a_loader and subclass not in _watched_classes and isinstance(method, FunctionType):
            _watched_classes.add(subclass)
            subclass.__iter__ = _watched_pass(method)  # type: ignore[attr-defined]


def _watched_start(start: Any) -> Any:
    """Wraps a loader's method that starts an iterator."""

    @functools.wraps(start)
    def watched_start(loader: Any) -> Any:
        # A Dataset's own loader is part of that Dataset's work.
        if getattr(_starting, "is_set", False) or fetch_hooks.is_fetching():
            return start(loader)
        _prepare_epoch(loader)
        began = monotonic()
        wait_event = gpu_idle.record_event()
        _starting.is_set = True
        try:
            iterator = start(loader)
        finally:
            _starting.is_set = False
        gpu_idle.end_wait(began, wait_event)
        _record_epoch_start(loader, iterator, began, None)
        return iterator

    return never_compiled(watched_start)


def _watched_pass(original_iter: Any) -> Any:
    """Wraps the `__iter__` of a subclass, which may be an endless loader."""

    @functools.wraps(original_iter)
    def watched_iter(loader: Any) -> Any:
        _note_pass(loader)
        batches = original_iter(loader)
        return _noting_the_end(batches, loader) if isinstance(batches, GeneratorType) else batches

    return never_compiled(watched_iter)


@never_raises
def _note_pass(loader: Any) -> None:
    built_loaders.of(loader).pass_began = monotonic()


def _noting_the_end(batches: Iterator[Any], loader: Any) -> Iterator[Any]:
    yield from batches
    _end_pass(loader)


@never_raises
def _end_pass(loader: Any) -> None:
    epoch = built_loaders.of(loader).latest_epoch
    if epoch and epoch.is_endless and not epoch.has_ended:
        epoch.end()


@never_raises
def _prepare_epoch(loader: Any) -> None:
    """Decides whether the coming epoch is watched closely."""
    stack = built_loaders.of(loader).site.stack
    key = (trials.running or tuple(stack), torch.is_grad_enabled())
    _epochs_begun[key] += 1
    most_epochs = 1 if trials.running else CLOSELY_WATCHED
    watch_closely = _epochs_begun[key] <= most_epochs or trials.running == REHEARSAL
    fetch_hooks.prepare_epoch(watch_closely, has_thread_workers=loader_settings.has_thread_workers(loader))
    _starting.free_shared_bytes = loader_settings.free_shared_bytes() if watch_closely else None
    inherited_files.note_before_fork(watch_closely and loader.num_workers > 1 and not trials.running)
    _starting.is_watched_closely = watch_closely


@never_raises
def _record_epoch_start(loader: Any, iterator: Any, began: float, continued: LoaderEpoch | None) -> None:
    """Records an epoch of a new iterator, or one that goes on with the iterator of `continued`."""
    ready = began if continued else monotonic()
    built = built_loaders.of(loader)
    epoch = LoaderEpoch(built)
    epoch.free_shared_bytes = getattr(continued or _starting, "free_shared_bytes", None)
    built.pass_began = None
    built.latest_epoch = epoch
    built.loop_lines = user_code.lines_of_stack()
    vars(iterator)[ATTRIBUTE] = epoch

    loop_stack, libraries = user_code.callers(skipped_class=type(loader))
    workers = [] if loader_settings.has_thread_workers(loader) else getattr(iterator, "_workers", [])
    worker_pids = [worker.pid for worker in workers]
    shutdown.worker_pids.update(worker_pids)
    event = EpochStart(
        number=epoch.number,
        continues=continued.number if continued else None,
        began=began,
        ready=ready,
        site=built.site.stack[0],
        stack=built.site.stack,
        loop=loop_stack[0],
        builder=built.site.builder,
        libraries=libraries,
        instance=built.site.instance,
        pids=worker_pids or [os.getpid()],
        is_joined=learning_hooks.is_joined,
        trial=trials.running,
        free_shared_bytes=epoch.free_shared_bytes,
        **loader_settings.describe(loader),
    )
    event_log.write(event)
    transfer_timing.time_receiving(epoch.received, iterator)
    if trials.running in (0, REHEARSAL):
        site = (trials.running, *built.site.stack)
        contents = (event.dataset, event.dataset_length, event.sampler)
        epoch.snapshots = snapshots.of_loader(site, contents, event.batch_size, is_free=trials.running == REHEARSAL)
    if not trials.running:
        origin = (*built.site.stack, torch.is_grad_enabled())
        epoch.parts = kept_loaders.keep(origin, built.site.instance, loader)
        is_watched_closely = getattr(_starting, "is_watched_closely", False)
        if is_watched_closely and not continued:
            extents.record(loader, built.site.instance, event.dataset_length)
        if is_watched_closely or built.workers_copy or loader.persistent_workers:
            stale_workers.note_epoch(built, worker_pids, bool(loader.persistent_workers or continued))


def _watch_next(iterator_class: Any) -> None:
    original_next = iterator_class.__next__

    @functools.wraps(original_next)
    def watched_next(iterator: Any) -> Any:
        epoch = iterator.__dict__.get(ATTRIBUTE)
        if not epoch:
            return original_next(iterator)
        if epoch.built.pass_began or not epoch.batches:
            _check_for_endless_loader(iterator, epoch)
            epoch = iterator.__dict__[ATTRIBUTE]
        if not epoch.batches and not trials.running:
            site = (*epoch.built.site.stack, *epoch.built.loop_lines[:1])
            kept_batches.look_for_cycle(iterator, epoch.number, site)
        try:
            batch = epoch.take(original_next, iterator)
        except StopIteration:
            kept_batches.note_end(epoch.followed_batch, epoch.number, epoch.batches)
            raise
        if epoch.batches == kept_batches.FOLLOWED_BATCH:
            epoch.followed_batch = kept_batches.follow(batch)
        return batch

    iterator_class.__next__ = never_compiled(watched_next)


@never_raises
def _check_for_endless_loader(iterator: Any, epoch: LoaderEpoch) -> None:
    """Starts a new epoch if the loader's pass goes on with an earlier iterator, and marks an endless loader's epoch."""
    built = epoch.built
    loader = built.reference()
    if loader is None:
        return
    keeps_iterator = any(value is iterator and name != "_iterator" for name, value in vars(loader).items())
    if built.pass_began:
        _record_epoch_start(loader, iterator, monotonic(), epoch)
    elif not keeps_iterator:
        return
    epoch = vars(iterator)[ATTRIBUTE]
    epoch.is_endless = True
    event_log.write(Endless(epoch.number, batches=loader_settings.batches_in_a_pass(loader)))
