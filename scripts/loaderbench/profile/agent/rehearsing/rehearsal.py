"""Reading what the watch didn't reach: the loaders that were only built, and the start of a next epoch.

The *rehearsal* runs in a fork of the paused script. So the script's samplers, Datasets and random generators stay as
they are, and none of its loop runs, which could save a checkpoint.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import warnings
from contextlib import suppress
from time import monotonic, perf_counter
from typing import Any

import torch

from .. import event_log
from ..delivery import epoch_setting
from ..events.loader_events import REHEARSAL, RehearsalFailed, SampleRead
from ..loop import built_loaders
from ..loop.built_loaders import BuiltLoader
from ..protocol import READING_S, SURVEY_S
from ..stopping import shutdown
from ..stopping.open_files import descendants
from ..timing import stage_timing
from ..timing.stage_clock import clock
from ..tuning import kept_loaders, trials
from . import later_loaders, nan_origin, survey, unread_loaders

FEWEST_ROUNDS = 2  # a round is one batch from each worker
MOST_SAMPLES = 4096
MOST_SAMPLES_OF_A_NEXT_EPOCH = 256

_later_loaders: list[Any] = []  # keeps them alive


def serve(request: dict[str, Any]) -> dict[str, Any]:
    """Rehearses in a fork, and waits for that to end."""
    if multiprocessing.current_process().daemon:  # which may start no process
        return {}
    fork = multiprocessing.get_context("fork").Process(target=_rehearse, args=(request,))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of forking beside threads
        fork.start()
    fork.join(request["timeout_s"])
    if fork.is_alive() and fork.pid:
        workers = descendants(fork.pid)
        shutdown.wait_for_files_of([fork.pid, *workers])
        for pid in (fork.pid, *workers):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        fork.join()
    return {}


def _rehearse(request: dict[str, Any]) -> None:
    _become_a_quiet_worker()
    trials.running = REHEARSAL
    loaders = {built.site.instance: built for built in built_loaders.alive()}
    tasks: list[Any] = [(_reread_samples, instance, indices) for instance, indices in request["slow_samples"]]
    tasks += [(_read_next_epoch, instance, MOST_SAMPLES_OF_A_NEXT_EPOCH) for instance in request["next_epochs"]]
    tasks += [(_read, instance, MOST_SAMPLES) for instance in request["unread"]]
    for task, instance, argument in tasks:
        try:
            if instance in loaders:
                task(loaders[instance], argument)
        except Exception as error:
            event_log.write(RehearsalFailed(instance, type(error).__name__))  # its text may hold a password
    for instance in request["with_nan"]:
        with suppress(Exception):  # the finding then names the Dataset
            dataset, _ = _dataset_and_sampler(instance)
            nan_origin.record(instance, dataset)
    surveyed = list(request["surveyed"])
    if request["lacks_validation"]:
        with suppress(Exception):  # the checks then say that they saw no validation loader
            surveyed += _read_later_loader(request["training"])
    for instance in surveyed:
        with suppress(Exception):  # the checks then go by the batches that were read
            _survey(instance)


def _read_later_loader(training_instances: list[int]) -> list[int]:
    """Reads the validation loader that a trainer has yet to build, and returns the loaders to survey for it."""
    loader = later_loaders.build()
    if loader is None:
        return []
    built = built_loaders.of(loader)
    _later_loaders.append(loader)
    unread_loaders.record_one(built, is_for_validation=True)
    _read(built, MOST_SAMPLES)
    return [built.site.instance, *training_instances]


def _dataset_and_sampler(instance: int) -> tuple[Any, Any]:
    """Returns these parts of a loader, which the script may have dropped by now."""
    parts = {kept.instance: (kept.options["dataset"], kept.sampler) for kept in kept_loaders.alive}
    for built in built_loaders.alive():
        loader: Any = built.reference()
        parts[built.site.instance] = (loader.dataset, loader._index_sampler)
    return parts[instance]


def _survey(instance: int) -> None:
    dataset, index_sampler = _dataset_and_sampler(instance)
    if not isinstance(dataset, torch.utils.data.IterableDataset):
        survey.record(instance, dataset, index_sampler, SURVEY_S)


def _become_a_quiet_worker() -> None:
    gc.freeze()  # the script's garbage may delete a folder or flush a file when it is collected
    torch.set_num_threads(1)  # OpenMP's threads don't survive a fork
    for number in (signal.SIGINT, signal.SIGTERM):  # the script's handler may save a checkpoint
        signal.signal(number, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    warnings.simplefilter("ignore")


def _reread_samples(built: BuiltLoader, indices: list[int]) -> None:
    """Times these samples again, and notes the files that each opens. The first is read twice, to warm up."""
    loader: Any = built.reference()
    if loader.worker_init_fn and loader.num_workers:  # the Dataset may need what that sets up
        return
    stage_timing.find_functions()
    until = monotonic() + READING_S
    for index in (indices[-1], *indices):
        clock.start(fingerprints_inputs=False)
        began = perf_counter()
        try:
            loader.dataset[index]
        finally:
            seconds = perf_counter() - began
            clock.stop()
        files = [os.path.abspath(os.fsdecode(file)) for file in clock.files]
        event_log.write(SampleRead(built.site.instance, index, seconds, files))
        if monotonic() > until:
            break


def _read_next_epoch(built: BuiltLoader, most_samples: int) -> None:
    event_log.write(epoch_setting.advance(built))
    _read(built, most_samples)


def _read(built: BuiltLoader, most_samples: int) -> None:
    """Takes the first batches of an epoch. The usual hooks record them."""
    loader = _plain_copy(built)
    batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None) or 1
    fewest_batches = FEWEST_ROUNDS * max(loader.num_workers, 1)
    until = None
    for count, _ in enumerate(loader, start=1):
        until = until or monotonic() + READING_S
        if count >= fewest_batches and (monotonic() > until or count * batch_size >= most_samples):
            break


def _plain_copy(built: BuiltLoader) -> Any:
    """Returns a loader of torch's with the same parts. The script's own has the script's workers, and may use a GPU."""
    loader: Any = built.reference()
    options = {name: getattr(loader, name) for name in ("collate_fn", "worker_init_fn", "generator", "num_workers")}
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        options.update(batch_size=loader.batch_size, drop_last=loader.drop_last)
    elif loader.batch_sampler is None:
        options.update(sampler=loader.sampler, batch_size=None)
    else:
        options.update(batch_sampler=loader.batch_sampler)
    if loader.num_workers:
        options.update(multiprocessing_context=loader.multiprocessing_context)
    copy = torch.utils.data.DataLoader(loader.dataset, **options)
    built_loaders.of(copy).site = built.site
    return copy
