"""Noticing that the script keeps an epoch's batches, from which it may go on training."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from types import FrameType
from typing import Any

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.delivery_events import BatchesKept, Cycled
from ..script import user_code
from . import fingerprints

FOLLOWED_BATCH = 2  # counting from 1; the first is often kept to be shown
FEWEST_LATER_BATCHES = 2  # so that the loop has let go of the followed one

_is_cycled: dict[tuple[Any, ...], bool] = {}  # by where a loader was built and where it is started


@never_raises
def look_for_cycle(iterator: Any, epoch: int, site: tuple[Any, ...]) -> None:
    """Records whether `itertools.cycle` holds the iterator.

    That takes a pass over all objects. So it is done once for a site, and only in code that names `cycle`.
    """
    if site not in _is_cycled:
        _is_cycled[site] = _stack_names_cycle() and _is_held_by_cycle(iterator)
    if _is_cycled[site]:
        event_log.write(Cycled(epoch))


def _stack_names_cycle() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if user_code.is_user_file(frame.f_code.co_filename):
            cycle = frame.f_globals.get("cycle")
            if cycle is itertools.cycle or (cycle is None and "cycle" in frame.f_code.co_names):
                return True
        frame = frame.f_back
    return False


def _is_held_by_cycle(iterator: Any) -> bool:
    holders = gc.get_referrers(iterator)
    wrappers = [holder for holder in holders if type(holder) in (enumerate, itertools.islice)]
    if wrappers:
        holders += gc.get_referrers(*wrappers)
    return any(type(holder) is itertools.cycle for holder in holders)


@never_raises
def follow(batch: Any) -> Any:
    """Returns a weak reference to one of the batch's tensors, or None."""
    for _, value in fingerprints.fields(batch):
        if isinstance(value, torch.Tensor):
            return weakref.ref(value)
    return None


def note_end(followed: Any, epoch: int, calls: int) -> None:
    """Records whether the followed batch has outlived the epoch, which ended at this call of `next`."""
    if followed and followed() is not None and calls > FOLLOWED_BATCH + FEWEST_LATER_BATCHES:
        event_log.write(BatchesKept(epoch))
