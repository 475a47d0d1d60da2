"""Noticing that the script changes a Dataset whose workers go on with their old copies of it."""

from __future__ import annotations

from time import monotonic
from typing import Any

from .. import event_log
from ..event_log import never_raises
from ..events.delivery_events import DatasetChanged
from ..events.loader_events import CLOSELY_WATCHED
from ..loop import built_loaders
from ..loop.built_loaders import BuiltLoader
from ..script.epoch_loop import find_epoch_loop
from . import planned_changes
from .dataset_state import DatasetState

ALLOWED_OVERHEAD = 0.0005  # the share of the time for comparing states, after a loader's first epochs


class WorkersCopy:
    """The Dataset as it was when a loader's workers started."""

    def __init__(self, loader: Any, pids: list[int]) -> None:
        self.pids = pids
        self.state = DatasetState(loader)
        self.epochs = 1
        self.next_comparison = 0.0
        self.is_stale = False


@never_raises
def note_epoch(built: BuiltLoader, pids: list[int], keeps_workers: bool) -> None:
    """Runs as an epoch starts. It keeps the state for new workers, and compares it for old ones."""
    loader = built.reference()
    copy = built.workers_copy
    if not copy or copy.pids != pids:
        # Workers that never stop are known only later, but they are a loader's first.
        is_of_interest = bool(pids) and (keeps_workers or not built.has_had_workers)
        built.workers_copy = WorkersCopy(loader, pids) if is_of_interest else None
        built.has_had_workers = True
        return
    copy.epochs += 1
    began = monotonic()
    if copy.epochs <= CLOSELY_WATCHED or began > copy.next_comparison:
        _compare(built, False)
        copy.next_comparison = began + (monotonic() - began) / ALLOWED_OVERHEAD


def look_at_the_pause() -> None:
    """Records the changes that were made within the running epoch, and those that the script is yet to make."""
    read = [built for built in built_loaders.alive() if built.latest_epoch]
    latest = max(read, key=lambda built: built.latest_epoch.began, default=None)
    for built in read:
        if built.workers_copy:
            _foresee(built)
            if built is latest and not built.latest_epoch.has_ended:  # another loader may need another state
                _compare(built, True)


@never_raises
def _foresee(built: BuiltLoader) -> None:
    loader: Any = built.reference()
    if built.workers_copy.is_stale or not (loader.persistent_workers or built.latest_epoch.is_endless):
        return
    loop = find_epoch_loop(built.loop_lines)
    if not loop or loop.contains(built.build_lines) or planned_changes.is_rebuilt(loop, loader):
        return
    change = planned_changes.certain_change(loop, DatasetState(loader))
    if change:
        built.workers_copy.is_stale = True
        event_log.write(DatasetChanged(built.site.instance, change.path, change.place, is_within_epoch=False))


@never_raises
def _compare(built: BuiltLoader, is_within_epoch: bool) -> None:
    copy = built.workers_copy
    path = None if copy.is_stale else DatasetState(built.reference()).first_change_since(copy.state)
    if path:
        copy.is_stale = True
        event_log.write(DatasetChanged(built.site.instance, path, None, is_within_epoch))
