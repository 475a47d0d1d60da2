"""The workers' side: how long each batch takes to make, and what goes into it."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import operator
import os
import random
import re
import threading
from time import monotonic, perf_counter
from typing import Any

import torch

from . import generators, handover, journal, marks, places, stages
from .events import COLLATING, FILE, INPUT, Drew, Fetch, Fetcher, Memory
from .journal import harmless
from .stages import WATCHING, clock

ATTRIBUTE = "_loaderbench"
ALLOWED = 0.003  # of the time, for each of timing stages, marking samples and reading memory
SWITCH_S, PATCHING_S = 1.5e-6, 30e-6  # what timing the stages costs
ALWAYS_MARKED = 2048  # samples at the start of a closely watched pass, whatever that costs
MEMORY_AT = {2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256}  # batches, in a closely watched worker

watching = handover.Total()
_numbers = itertools.count(1)
_chance = random.Random()  # not the script's
_fetching = threading.local()
_is_close = False


class Process:
    """What outlasts a pass in a persistent worker."""

    def __init__(self) -> None:
        self.batches, self.asks_worker, self.memory_due = 0, False, monotonic() + 2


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


def _watched(fetch: Any) -> Any:
    @functools.wraps(fetch)
    def watched_fetch(fetcher: Any, index: Any) -> Any:
        began = monotonic()
        if not (watcher := vars(fetcher).get(ATTRIBUTE)) or not watcher.begin(fetcher):
            return fetch(fetcher, index)
        _fetching.watcher = watcher
        try:
            batch = fetch(fetcher, index)
        except StopIteration:
            watcher.end(None, None)
            raise
        except BaseException:
            watcher.put_back()
            raise
        if seconds := watcher.end(index, batch):
            watching.seconds += monotonic() - began - seconds
        return batch

    return watched_fetch


class Watcher:
    """Of one worker in one pass."""

    def __init__(self, collate: Any, is_batched: bool) -> None:
        self.own_collate, self.is_batched, self.number = collate, is_batched, next(_numbers)
        self.worker = _worker()
        parent: Any = multiprocessing.parent_process()
        self.is_close = os.path.exists(journal.path(f"{parent.pid}.close")) if self.worker else _is_close
        self.is_marking, self.chance, self.created = self.is_close, 1.0, monotonic()
        self.batches = self.marked = 0
        self.marking_s, self.asks_worker, self.is_collating = 0.0, False, False
        self.is_timed, self.marks = False, None  # type: tuple[bool, Any]
        journal.write(Fetcher(self.number, self.created, self.worker.id if self.worker else 0))

    @harmless
    def begin(self, fetcher: Any) -> bool:
        self.batches += 1
        self.samples, self.marks = 0, None
        self.generators: list[generators.Found] = []
        if self.batches <= 2:  # a Dataset may import a library, or make a generator, when it is first used
            stages.find_functions()
            self.generators = self._find_generators(fetcher) if self.is_close else []
        self.weight = 1.0 if self.is_marking else 1 / self.chance
        self.is_timed = not clock.thread and (self.is_marking or _chance.random() < self.chance)
        self.clocks, self.began = journal.clocks(), monotonic()
        if self.is_timed:
            clock.start(self.is_marking)
        return True

    @harmless
    def _find_generators(self, fetcher: Any) -> list[generators.Found]:
        roots = {"dataset": fetcher.dataset, "collate_fn": self.own_collate}
        return generators.find({**roots, "iterator": getattr(fetcher, "dataset_iter", None)})

    def collate(self, samples: Any) -> Any:
        before = clock.switch(WATCHING) if self.is_timed else ""
        self._look_at(samples)
        if self.is_timed:
            clock.switch(COLLATING)
        self.is_collating = True
        try:
            return self.own_collate(samples)
        finally:
            self.is_collating = False
            if self.is_timed:
                clock.switch(before)

    @harmless
    def _look_at(self, samples: Any) -> None:
        is_list = self.is_batched and isinstance(samples, list)
        self.samples = len(samples) if is_list else 1
        if not is_list:
            self.samples = marks.rows(samples)
        if self.is_marking:
            self.marks = marks.of_samples(samples if is_list else marks.split(samples, self.samples))

    def put_back(self) -> None:
        _fetching.watcher = None
        if self.is_timed:
            clock.stop()
            self.is_timed = False

    @harmless
    def end(self, index: Any, batch: Any) -> float:
        """Returns the seconds that were the script's own."""
        was_timed = self.is_timed
        self.put_back()
        seconds, clocks, before = monotonic() - self.began, journal.clocks(), self.clocks
        own_s = clock.seconds.pop(WATCHING, 0.0) if was_timed else 0.0
        is_list = isinstance(index, list) and bool(index) and index[0] is not None
        event = Fetch(
            self.number,
            self.began,
            seconds - own_s,
            len(index) if is_list else self.samples,
            clocks[0] - before[0] - own_s,
            clocks[1] - before[1] - own_s,
            clocks[2] - before[2],
            handover.sent.take() if self.worker else 0.0,
            self.asks_worker or _process.asks_worker,
            self.weight,
            dict(clock.seconds) if was_timed else None,
            _indices(index) if self.is_close else None,
            self._with_origins(is_list) if was_timed and self.marks else self.marks,
            _folder() if was_timed and self.batches <= 2 and clock.has_images else "",
        )
        journal.write(event)
        if was_timed:
            self._keep_cheap(own_s, clock.switches * SWITCH_S + PATCHING_S)
        for found in self.generators or []:
            if streams := generators.streams(found):
                place = places.of_assignment(found.code, found.variable)
                journal.write(Drew(self.number, self.batches, found.name, place, streams))
        if self.worker:
            _note_memory(batch, self.is_close)
        return event.seconds

    def _keep_cheap(self, marking_s: float, timing_s: float) -> None:
        allowed_s = ALLOWED * (monotonic() - self.created)
        self.chance = min(allowed_s / self.batches / timing_s, 1.0)
        self.marked += self.samples
        self.marking_s += marking_s + timing_s
        self.is_marking &= self.marked < ALWAYS_MARKED or self.marking_s < allowed_s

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
        return self.marks


def _indices(index: Any) -> list[int] | None:
    try:
        return [operator.index(each) for each in (index if isinstance(index, list) else [index])]
    except TypeError:  # an IterableDataset, or keys that are no numbers
        return None


def _folder() -> str:
    return os.path.commonpath([os.path.dirname(os.path.abspath(name)) for name in clock.files]) if clock.files else "?"


@harmless
def _note_memory(batch: Any, is_close: bool) -> None:
    _process.batches += 1
    if not ((is_close and _process.batches in MEMORY_AT) or monotonic() > _process.memory_due):
        return
    began, _process.memory_due = perf_counter(), float("inf")
    if not os.path.exists(file := "/proc/self/smaps_rollup"):
        return
    with open(file) as opened:
        sizes = {name: 1024 * int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", opened.read())}
    journal.write(Memory(_process.batches, sizes["Anonymous"], sizes["Shared_Dirty"], marks.size_in_bytes(batch)))
    _process.memory_due = monotonic() + (perf_counter() - began) / ALLOWED
