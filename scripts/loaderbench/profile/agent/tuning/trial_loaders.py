"""Building a loader of the user's Dataset under a trial's setting."""

from __future__ import annotations

import functools
from importlib import import_module
from itertools import islice
from typing import Any, Iterator

import torch

from ..loop import loaderkit_loader
from .kept_loaders import LoaderParts
from .thread_limits import init_with_one_thread
from .trial_messages import TrialRequest


def for_timing(parts: LoaderParts, request: TrialRequest) -> Any:
    """Returns the loader whose turns are timed."""
    if parts.is_iterable:
        return build(parts, request, sampler=None)
    if request.setting.cache:
        if parts.cached_indices is None:
            parts.cached_indices = list(islice(parts.sampler, request.cached_batches))
        return build(parts, request, parts.cached_indices)
    return build(parts, request, parts.sampler if request.whole_epochs else continuing_sampler(parts, request))


def continuing_sampler(parts: LoaderParts, request: TrialRequest) -> ContinuingSampler:
    if parts.continuing_sampler is None:
        parts.continuing_sampler = ContinuingSampler(parts.sampler, request.batches_seen)
    return parts.continuing_sampler


def build(parts: LoaderParts, request: TrialRequest, sampler: Any, generator: Any = None) -> Any:
    """Returns a loader with the request's setting. `sampler` yields the indices of each batch."""
    options = dict(parts.options, generator=generator)
    setting = request.setting
    if sampler is not None and parts.is_batched:
        options.update(batch_sampler=sampler, batch_size=1, drop_last=False)  # torch wants its defaults here
    elif sampler is not None:
        options.update(sampler=sampler, batch_size=None, drop_last=False)
    if setting.one_thread:
        options["worker_init_fn"] = functools.partial(init_with_one_thread, options["worker_init_fn"])
    if setting.workers:
        options.update(
            prefetch_factor=setting.prefetch,
            persistent_workers=setting.persistent,
            multiprocessing_context=parts.worker_context or request.start_method,
            timeout=request.timeout_s,
        )
    if not setting.in_order:
        options["in_order"] = False
    options.update(num_workers=setting.workers, pin_memory=setting.pinned)
    loader_class = import_module("loaderkit").DataLoader if setting.loaderkit else parts.loaderkit_class
    if not loader_class:
        return torch.utils.data.DataLoader(**options)
    if request.restarts_workers and not parts.is_iterable and not options["worker_init_fn"]:
        # The script loses its workers between epochs, as to a long validation. With this, the trial does too.
        options["worker_init_fn"] = _do_nothing
    loader = loader_class(device=parts.device, cache=setting.cache, **options)
    loaderkit_loader.share_cache(loader, parts.trial_cache if setting.cache else parts.cache)
    return loader


def _do_nothing(_worker: int) -> None:
    """Is a `worker_init_fn`. loaderkit keeps no workers that have one."""


class ContinuingSampler:
    """A sampler that resumes where the script or the last turn stopped, so no turn rereads files just cached."""

    def __init__(self, sampler: Any, batches_seen: int) -> None:
        self.indices = islice(self._repeat(sampler), batches_seen, None)

    def __iter__(self) -> Iterator[Any]:
        return self.indices

    @staticmethod
    def _repeat(sampler: Any) -> Iterator[Any]:
        is_empty = False
        while not is_empty:
            is_empty = True
            for index in sampler:
                is_empty = False
                yield index
