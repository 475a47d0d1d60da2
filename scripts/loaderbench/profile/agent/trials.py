"""Running trials in the paused script: the user's own Dataset under other loader settings.

A *turn* is one short run of one setting. `tuning/emulation.py` requests the turns.
"""

from __future__ import annotations

import functools
import math
import multiprocessing
import warnings
from itertools import islice
from time import monotonic
from typing import Any, Iterator

import torch

from . import event_log, kept_loaders, loaderkit_loader
from .emulated_step import EmulatedSteps
from .events import LoaderLength
from .loader_settings import length_or_none
from .protocol import TELL_LENGTHS
from .thread_limits import init_with_one_thread
from .trial_messages import Setting, TrialEpoch, TrialRequest, TrialStep

FEWEST_ROUNDS = 4  # in a turn; a round is one batch from each worker

running = 0  # the number of the setting that is having its turn; 0 outside a turn
_loaders: dict[int, Any] = {}  # by the setting's number


def serve(message: dict[str, Any]) -> dict[str, Any]:
    """Carries out one request of `loaderbench profile`, and returns the answer."""
    global running
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of more workers than cores
            if message["do"] == TELL_LENGTHS:
                _record_lengths()
                return {}
            request = TrialRequest(*message["request"])
            running = request.number
            return _run_turn(request._replace(setting=Setting(*request.setting)))  # JSON has made a list of it
    except Exception as error:
        _loaders.pop(running, None)
        return {"error": type(error).__name__}  # its text may hold an address with a password
    finally:
        running = 0


def close_all() -> None:
    """Drops the trials' loaders, which ends their workers."""
    _loaders.clear()


def _record_lengths() -> None:
    """Records each loader's number of batches. Asking runs the user's code, so it had to wait until now."""
    for parts in list(kept_loaders.alive):
        if parts.is_iterable:
            samples = length_or_none(parts.options["dataset"]) or 0
            batches: int | None = math.ceil(samples / (parts.options["batch_size"] or 1))
        else:
            batches = length_or_none(parts.sampler)
        if batches:
            event_log.write(LoaderLength(parts.instance, batches))


def _run_turn(request: TrialRequest) -> dict[str, Any]:
    for number in set(_loaders) - set(request.keep):
        del _loaders[number]
    if running not in _loaders:
        candidates = [parts for parts in kept_loaders.alive if parts.instance in request.instances]
        if not candidates:
            return {"error": "the script has dropped it"}
        latest = max(candidates, key=lambda parts: parts.instance)
        _loaders[running] = _build_loader(latest, request)
    steps = EmulatedSteps(request.steps, request.is_parallel, request.cpu_scale)
    loader = _loaders[running]
    earlier_processes = set(multiprocessing.active_children())
    until = monotonic() + request.seconds
    epochs = [_run_epoch(loader, steps, request)]
    has_kept_workers = not earlier_processes.issuperset(multiprocessing.active_children())
    if request.whole_epochs and has_kept_workers and not loader.persistent_workers:
        # loaderkit keeps its workers from epoch to epoch, but not from turn to turn. A script starts them only once.
        until = monotonic() + request.seconds
        steps.copy_s = 0.0
        epochs = [_run_epoch(loader, steps, request)]
    while request.whole_epochs and monotonic() < until:
        epochs.append(_run_epoch(loader, steps, request))
    return {"epochs": epochs, "copy_s": steps.copy_s}


def _build_loader(parts: kept_loaders.LoaderParts, request: TrialRequest) -> Any:
    options = dict(parts.options)
    setting = request.setting
    if not parts.is_iterable:
        if parts.continuing_sampler is None:
            parts.continuing_sampler = ContinuingSampler(parts.sampler, request.batches_seen)
        sampler = parts.sampler if request.whole_epochs else parts.continuing_sampler
        if parts.is_batched:
            options.update(batch_sampler=sampler, batch_size=1, drop_last=False)  # torch wants its defaults here
        else:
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
    options.update(num_workers=setting.workers, pin_memory=setting.pinned)
    if not parts.loaderkit_class:
        return torch.utils.data.DataLoader(**options)
    if request.restarts_workers and not parts.is_iterable and not options["worker_init_fn"]:
        # The script loses its workers between epochs, as to a long validation. With this, the trial does too.
        options["worker_init_fn"] = _do_nothing
    loader = parts.loaderkit_class(device=parts.device, **options)
    loaderkit_loader.share_cache(loader, parts.cache)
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


def _run_epoch(loader: Any, emulated_steps: EmulatedSteps, request: TrialRequest) -> TrialEpoch:
    """Takes batches, with an emulated step after each, until the epoch or the turn is over."""
    round_size = max(loader.num_workers, 1)
    fewest_batches = round_size * max(FEWEST_ROUNDS, 2 * (loader.prefetch_factor or 0))
    steps: list[TrialStep] = []
    until = None  # the turn's time runs from the first batch
    is_cut_short = False
    asked = monotonic()
    iterator = iter(loader)
    for batch in iterator:
        got = monotonic()
        nominal_s = emulated_steps.take(batch)
        steps.append(TrialStep(wait_s=got - asked, work_s=monotonic() - got, nominal_s=nominal_s))
        asked = monotonic()
        if until is None:
            until = got + request.seconds
        has_enough = asked > until and len(steps) >= fewest_batches and len(steps) % round_size == 0
        has_timed_out = asked > until + request.timeout_s
        is_cut_short = has_timed_out or (has_enough and not request.whole_epochs)
        if is_cut_short or len(steps) == request.most_batches:
            if loader.persistent_workers:  # drain them, or they would work on in another setting's turn
                torchs_iterator = vars(iterator).get("_iterator", iterator)  # loaderkit may have wrapped it
                torchs_iterator._sampler_iter = iter(())
                for _ in iterator:
                    pass
                asked = monotonic()
            break
    del iterator  # ending the workers is part of the epoch
    return TrialEpoch(steps, end_s=monotonic() - asked, is_cut_short=is_cut_short)
