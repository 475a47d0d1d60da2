"""Runs the user's own Dataset under other settings, a turn at a time, once the script has no more use for it."""

from __future__ import annotations

import functools
import warnings
from itertools import islice
from time import monotonic
from typing import Any, Iterator

import torch

from . import journal, keeping
from .describing import length
from .events import Length
from .mail import TELL_LENGTHS
from .stepping import Steps
from .threads import init_with_one_thread

FEWEST_ROUNDS = 4  # of one batch from each worker

running = 0  # the number of the setting that is having its turn
_loaders: dict[int, Any] = {}


def _build(parts: keeping.Parts, request: dict[str, Any]) -> Any:
    options, setting = dict(parts.options), request["setting"]
    if not parts.is_iterable:
        parts.onward = parts.onward or Onward(parts.sampler, request["seen"])
        options.update(drop_last=False, batch_size=1 if parts.is_batched else None)
        options["batch_sampler" if parts.is_batched else "sampler"] = (
            parts.sampler if request["whole"] else parts.onward
        )
    if setting["one_thread"]:
        options["worker_init_fn"] = functools.partial(init_with_one_thread, options["worker_init_fn"])
    if setting["workers"]:
        options.update(prefetch_factor=setting["prefetch"], persistent_workers=setting["persistent"])
        options.update(multiprocessing_context=request["start_method"], timeout=request["timeout_s"])
    return torch.utils.data.DataLoader(num_workers=setting["workers"], pin_memory=setting["pinned"], **options)


class Onward:
    """A sampler that goes on where the script and the last turn left it, so no turn finds its files freshly cached."""

    def __init__(self, sampler: Any, seen: int) -> None:
        self.indices = islice(self._again_and_again(sampler), seen, None)

    def __iter__(self) -> Iterator[Any]:
        return self.indices

    @staticmethod
    def _again_and_again(sampler: Any) -> Iterator[Any]:
        is_empty = False
        while not is_empty:
            is_empty = True
            for index in sampler:
                is_empty = False
                yield index


def close_all() -> None:
    _loaders.clear()


def serve(request: dict[str, Any]) -> dict[str, Any]:
    global running
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of more workers than cores
            if request["do"] == TELL_LENGTHS:
                return _tell_lengths()
            running = request["number"]
            return _turn(request)
    except Exception as error:
        _loaders.pop(running, None)
        return {"error": type(error).__name__}  # its text may hold an address with a password
    finally:
        running = 0


def _tell_lengths() -> dict[str, Any]:
    for parts in list(keeping.living):
        if not parts.is_iterable:
            batches = length(parts.sampler)
        elif batches := length(parts.options["dataset"]):
            batches = -(-batches // (parts.options["batch_size"] or 1))
        if batches:
            journal.write(Length(parts.instance, batches))
    return {}


def _turn(request: dict[str, Any]) -> dict[str, Any]:
    for number in set(_loaders) - set(request["keep"]):
        del _loaders[number]
    if running not in _loaders:
        if not (own := [each for each in keeping.living if each.instance in request["instances"]]):
            return {"error": "the script has dropped it"}
        _loaders[running] = _build(max(own, key=lambda each: each.instance), request)
    steps = Steps(request["steps"], request["is_parallel"], request["scale"])
    until, passes = monotonic() + request["seconds"], []  # type: tuple[float, list[Any]]
    while not passes or (request["whole"] and monotonic() < until):
        passes.append(_pass(_loaders[running], steps, request))
    return {"passes": passes, "copy_s": steps.copy_s}


def _pass(loader: Any, steps: Steps, request: dict[str, Any]) -> dict[str, Any]:
    """Each batch's wait, its step, and what that step took in the script."""
    width, taken = max(loader.num_workers, 1), []  # type: tuple[int, list[tuple[float, float, float]]]
    fewest = width * max(FEWEST_ROUNDS, 2 * (loader.prefetch_factor or 0))
    asked, until, is_cut_short = monotonic(), None, False
    iterator = iter(loader)
    for batch in iterator:
        got = monotonic()
        nominal = steps.take(batch)
        taken.append((got - asked, monotonic() - got, nominal))
        asked, until = monotonic(), until or got + request["seconds"]
        has_enough = asked > until and len(taken) >= fewest and not len(taken) % width
        is_cut_short = asked > until + request["timeout_s"] or (has_enough and not request["whole"])
        if is_cut_short or len(taken) == request["most"]:
            if loader.persistent_workers:  # or they would work on in the next one's turn
                iterator._sampler_iter = iter(())
                for _ in iterator:
                    pass
                asked = monotonic()
            break
    del iterator
    return {"taken": taken, "end_s": monotonic() - asked, "is_cut_short": is_cut_short}
