"""Running trials in the paused script: the user's own Dataset under other loader settings.

A *turn* is one short run of one setting. `tuning/emulation.py` requests the turns.
"""

from __future__ import annotations

import math
import multiprocessing
import queue
import threading
import warnings
from time import monotonic
from typing import Any, Generator, Iterator

from .. import event_log
from ..delivery import stale_workers
from ..events.loader_events import LoaderLength
from ..loop.loader_settings import length_or_none
from ..protocol import TELL_LENGTHS
from . import batch_comparison, kept_loaders, trial_loaders, trial_survey
from .emulated_step import EmulatedSteps
from .trial_messages import COMPARE, SURVEY, Setting, TrialEpoch, TrialRequest, TrialStep

FEWEST_ROUNDS = 4  # in a turn; a round is one batch from each worker
JOIN_S = 0.001
FILLING_EPOCHS = 2  # of a new cache; the second adds the other scales at which large JPEGs are decoded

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
                stale_workers.look_at_the_pause()
                return {}
            request = TrialRequest(*message["request"])
            running = request.number
            return _serve_trial(message, request._replace(setting=Setting(*request.setting)))  # JSON made a list
    except Exception as error:
        _loaders.pop(running, None)
        return {"error": type(error).__name__}  # its text may hold an address with a password
    finally:
        running = 0


def close_all() -> None:
    """Drops the trials' loaders, which ends their workers, and frees what the trials have kept."""
    _loaders.clear()
    for parts in list(kept_loaders.alive):
        parts.trial_cache = None
        parts.original_batches = None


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


def _serve_trial(message: dict[str, Any], request: TrialRequest) -> dict[str, Any]:
    candidates = [parts for parts in kept_loaders.alive if parts.instance in request.instances]
    if not candidates:
        return {"error": "the script has dropped it"}
    parts = max(candidates, key=lambda candidate: candidate.instance)
    if message["do"] == SURVEY:
        return {"survey": trial_survey.survey(parts, message["loaderkit_folder"])}
    if message["do"] == COMPARE:
        original = Setting(*message["original"])
        return {"comparison": batch_comparison.compare(parts, request, original, message["batches"])}
    return _run_turn(parts, request)


def _run_turn(parts: kept_loaders.LoaderParts, request: TrialRequest) -> dict[str, Any]:
    for number in set(_loaders) - set(request.keep):
        del _loaders[number]
    if running not in _loaders:
        _loaders[running] = trial_loaders.for_timing(parts, request)
    loader = _loaders[running]
    if request.setting.cache and parts.trial_cache is None:
        _fill_cache(loader, parts)
    steps = EmulatedSteps(request.steps, request.is_parallel, request.cpu_scale)
    earlier_processes = set(multiprocessing.active_children())
    until = monotonic() + request.seconds
    epochs = [_run_epoch(loader, steps, request)]
    has_kept_workers = not earlier_processes.issuperset(multiprocessing.active_children())
    if request.whole_epochs and has_kept_workers and not loader.persistent_workers:
        # loaderkit keeps its workers from epoch to epoch, but not from turn to turn. A script starts them only once.
        until = monotonic() + request.seconds
        steps.copy_s = 0.0
        steps.release_s = 0.0
        epochs = [_run_epoch(loader, steps, request)]
    while request.whole_epochs and monotonic() < until:
        epochs.append(_run_epoch(loader, steps, request))
    return {"epochs": epochs, "copy_s": steps.copy_s, "release_s": steps.release_s}


def _fill_cache(loader: Any, parts: kept_loaders.LoaderParts) -> None:
    """Fills the loader's new cache, as a script's first epochs would, and keeps it for the other settings."""
    for _ in range(FILLING_EPOCHS):
        for _ in loader:
            pass
    parts.trial_cache = loader._cache_slot.cache


def _run_epoch(loader: Any, emulated_steps: EmulatedSteps, request: TrialRequest) -> TrialEpoch:
    """Takes batches, with an emulated step after each, until the epoch or the turn is over."""
    round_size = max(loader.num_workers, 1)
    fewest_batches = round_size * max(FEWEST_ROUNDS, 2 * (loader.prefetch_factor or 0))
    steps: list[TrialStep] = []
    until = None  # the turn's time runs from the first batch
    is_cut_short = False
    is_finishing = False
    asked = monotonic()
    iterator = iter(loader)
    batches = _read_on_thread(iterator) if request.reads_on_thread else _read(iterator)
    for batch in batches:
        emulated_steps.hold(batch)
        got = monotonic()
        nominal_s = emulated_steps.take(batch)
        steps.append(TrialStep(wait_s=got - asked, work_s=monotonic() - got, nominal_s=nominal_s))
        asked = monotonic()
        if until is None:
            until = got + request.seconds
        has_enough = asked > until and len(steps) >= fewest_batches and len(steps) % round_size == 0
        has_timed_out = asked > until + request.timeout_s
        is_over = has_timed_out or (has_enough and not request.whole_epochs)
        if is_finishing or not (is_over or len(steps) == request.most_batches):
            continue
        is_cut_short = is_over
        if request.setting.in_order:
            break
        # Out of order, the batches that are still being made are the slow ones, so they must count.
        _end_the_sampler(iterator)
        is_finishing = True
    else:
        del batches, iterator
        return TrialEpoch(steps, end_s=monotonic() - asked, is_cut_short=is_cut_short)

    batches.close()
    if loader.persistent_workers:  # drain them, or they would work on in another setting's turn
        _end_the_sampler(iterator)
        for _ in iterator:
            pass
    if loader.persistent_workers or not loader.num_workers:
        asked = monotonic()
    del batches, iterator  # ending the workers is part of the epoch
    return TrialEpoch(steps, end_s=monotonic() - asked, is_cut_short=is_cut_short)


def _end_the_sampler(iterator: Any) -> None:
    """Makes the iterator end after the batches that its workers were already asked for."""
    torchs_iterator = vars(iterator).get("_iterator", iterator)  # loaderkit may have wrapped it
    if torchs_iterator is not None:
        torchs_iterator._sampler_iter = iter(())


def _read(iterator: Iterator[Any]) -> Generator[Any, None, None]:
    yield from iterator


def _read_on_thread(iterator: Iterator[Any]) -> Generator[Any, None, None]:
    """Yields the batches, which a thread takes ahead through a queue of one, as MONAI's ThreadDataLoader does."""
    handed_over: queue.Queue[Any] = queue.Queue(maxsize=1)
    is_closed = threading.Event()

    def read_ahead() -> None:
        try:
            while not is_closed.is_set():
                handed_over.put(next(iterator))
        except Exception as error:  # which is StopIteration at the end
            handed_over.put(error.with_traceback(None))

    thread = threading.Thread(target=read_ahead, daemon=True)
    thread.start()
    try:
        while True:
            batch = handed_over.get()
            if isinstance(batch, StopIteration):
                return
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        is_closed.set()
        while thread.is_alive():
            if handed_over.full():
                handed_over.get()
            thread.join(JOIN_S)
