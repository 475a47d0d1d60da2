"""Recording what a traceback shows when the script fails. This costs nothing until then."""

from __future__ import annotations

import atexit
import functools
import numbers
import os
import sys
import traceback
from time import monotonic
from types import FrameType
from typing import Any

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.crash_events import Crash, OutOfRange
from ..script import user_code
from ..tuning import trials

CLASS_LOSSES = ("cross_entropy", "nll_loss")


def install() -> None:
    atexit.register(_record_uncaught, os.getpid())
    _watch_exit()
    _watch_workers()


def _watch_exit() -> None:
    """Wraps `sys.exit`, which Hydra and `torch.multiprocessing.spawn` call while they handle the script's error."""
    original_exit = sys.exit

    @functools.wraps(original_exit)
    def watched_exit(status: Any = None) -> Any:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and isinstance(status, (int, str)) and status and not trials.running:
            _record(error, False)
        original_exit(status)

    sys.exit = watched_exit  # type: ignore[assignment]


def _watch_workers() -> None:
    wrapper_class: Any = torch._utils.ExceptionWrapper  # in which a worker sends its exception to the loop
    original_init = wrapper_class.__init__

    @functools.wraps(original_init)
    def watched_init(wrapper: Any, *arguments: Any, **options: Any) -> None:
        original_init(wrapper, *arguments, **options)
        error = sys.exc_info()[1]
        if error is not None and not trials.running:
            _record(error, True)

    wrapper_class.__init__ = watched_init


def _record_uncaught(pid: int) -> None:
    error = getattr(sys, "last_value", None)  # Python sets that for an uncaught exception
    if isinstance(error, Exception) and pid == os.getpid():
        _record(error, False)


@never_raises
def _record(error: BaseException, is_in_worker: bool) -> None:
    steps = list(traceback.walk_tb(error.__traceback__))
    if not steps:
        return
    frames = [frame for frame, _ in steps]
    place = ""
    for frame, line in steps:
        if user_code.is_user_file(frame.f_code.co_filename):
            place = user_code.place(frame.f_code.co_filename, line)
    crash = Crash(
        at=monotonic(),
        error=type(error).__name__,
        place=place,
        is_in_worker=is_in_worker,
        is_from_worker=frames[-1].f_code.co_name == "reraise",
        sample=_index_being_read(frames),
        output_counts=_output_counts(frames),
    )
    event_log.write(crash)
    _record_out_of_range(frames[-1])


def _index_being_read(frames: list[FrameType]) -> int | None:
    """Returns the index that the innermost Dataset was asked for, which a Subset has already translated."""
    index = None
    for frame in frames:
        code = frame.f_code
        if code.co_name == "__getitem__" and code.co_argcount >= 2:
            owner, key = map(frame.f_locals.get, code.co_varnames[:2])
            if isinstance(owner, torch.utils.data.Dataset) and isinstance(key, numbers.Integral):
                index = int(key)
    return index


def _output_counts(frames: list[FrameType]) -> list[int]:
    """Returns the sizes of the last layers of the models that the user's frames hold."""
    counts: set[int] = set()
    for frame in frames:
        if not user_code.is_user_file(frame.f_code.co_filename):
            continue
        for value in list(frame.f_locals.values()):
            if issubclass(type(value), torch.nn.Module):
                layers = [layer for layer in value.modules() if isinstance(layer, torch.nn.Linear)]
                counts.update(int(layer.out_features) for layer in layers[-1:])
    return sorted(counts)


def _record_out_of_range(frame: FrameType) -> None:
    """Looks at the arguments of torch's function that raised. After a failure on a GPU, they can't be read."""
    if frame.f_globals.get("__name__") != "torch.nn.functional":
        return
    arguments = frame.f_locals
    is_embedding = frame.f_code.co_name == "embedding"
    if is_embedding:
        values = arguments["input"]
        count = len(arguments["weight"])
    elif frame.f_code.co_name in CLASS_LOSSES and arguments["input"].ndim >= 2:
        values = arguments["target"]
        count = arguments["input"].shape[1]
    else:
        return
    if not isinstance(values, torch.Tensor) or not values.is_cpu or values.is_floating_point():
        return
    if not is_embedding:
        values = values[values != arguments["ignore_index"]]
    if values.numel() and (values.min() < 0 or values.max() >= count):
        event_log.write(OutOfRange(is_embedding, int(values.min()), int(values.max()), count))
