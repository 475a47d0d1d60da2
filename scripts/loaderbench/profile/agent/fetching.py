"""The workers' side: how long each batch takes to make, and what goes into it."""

from __future__ import annotations

import functools
import itertools
import math
import multiprocessing
import os
import random
import threading
from array import array
from time import monotonic
from typing import Any

import torch

from . import generators, handles, handover, journal, marks, memory, places, stages
from .describing import rank
from .events import COLLATING, FILE, INPUT, Drew, Fetch, Fetcher, Moved
from .journal import harmless
from .stages import WATCHING, clock

ATTRIBUTE = "_loaderbench"
ALLOWED = 0.002  # of the time, for each of timing stages and marking samples
SWITCH_S, PATCHING_S = 2.5e-6, 100e-6  # what timing the stages costs
# At the start of a closely watched pass so many samples are marked, whatever that costs, and more while it is cheap.
MARKED_OF_A_STREAM, MARKED_WITH_INDICES, MARKING_S = 2048, 128, 0.01

watching = handover.Total()
_numbers = itertools.count(1)
_chance = random.Random()  # not the script's
_fetching = threading.local()
_is_close = False


class Process:
    """What outlasts a pass in a persistent worker."""

    def __init__(self) -> None:
        self.asks_worker, self.memory = False, memory.Gauge()


_process = Process()


def is_inside() -> bool:
    return bool(getattr(_fetching, "watcher", None) or _worker())


def _worker() -> Any:
    return torch.utils.data._utils.worker._worker_info


def prepare(is_close: bool) -> None:
    """Before a pass starts its workers. Spawned and persistent ones learn from a file how closely to watch."""
    global _is_close
    if is_close != _is_close:
        name = f"{os.getpid()}.close"
        journal.touch(name) if is_close else os.unlink(journal.path(name))
        _is_close = is_close
    stages.find_functions()


def watch() -> None:
    data = torch.utils.data
    module = data._utils.fetch
    build, get_worker_info = module._BaseDatasetFetcher.__init__, data.get_worker_info

    @functools.wraps(build)
    def watched_build(fetcher: Any, *arguments: Any, **options: Any) -> None:
        build(fetcher, *arguments, **options)
        if not getattr(_fetching, "watcher", None):
            _attach(fetcher)

    @functools.wraps(get_worker_info)
    def watched_info() -> Any:
        watcher = getattr(_fetching, "watcher", None)
        if not (watcher and watcher.is_collating):  # torch's own collating asks too
            (watcher or _process).asks_worker = True
        return get_worker_info()

    module._BaseDatasetFetcher.__init__ = watched_build
    data.get_worker_info = data.dataloader.get_worker_info = data._utils.worker.get_worker_info = watched_info
    for kind in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        kind.fetch = _watched(kind.fetch)
    os.register_at_fork(after_in_child=_start_afresh)


def _start_afresh() -> None:
    global _process, _is_close
    _process, _is_close = Process(), False
    _chance.seed(os.getpid())
    handover.sent.take()


@harmless
def _attach(fetcher: Any) -> None:
    watcher = vars(fetcher)[ATTRIBUTE] = Watcher(fetcher.collate_fn, fetcher.auto_collation)
    fetcher.collate_fn = watcher.collate
    if watcher.is_close and isinstance(fetcher.dataset, torch.utils.data.IterableDataset):
        watcher.generators = generators.find({"dataset": fetcher.dataset}) or []


def _watched(fetch: Any) -> Any:
    @functools.wraps(fetch)
    def watched_fetch(fetcher: Any, index: Any) -> Any:
        if not (watcher := fetcher.__dict__.get(ATTRIBUTE)):
            return fetch(fetcher, index)
        began = entered = monotonic()
        watcher.batches += 1
        watcher.samples = 0
        if watcher.batches >= watcher.next_timed and not clock.thread:
            watcher.start_timing(fetcher)
            began = monotonic()
        _fetching.watcher = watcher
        try:
            batch = fetch(fetcher, index)
        except BaseException as error:
            _fetching.watcher = None
            watcher.stop_timing()
            if isinstance(error, StopIteration):
                journal.write(Fetch(watcher.number, began, 0.0, 0))
            raise
        _fetching.watcher = None
        if seconds := watcher.end(began, monotonic() - began, index, batch):
            watching.seconds += monotonic() - entered - seconds
        return batch

    return watched_fetch


class Watcher:
    """Of one worker in one pass. It counts every batch, and looks into as many as it can afford."""

    def __init__(self, collate: Any, is_batched: bool) -> None:
        self.own_collate, self.is_batched, self.number = collate, is_batched, next(_numbers)
        self.worker, self.created = _worker(), monotonic()
        parent: Any = multiprocessing.parent_process()
        self.is_close = os.path.exists(journal.path(f"{parent.pid}.close")) if self.worker else _is_close
        self.batches = self.samples = self.marked = self.next_timed = 0
        self.is_marking, self.marking_s, self.weight = self.is_close, 0.0, 1.0
        self.is_timed = self.is_collating = self.asks_worker = self.has_file_for_each = False
        self.marks: Any = None
        self.generators: list[generators.Found] = []
        journal.write(Fetcher(self.number, self.created, self.worker.id if self.worker else 0))

    @harmless
    def start_timing(self, fetcher: Any) -> None:
        self._note_draws(self.batches - 1)
        self.marks = None
        self.positions = self.is_close and self.batches == 1 and not self.worker and handles.positions()
        if self.batches <= 2:  # a Dataset may import a library, or make a generator, when it is first used
            stages.find_functions()
            roots = {"dataset": fetcher.dataset, "collate_fn": self.own_collate}
            roots["iterator"] = getattr(fetcher, "dataset_iter", None)
            self.generators = (self.is_close and generators.find(roots)) or []
        self.clocks = journal.clocks()
        clock.start(self.is_marking, self.has_file_for_each)
        self.is_timed = True

    def stop_timing(self) -> None:
        if self.is_timed:
            self.is_timed = False
            clock.stop()

    def collate(self, samples: Any) -> Any:
        before = clock.switch(WATCHING) if self.is_timed else ""
        is_list = self.is_batched and type(samples) is list
        self.samples = len(samples) if is_list else marks.rows(samples) or 1
        if self.is_timed:
            if self.is_marking:
                self.marks = marks.of_samples(samples) if is_list else marks.of_rows(samples, self.samples)
            clock.switch(COLLATING)
        self.is_collating = True
        try:
            return self.own_collate(samples)
        finally:
            self.is_collating = False
            if self.is_timed:
                clock.switch(before)

    @harmless
    def end(self, began: float, seconds: float, index: Any, batch: Any) -> float:
        """Returns the seconds that were the script's own."""
        is_listed = type(index) is list and index[:1] != [None]
        self.samples = len(index) if is_listed else self.samples
        sent_s, asks = handover.sent.take(), self.asks_worker or _process.asks_worker
        if self.is_timed:
            self.stop_timing()
            event = self._timed(began, is_listed)._replace(sent_s=sent_s, asks_worker=asks)
        else:
            event = Fetch(self.number, began, seconds, self.samples, sent_s, asks)
        journal.write(event._replace(indices=_indices(index)) if self.is_close else event)
        if self.worker:
            _process.memory.count(batch, self.worker.id, self.is_close)
        return event.seconds

    def _timed(self, began: float, is_listed: bool) -> Fetch:
        spent = [now - before for now, before in zip(journal.clocks(), self.clocks)]
        own_s = clock.seconds.pop(WATCHING, 0.0)
        event = Fetch(
            self.number,
            began,
            sum(clock.seconds.values()),
            self.samples,
            cpu_s=spent[0] - own_s,
            process_cpu_s=spent[1] - own_s,
            queued_s=spent[2],
            weight=self.weight,
            stages=dict(clock.seconds),
            marks=self.marks and self._with_origins(is_listed),
            folder=_folder() if clock.has_images else "",
        )
        self._note_draws(self.batches)
        for name, seeds in clock.seeds.items() if self.is_close and self.batches <= 2 else ():
            is_constant = is_listed and len(seeds) > 1 and len(set(seeds)) == 1 and seeds[0] is not None
            journal.write(Drew(self.number, self.batches, name, "", [hash(seeds[0])] if is_constant else []))
        for name in (self.positions and handles.moved(self.positions)) or ():
            journal.write(Moved(self.number, name))
        self._plan(own_s, clock.switches * SWITCH_S + PATCHING_S, is_listed)
        return event

    def _note_draws(self, batch: int) -> None:
        for found in self.generators:
            if streams := generators.streams(found):
                place = places.of_assignment(found.code, found.variable)
                journal.write(Drew(self.number, batch, found.name, place, streams))
        self.generators = []

    def _plan(self, marking_s: float, timing_s: float, has_indices: bool) -> None:
        """Which batch is timed next. By chance, so that no pattern in the data is missed."""
        allowed_s = ALLOWED * (monotonic() - self.created)
        if self.is_marking:
            self.marked += self.samples
            self.marking_s += marking_s + timing_s
            # Only what two ranks have both marked shows whether an index is the same sample on each.
            fewest = MARKED_WITH_INDICES if has_indices and rank()["world"] == 1 else MARKED_OF_A_STREAM
            self.is_marking = self.marked < fewest or self.marking_s < MARKING_S + allowed_s
        is_next = self.is_marking or (self.is_close and self.batches < 2)
        self.weight = 1.0 if is_next else max(timing_s * self.batches / allowed_s, 1.0)
        gap = math.log(1 - _chance.random()) / math.log(1 - 1 / self.weight) if self.weight > 1 else 0
        self.next_timed = self.batches + 1 + int(gap)

    def _with_origins(self, has_indices: bool) -> dict[str, list[int]]:
        """What the samples were made from, which augmenting doesn't change."""
        files = [marks.digest(os.fsencode(name)) for name in clock.files]
        for name, found in ((FILE, files), (INPUT, clock.inputs)):
            if name == INPUT and len(found) > self.samples:  # several views of each
                found = [mark for mark, _ in itertools.groupby(found)]
            if has_indices and found and not len(found) % self.samples:  # an image and its mask
                found = found[:: len(found) // self.samples]
            if found and None not in found:
                self.marks[name] = found
        self.has_file_for_each = len(self.marks.get(FILE, ())) == self.samples > 1
        return self.marks


def _indices(index: Any) -> list[int] | None:
    try:
        return array("q", index if isinstance(index, list) else [index]).tolist()
    except (TypeError, OverflowError):  # an IterableDataset, or keys that are no places
        return None


def _folder() -> str:
    folders = {os.path.dirname(os.fsdecode(name)) for name in clock.files}
    return os.path.commonpath(list(map(os.path.abspath, folders))) if folders else "?"
