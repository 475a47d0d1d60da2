"""The training loop's side: where a loader is built, and how long each `iter` and `next` takes."""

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

from . import device, fetching, handover, journal, keeping, leaving, parking, places, trial
from .describing import describe
from .events import CLOSELY_WATCHED, Batch, Built, Learned, Pass, Torch
from .journal import harmless

ATTRIBUTE = "_loaderbench"  # on a loader it holds only plain values, as the script may pickle that
QUICK_S, QUICK_ONES = 0.005, 11  # of steps that take less, one in so many has its CPU time read

_numbers = itertools.count(1)
_passes: Counter[Any] = Counter()
_origins: dict[int, tuple[type, tuple[list[str], str]]] = {}  # by a Dataset's id: where its latest loader was built
_is_evaluating = _is_joined = False


class Going:
    """A pass under way."""

    def __init__(self, number: int) -> None:
        self.number, self.began, self.batches, self.received = number, monotonic(), 0, handover.Total()
        self.parts: keeping.Parts | None = None
        self.clocks: tuple[float, float, float] | None = None


def watch_torch(_: Any) -> None:
    if not hasattr(torch, "utils"):  # a folder of the user's that has the same name
        return
    parking.refuse_if_stopped()
    journal.write(Torch(str(torch.__version__)))
    module = torch.utils.data.dataloader
    _watch_loaders(module.DataLoader)
    _watch_next(module._BaseDataLoaderIter)
    _watch_learning()
    _watch_joining()
    fetching.watch()
    handover.watch()
    os.register_at_fork(after_in_child=leaving.note_inherited_files)


def watch_torchdata(module: Any) -> None:
    _watch_loaders(module.StatefulDataLoader)  # a subclass that calls neither method of its base


def _watch_loaders(kind: Any) -> None:
    build, begin = kind.__init__, kind.__iter__

    @functools.wraps(build)
    def watched_build(loader: Any, *arguments: Any, **options: Any) -> None:
        build(loader, *arguments, **options)
        _note_site(loader)

    @functools.wraps(begin)
    def watched_begin(loader: Any) -> Any:
        if fetching.is_inside():  # a Dataset's own loader is part of that Dataset's work
            return begin(loader)
        _prepare(loader)
        began = monotonic()
        mark = device.mark()
        iterator = begin(loader)
        device.waited(began, mark)
        _note_pass(loader, iterator, began, monotonic())
        return iterator

    kind.__init__, kind.__iter__ = watched_build, _never_compiled(watched_begin)


@harmless
def _note_site(loader: Any) -> None:
    """Lightning and Accelerate build a user's loader anew. The line to change is then still the first one's."""
    stack, libraries = places.callers()
    origin = stack, next(iter(libraries), "")
    if _rebuilds(libraries):
        known = ((_origins.get(id(each)), type(each)) for each in places.layers(loader.dataset, "dataset"))
        origin = next((found[1] for found, kind in known if found and found[0] is kind), origin)
    _origins[id(loader.dataset)] = type(loader.dataset), origin
    vars(loader)[ATTRIBUTE] = (monotonic_ns(), *origin)
    if not trial.running:
        journal.write(Built(origin[0][0]))


def _rebuilds(libraries: list[str]) -> bool:
    return bool(libraries) and ("lightning" in libraries[0] or libraries[0] == "accelerate")


@harmless
def _prepare(loader: Any) -> None:
    if ATTRIBUTE not in vars(loader):  # a subclass that has built itself
        _note_site(loader)
    key = trial.running or tuple(vars(loader)[ATTRIBUTE][1]), torch.is_grad_enabled()
    _passes[key] += 1
    fetching.prepare(_passes[key] <= (1 if trial.running else CLOSELY_WATCHED))


@harmless
def _note_pass(loader: Any, iterator: Any, began: float, ready: float) -> None:
    instance, stack, builder = vars(loader)[ATTRIBUTE]
    loop, between = places.callers()
    number = next(_numbers)
    workers = [worker.pid for worker in getattr(iterator, "_workers", [])]
    leaving.workers.update(workers)
    event = Pass(
        number=number,
        began=began,
        ready=ready,
        site=stack[0],
        loop=loop[0],
        builder=builder,
        libraries=between,
        instance=instance,
        pids=workers or [os.getpid()],
        in_main_thread=threading.current_thread() is threading.main_thread(),
        is_joined=_is_joined,
        trial=trial.running,
        **describe(loader),
    )
    journal.write(event)
    going = vars(iterator)[ATTRIBUTE] = Going(number)
    handover.receive_into(going.received, iterator)
    if not trial.running:
        going.parts = keeping.keep((*stack, torch.is_grad_enabled()), instance, loader)


def _watch_next(kind: Any) -> None:
    take = kind.__next__

    @functools.wraps(take)
    def watched_take(iterator: Any) -> Any:
        if not (going := iterator.__dict__.get(ATTRIBUTE)):
            return take(iterator)
        spent = going.clocks and tuple(map(operator.sub, journal.clocks(), going.clocks))
        if (asked := monotonic()) > parking.next_look and not trial.running:
            parking.if_due()
            asked = monotonic()
        mark = torch.cuda.is_initialized() and device.mark()
        try:
            batch = take(iterator)
        except StopIteration:
            _note_batch(going, asked, monotonic(), mark, spent, True)
            raise
        _note_batch(going, asked, monotonic(), mark, spent, False)
        return batch

    kind.__next__ = _never_compiled(watched_take)


def _note_batch(going: Going, asked: float, got: float, mark: Any, spent: Any, is_end: bool) -> None:
    if mark:
        device.waited(asked, mark)
    received_s, watching_s, has_gradients = going.received.take(), fetching.watching.take(), torch.is_grad_enabled()
    journal.write(Batch(going.number, asked, got, is_end, spent, received_s, watching_s, has_gradients, _is_evaluating))
    if going.batches < parking.FIRST_BATCHES:
        parking.has_taken_a_batch()
    is_quick = got - going.began < QUICK_S * going.batches
    going.clocks = None if is_quick and going.batches % QUICK_ONES else journal.clocks()
    going.batches += 1


def _watch_learning() -> None:
    """It tells a training loader from one for validation."""
    backward, set_mode = torch.autograd.backward, torch.nn.Module.train

    @functools.wraps(backward)
    def watched_backward(*arguments: Any, **options: Any) -> Any:
        result = backward(*arguments, **options)
        note_learning()
        return result

    @_never_compiled
    def note_learning() -> None:
        journal.write(Learned(monotonic(), False))
        parking.has_learned()

    def note_update(*_: Any) -> None:
        if not torch.compiler.is_compiling():  # a step may be compiled whole
            journal.write(Learned(monotonic(), True))

    @functools.wraps(set_mode)
    def watched_set_mode(module: Any, mode: bool = True) -> Any:
        global _is_evaluating
        result = set_mode(module, mode)
        _is_evaluating = not mode
        return result

    torch.autograd.backward, torch.nn.Module.train = watched_backward, watched_set_mode
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(note_update)


def _watch_joining() -> None:
    if module := sys.modules.get("torch.distributed.algorithms.join"):
        enter = module.Join.__enter__

        def watched_enter(join: Any) -> Any:
            global _is_joined
            _is_joined = True
            return enter(join)

        module.Join.__enter__ = watched_enter


def _never_compiled(function: Any) -> Any:
    """Within a compiled function torch would trace the agent, and warn about it."""
    disabled, is_compiling = torch._disable_dynamo(function), torch.compiler.is_compiling
    tracer = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)  # a later torch has it

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return disabled(*arguments) if is_compiling() or tracer() else function(*arguments)

    return call
