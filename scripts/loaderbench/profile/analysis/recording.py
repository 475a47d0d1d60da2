"""Reading the agent's event files, and assembling the events into epochs and loaders."""

import marshal
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from loaderbench.profile.agent.events.delivery_events import InheritedFileRead
from loaderbench.profile.agent.events.event_kinds import KINDS
from loaderbench.profile.agent.events.loader_events import (
    Batch,
    BatchBytes,
    DeviceIdle,
    Endless,
    EpochStart,
    Fetch,
    FetcherStart,
    Learned,
    LoaderLength,
    LoopWait,
    Memory,
    RandomDraw,
    ReadOnThread,
    SharedFileRead,
)
from loaderbench.profile.agent.events.snapshot_events import Snapshot
from loaderbench.profile.analysis.background_reading import use_the_loops_waits
from loaderbench.profile.analysis.endless import share_out_fetches
from loaderbench.profile.analysis.loaders import VALIDATION, Epoch, Loader, WorkerEpoch
from loaderbench.profile.analysis.roles import assign_roles

Event = TypeVar("Event")
# A process is known by the time in its event file's name, as its pid may be used again.
ProcessKey = int
MOST_PEEKS = 2  # at one loader; more are a validation on one batch
MOST_READ_AHEAD = 4  # batches that a background thread takes for a peek


class LoaderKind(NamedTuple):
    """What the epochs of one reported loader have in common."""

    role: str
    site: str
    dataset: str
    sampler: str


class Recording:
    """The events of all the command's processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: dict[type, dict[ProcessKey, list[Any]]] = {kind: defaultdict(list) for kind in KINDS}
        self._offsets: dict[Path, int] = {}  # up to which each file has been read
        self._processes_by_pid: dict[int, list[ProcessKey]] = defaultdict(list)
        self._pid_by_process: dict[ProcessKey, int] = {}

    def read(self) -> None:
        """Reads what has been written since the last call."""
        for file in sorted(self.folder.glob("*.events"), key=_process_key):
            process = _process_key(file)
            if file not in self._offsets:
                pid = int(file.stem.partition("-")[0])
                self._processes_by_pid[pid].append(process)
                self._pid_by_process[process] = pid
                self._offsets[file] = 0
            with file.open("rb") as opened:
                opened.seek(self._offsets[file])
                while True:
                    try:
                        code, *values = marshal.load(opened)
                    except (EOFError, ValueError):  # the end, where an event may be half written
                        break
                    kind = KINDS[code]
                    self.events[kind][process].append(kind(*values))
                    self._offsets[file] = opened.tell()

    def all(self, kind: type[Event]) -> list[Event]:
        """Returns all processes' events of one kind."""
        return list(chain.from_iterable(self.events[kind].values()))

    def of_process(self, kind: type[Event], pid: int) -> list[Event]:
        """Returns one process's events of one kind."""
        return list(chain.from_iterable(self.events[kind][process] for process in self._processes_by_pid[pid]))

    def epochs(self, trial: int = 0, until: float = math.inf) -> list[Epoch]:
        """Returns the script's own epochs, or those of a setting that was tried, in the order of their starts."""
        epochs = []
        for process in list(self.events[EpochStart]):
            epochs += self._epochs_of(process, trial, until)
        return sorted(epochs, key=lambda epoch: epoch.start.began)

    def _epochs_of(self, process: ProcessKey, trial: int, until: float) -> list[Epoch]:
        starts = self.events[EpochStart][process]
        calls_by_epoch = _group_by("epoch", [batch for batch in self.events[Batch][process] if batch.asked <= until])
        workers_by_epoch = self._workers_by_epoch(starts, trial)
        gpu_idle = dict(self.events[DeviceIdle][process])
        lengths = dict(self.events[LoaderLength][process])
        snapshots_by_epoch = _group_by("epoch", self.events[Snapshot][process])
        endless = dict(self.events[Endless][process])
        first_numbers: dict[int, int] = {}  # by an epoch's number, that of the first epoch of its iterator
        epochs = []
        for start in starts:
            first_numbers[start.number] = first_numbers.get(start.continues or 0, start.number)
            calls = calls_by_epoch[start.number]
            batches = [call for call in calls if not call.is_end]
            if start.trial != trial or not batches:
                continue
            epoch = Epoch(
                start=start,
                pid=self._pid_by_process[process],
                batches=batches,
                end=next((call for call in calls if call.is_end), None),
                workers=workers_by_epoch[start.number],
                length=start.batches or endless.get(start.number) or lengths.get(start.instance),
                gpu_idle=gpu_idle,
                snapshots=snapshots_by_epoch[start.number],
                is_endless=start.number in endless,
            )
            epochs.append(epoch)

        passes = defaultdict(list)
        for epoch in epochs:
            if epoch.is_endless:
                passes[first_numbers[epoch.start.number]].append(epoch)
        for first_number, of_one_iterator in passes.items():
            share_out_fetches(of_one_iterator, workers_by_epoch[first_number])
        learned = [event for event in self.events[Learned][process] if event.at <= until]
        use_the_loops_waits(epochs, self.events[ReadOnThread][process], self.events[LoopWait][process], learned)
        assign_roles(epochs, learned)
        return epochs

    def failed_starts(self) -> list[tuple[EpochStart, list[WorkerEpoch]]]:
        """Returns the last epoch that each process began, if it gave no batch, with what its workers did."""
        failed = []
        for process, starts in list(self.events[EpochStart].items()):
            if starts and not any(batch.epoch == starts[-1].number for batch in self.events[Batch][process]):
                failed.append((starts[-1], self._workers_by_epoch(starts, trial=0)[starts[-1].number]))
        return [(start, workers) for start, workers in failed if not start.trial]

    def _workers_by_epoch(self, starts: list[EpochStart], trial: int) -> dict[int, list[WorkerEpoch]]:
        """Assigns each fetcher to the latest epoch that began before it and has its process among the workers."""
        starts_by_pid: dict[int, list[EpochStart]] = defaultdict(list)
        for start in starts:
            if start.continues is None:
                for pid in start.pids:
                    starts_by_pid[pid].append(start)
        workers = defaultdict(list)
        for pid, candidates in starts_by_pid.items():
            if not any(start.trial == trial for start in candidates):
                continue
            for process in self._processes_by_pid[pid]:
                for began, worker in self._worker_epochs_of(process):
                    earlier_count = bisect_right(candidates, began, key=lambda start: start.began)
                    if earlier_count:
                        workers[candidates[earlier_count - 1].number].append(worker)
        for of_an_epoch in workers.values():
            of_an_epoch.sort(key=lambda worker: worker.worker)
        return workers

    def _worker_epochs_of(self, process: ProcessKey) -> list[tuple[float, WorkerEpoch]]:
        """Returns what each of a process's fetchers did, with the time when it began."""
        fetches_by_fetcher = _group_by("fetcher", self.events[Fetch][process])
        draws_by_fetcher = _group_by("fetcher", self.events[RandomDraw][process])
        files_by_fetcher = _group_by("fetcher", self.events[SharedFileRead][process])
        inherited_by_fetcher = _group_by("fetcher", self.events[InheritedFileRead][process])
        batch_bytes = dict(self.events[BatchBytes][process])
        worker_epochs = []
        for fetcher in self.events[FetcherStart][process]:
            fetches = fetches_by_fetcher[fetcher.number]
            if not fetches and fetcher.number not in batch_bytes:
                continue
            worker = WorkerEpoch(
                worker=fetcher.worker,
                pid=self._pid_by_process[process],
                fetches=[fetch for fetch in fetches if fetch.samples],
                is_exhausted=any(not fetch.samples for fetch in fetches),
                draws=draws_by_fetcher[fetcher.number],
                memory=self.events[Memory][process],
                shared_files=[read.name for read in files_by_fetcher[fetcher.number]],
                inherited_reads=inherited_by_fetcher[fetcher.number],
                cores=fetcher.cores,
                batch_bytes=batch_bytes.get(fetcher.number, 0),
            )
            worker_epochs.append((fetcher.at, worker))
        return worker_epochs

    def loaders(self, until: float) -> list[Loader]:
        """Returns the script's loaders, those for training first.

        Loader objects that were built alike at one line count as one loader, unless they are read side by side.
        """
        # A sequence is the epochs of one loader on one rank.
        sequences: dict[tuple[LoaderKind, int], list[list[Epoch]]] = defaultdict(list)
        for epoch in _without_peeks(self.epochs(until=until)):
            kind = LoaderKind(epoch.role, epoch.start.site, epoch.start.dataset, epoch.start.sampler)
            _add_to_a_sequence(epoch, sequences[kind, epoch.start.rank])
        loaders: dict[tuple[LoaderKind, int], Loader] = {}
        for (kind, rank), side_by_side in sequences.items():
            for number, sequence in enumerate(side_by_side):
                loader = loaders.setdefault((kind, number), Loader(kind.role, {}))
                loader.ranks[rank] = sequence
        for loader in loaders.values():
            loader.ranks = dict(sorted(loader.ranks.items()))
        return sorted(loaders.values(), key=lambda loader: loader.role == VALIDATION)


def _process_key(file: Path) -> ProcessKey:
    return int(file.stem.partition("-")[2])


def _group_by(field: str, events: list[Event]) -> dict[int, list[Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[getattr(event, field)].append(event)
    return grouped


def _add_to_a_sequence(epoch: Epoch, sequences: list[list[Epoch]]) -> None:
    """Appends the epoch to the first sequence that it continues, or starts a new one."""
    for sequence in sequences:
        previous = sequence[-1]
        is_later = previous.batches[-1].got < epoch.batches[0].asked
        is_same_object = epoch.start.instance == previous.start.instance
        if epoch.pid == previous.pid and (is_later or is_same_object):
            previous.has_successor = True
            sequence.append(epoch)
            return
    sequences.append([epoch])


def _without_peeks(epochs: list[Epoch]) -> list[Epoch]:
    """Drops peeks, which are unfinished epochs of about one batch.

    A peek is a `next(iter(loader))`, or an epoch that the end of the watch cut off before its role showed. If a loader
    is only ever read like that, and often, those are its epochs.
    """
    read_at_length = {(epoch.pid, epoch.start.instance) for epoch in epochs if len(epoch.batches) > 2}
    epoch_counts = Counter((epoch.pid, epoch.start.site, epoch.role) for epoch in epochs)
    has_training = any(epoch.role != VALIDATION for epoch in epochs)

    def is_peek(epoch: Epoch) -> bool:
        reads_ahead = epoch.role == VALIDATION and "accelerate" in epoch.start.libraries  # by one batch
        most_batches = 2 if reads_ahead else 1
        if epoch.is_read_on_thread and epoch.role == VALIDATION:
            most_batches = MOST_READ_AHEAD
        if len(epoch.batches) > most_batches or epoch.is_whole:
            return False
        is_rare = epoch_counts[epoch.pid, epoch.start.site, epoch.role] <= MOST_PEEKS
        is_only_a_look = has_training and epoch.role == VALIDATION and is_rare
        return is_only_a_look or (epoch.pid, epoch.start.instance) in read_at_length

    return [epoch for epoch in epochs if not is_peek(epoch)]
