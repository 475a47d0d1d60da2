"""Hooks on the training loop's side, which record where a loader is built and how long each `iter` and `next` takes."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import sys
import threading
from collections import Counter
from time import monotonic, monotonic_ns
from typing import Any

import torch

from . import (
    event_log,
    fetch_hooks,
    gpu_idle,
    kept_loaders,
    loaderkit_hooks,
    pause,
    shutdown,
    transfer_timing,
    trials,
    user_code,
)
from .event_log import never_raises
from .events import CLOSELY_WATCHED, Batch, EpochStart, Learned, LoaderBuilt, TorchImported
from .loader_settings import describe

# On an iterator, this attribute holds its RunningEpoch. On a loader it holds (instance, stack, builder), which is a
# plain tuple because the script may pickle the loader.
ATTRIBUTE = "_loaderbench"
QUICK_STEP_S = 0.005
QUICK_STEP_INTERVAL = 11  # if steps take less than QUICK_STEP_S, only one in this many has its CPU time read

_epoch_numbers = itertools.count(1)
_epochs_begun: Counter[Any] = Counter()  # by where the loader was built, and whether gradients were on
# By a Dataset's id: its class, and the stack and the library that built its latest loader.
_origins: dict[int, tuple[type, list[str], str]] = {}

_is_evaluating = False
_is_joined = False


class RunningEpoch:
    """An epoch that is under way."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.began = monotonic()
        self.batches = 0
        self.received = transfer_timing.TimeTotal()
        self.parts: kept_loaders.LoaderParts | None = None  # held here so that they live as long as the iterator
        self.cpu_clocks: tuple[float, float, float] | None = None  # when the last `next` returned


def watch_torch(_: Any) -> None:
    """Installs all hooks. `startup` calls it once the script has imported torch."""
    if not hasattr(torch, "utils"):  # it is a folder of the user's that has the same name
        return
    pause.exit_if_stopped()
    event_log.write(TorchImported(str(torch.__version__)))
    module = torch.utils.data.dataloader
    _watch_loaders(module.DataLoader)
    _watch_next(module._BaseDataLoaderIter)
    _watch_learning()
    _watch_joining()
    fetch_hooks.install()
    transfer_timing.install()
    os.register_at_fork(after_in_child=shutdown.note_inherited_files)


def watch_torchdata(module: Any) -> None:
    """Hooks StatefulDataLoader, which calls neither `__init__` nor `__iter__` of its base class."""
    _watch_loaders(module.StatefulDataLoader)


@never_raises
def watch_loaderkit_fetcher(module: Any) -> None:
    loaderkit_hooks.watch_fetcher(module.Fetcher)


def _watch_loaders(loader_class: Any) -> None:
    original_init = loader_class.__init__

    @functools.wraps(original_init)
    def watched_init(loader: Any, *arguments: Any, **options: Any) -> None:
        original_init(loader, *arguments, **options)
        _record_site(loader)

    loader_class.__init__ = watched_init
    _watch_iter(loader_class)


def _watch_iter(loader_class: Any) -> None:
    original_iter = loader_class.__iter__

    @functools.wraps(original_iter)
    def watched_iter(loader: Any) -> Any:
        if fetch_hooks.is_fetching():  # a Dataset's own loader is part of that Dataset's work
            return original_iter(loader)
        _prepare_epoch(loader)
        began = monotonic()
        wait_event = gpu_idle.record_event()
        iterator = original_iter(loader)
        gpu_idle.end_wait(began, wait_event)
        _record_epoch_start(loader, iterator, began, monotonic())
        return iterator

    loader_class.__iter__ = _never_compiled(watched_iter)


@never_raises
def _record_site(loader: Any) -> None:
    """Records where the loader is being built.

    Lightning and Accelerate rebuild the user's loader. The rebuilt loader gets the original's site, as that is the line
    that the user would change.
    """
    stack, libraries = user_code.callers()
    builder = libraries[0] if libraries else ""
    if "lightning" in builder or builder == "accelerate":
        stack, builder = _earlier_origin(loader.dataset) or (stack, builder)
    _origins[id(loader.dataset)] = (type(loader.dataset), stack, builder)
    instance = monotonic_ns()
    vars(loader)[ATTRIBUTE] = (instance, stack, builder)
    if not trials.running:
        event_log.write(LoaderBuilt(stack[0]))


def _earlier_origin(dataset: Any) -> tuple[list[str], str] | None:
    """Returns the stack and the library that last built a loader for this Dataset, or for one that it wraps."""
    for layer in user_code.unwrap(dataset, "dataset"):
        if id(layer) in _origins:
            dataset_class, stack, builder = _origins[id(layer)]
            if dataset_class is type(layer):  # an id may have been used again
                return stack, builder
    return None


@never_raises
def _prepare_epoch(loader: Any) -> None:
    """Decides whether the coming epoch is watched closely."""
    if ATTRIBUTE not in vars(loader):  # a subclass has not called `__init__`
        _record_site(loader)
    _, stack, _ = vars(loader)[ATTRIBUTE]
    key = (trials.running or tuple(stack), torch.is_grad_enabled())
    _epochs_begun[key] += 1
    most_epochs = 1 if trials.running else CLOSELY_WATCHED
    fetch_hooks.prepare_epoch(watch_closely=_epochs_begun[key] <= most_epochs)


@never_raises
def _record_epoch_start(loader: Any, iterator: Any, began: float, ready: float) -> None:
    instance, stack, builder = vars(loader)[ATTRIBUTE]
    loop_stack, libraries = user_code.callers()
    number = next(_epoch_numbers)
    worker_pids = [worker.pid for worker in getattr(iterator, "_workers", [])]
    shutdown.worker_pids.update(worker_pids)
    event = EpochStart(
        number=number,
        began=began,
        ready=ready,
        site=stack[0],
        stack=stack,
        loop=loop_stack[0],
        builder=builder,
        libraries=libraries,
        instance=instance,
        pids=worker_pids or [os.getpid()],
        in_main_thread=threading.current_thread() is threading.main_thread(),
        is_joined=_is_joined,
        trial=trials.running,
        **describe(loader),
    )
    event_log.write(event)
    epoch = RunningEpoch(number)
    vars(iterator)[ATTRIBUTE] = epoch
    transfer_timing.time_receiving(epoch.received, iterator)
    if not trials.running:
        origin = (*stack, torch.is_grad_enabled())
        epoch.parts = kept_loaders.keep(origin, instance, loader)


def _watch_next(iterator_class: Any) -> None:
    original_next = iterator_class.__next__

    @functools.wraps(original_next)
    def watched_next(iterator: Any) -> Any:
        epoch = iterator.__dict__.get(ATTRIBUTE)
        if not epoch:
            return original_next(iterator)
        cpu_times = None
        if epoch.cpu_clocks:
            cpu_times = tuple(map(operator.sub, event_log.cpu_clocks(), epoch.cpu_clocks))
        asked = monotonic()
        if asked > pause.next_check and not trials.running:
            pause.pause_if_due()
            asked = monotonic()
        wait_event = None
        if torch.cuda.is_initialized():
            wait_event = gpu_idle.record_event()
        try:
            batch = original_next(iterator)
        except StopIteration:
            _record_batch(epoch, asked, monotonic(), wait_event, cpu_times, is_end=True)
            raise
        _record_batch(epoch, asked, monotonic(), wait_event, cpu_times, is_end=False)
        return batch

    iterator_class.__next__ = _never_compiled(watched_next)


def _record_batch(epoch: RunningEpoch, asked: float, got: float, wait_event: Any, cpu_times: Any, is_end: bool) -> None:
    if wait_event:
        gpu_idle.end_wait(asked, wait_event)
    received_s = epoch.received.take()
    watching_s = fetch_hooks.overhead.take()
    has_gradients = torch.is_grad_enabled()
    # The arguments are positional because this runs for every batch.
    event = Batch(epoch.number, asked, got, is_end, cpu_times, received_s, watching_s, has_gradients, _is_evaluating)
    event_log.write(event)
    if epoch.batches < pause.FIRST_BATCHES:
        pause.note_batch()
    steps_are_quick = got - epoch.began < QUICK_STEP_S * epoch.batches
    if steps_are_quick and epoch.batches % QUICK_STEP_INTERVAL:
        epoch.cpu_clocks = None
    else:
        epoch.cpu_clocks = event_log.cpu_clocks()
    epoch.batches += 1


def _watch_learning() -> None:
    """Hooks backward passes, optimisers and `Module.train`, which tell a training loader from a validation loader."""
    original_backward = torch.autograd.backward
    original_train = torch.nn.Module.train

    @functools.wraps(original_backward)
    def watched_backward(*arguments: Any, **options: Any) -> Any:
        result = original_backward(*arguments, **options)
        record_backward()
        return result

    @_never_compiled
    def record_backward() -> None:
        event_log.write(Learned(monotonic(), is_update=False))
        pause.note_backward()

    def record_update(*_: Any) -> None:
        if not torch.compiler.is_compiling():  # a step may be compiled whole
            event_log.write(Learned(monotonic(), is_update=True))

    @functools.wraps(original_train)
    def watched_train(module: Any, mode: bool = True) -> Any:
        global _is_evaluating
        result = original_train(module, mode)
        _is_evaluating = not mode
        return result

    torch.autograd.backward = watched_backward
    torch.nn.Module.train = watched_train
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(record_update)


def _watch_joining() -> None:
    """Hooks DDP's `join`, within which ranks may have different numbers of batches."""
    if module := sys.modules.get("torch.distributed.algorithms.join"):
        original_enter = module.Join.__enter__

        def watched_enter(join: Any) -> Any:
            global _is_joined
            _is_joined = True
            return original_enter(join)

        module.Join.__enter__ = watched_enter


def _never_compiled(function: Any) -> Any:
    """Hides a function from `torch.compile`, which would trace the agent and warn about it."""
    disabled = torch._disable_dynamo(function)
    is_compiling = torch.compiler.is_compiling
    get_tracer = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)  # a later torch has it

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if is_compiling() or get_tracer():
            return disabled(*arguments)
        return function(*arguments)

    return call
