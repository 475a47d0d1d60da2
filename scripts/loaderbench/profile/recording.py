"""From the agent's events to the script's loaders, each with its ranks, their epochs, and each worker's part."""

import marshal
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from loaderbench.profile.agent.events import (
    KINDS,
    Batch,
    DeviceIdle,
    Drew,
    Fetch,
    Fetcher,
    Learned,
    Length,
    Memory,
    Moved,
    Pass,
)
from loaderbench.profile.roles import TRAINING, VALIDATION, assign_roles

Event = TypeVar("Event")


@dataclass
class Share:
    """What one worker did in one epoch. A loader with no workers has one of these."""

    worker: int
    fetches: list[Fetch]
    is_exhausted: bool  # an IterableDataset has come to its end
    drew: list[Drew]
    memory: list[Memory]  # of its process, in all epochs
    pid: int
    open_files: list[str] = field(default_factory=list)  # that it read from, and had not opened itself


@dataclass
class Epoch:
    start: Pass
    pid: int
    batches: list[Batch]
    end: Batch | None
    shares: list[Share]
    role: str = TRAINING
    is_left: bool = False  # the script has gone on to the next one
    last_learned: float = 0.0  # after its last batch, and before any loader was used again
    backwards: tuple[int, int] = (0, 0)  # between its batches, and after the last
    is_random: bool | None = None  # whether a sample differs from one epoch to the next, if that was seen
    length: int | None = None  # in batches, as the sampler has it
    idle: dict[float, float] = field(default_factory=dict)  # the GPU's, by when the wait began

    @property
    def is_whole(self) -> bool:
        return bool(self.end) or len(self.batches) == self.length

    @property
    def is_over(self) -> bool:
        return self.is_whole or self.is_left

    @cached_property
    def fetches(self) -> list[Fetch]:
        """Those that were delivered, in order. Workers take turns."""
        in_turns = chain.from_iterable(zip_longest(*(share.fetches for share in self.shares)))
        return list(filter(None, in_turns))[: len(self.batches)]


@dataclass
class Loader:
    role: str
    ranks: dict[int, list[Epoch]]

    @property
    def epochs(self) -> list[Epoch]:
        """The first rank's."""
        return self.ranks[min(self.ranks)]

    @property
    def settings(self) -> Pass:
        return self.epochs[-1].start

    @property
    def seconds(self) -> float:
        return sum((epoch.end or epoch.batches[-1]).got - epoch.start.began for epoch in self.epochs)

    def everywhere(self) -> Iterator[Epoch]:
        return chain.from_iterable(self.ranks.values())


class Recording:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: dict[type, dict[int, list[Any]]] = {kind: defaultdict(list) for kind in KINDS}
        self._offsets: dict[Path, int] = {}
        self._pids: dict[int, list[int]] = defaultdict(list)  # the processes that have had each id

    def read(self) -> None:
        """What has been written since the last time."""
        for file in sorted(self.folder.glob("*.events"), key=_when):
            if file not in self._offsets:
                self._pids[int(file.stem.partition("-")[0])].append(_when(file))
            with file.open("rb") as opened:
                opened.seek(self._offsets.setdefault(file, 0))
                while True:
                    try:
                        code, *values = marshal.load(opened)
                    except (EOFError, ValueError):  # the end, perhaps half written
                        break
                    self.events[KINDS[code]][_when(file)].append(KINDS[code](*values))
                    self._offsets[file] = opened.tell()

    def all(self, kind: type[Event]) -> list[Event]:
        return list(chain.from_iterable(self.events[kind].values()))

    def epochs(self, trial: int = 0, until: float = float("inf")) -> list[Epoch]:
        """The script's own, or those of a setting that was tried."""
        found = []
        pids = {process: pid for pid, processes in self._pids.items() for process in processes}
        for process, passes in list(self.events[Pass].items()):
            batches = _by("of_pass", [each for each in self.events[Batch][process] if each.asked <= until])
            shares, idle = self._shares(passes, trial), dict(self.events[DeviceIdle][process])
            lengths = dict(self.events[Length][process])
            own = []
            for start in (each for each in passes if each.trial == trial):
                taken = batches[start.number]
                end = next((each for each in taken if each.is_end), None)
                if taken := [each for each in taken if not each.is_end]:
                    length = start.batches or lengths.get(start.instance)
                    own.append(Epoch(start, pids[process], taken, end, shares[start.number], length=length, idle=idle))
            assign_roles(own, [each for each in self.events[Learned][process] if each.at <= until])
            found += own
        return sorted(found, key=lambda epoch: epoch.start.began)

    def _shares(self, passes: list[Pass], trial: int) -> dict[int, list[Share]]:
        """A fetcher belongs to the latest pass before it that has its process."""
        by_pid, shares = defaultdict[int, list[Pass]](list), defaultdict[int, list[Share]](list)
        for start in passes:
            for pid in start.pids:
                by_pid[pid].append(start)
        for pid, own in by_pid.items():
            for process in self._pids[pid] if any(each.trial == trial for each in own) else []:
                fetches, drew = _by("fetcher", self.events[Fetch][process]), _by("fetcher", self.events[Drew][process])
                for number, at, worker in self.events[Fetcher][process]:
                    if (place := bisect_right(own, at, key=lambda each: each.began)) and fetches[number]:
                        made = [each for each in fetches[number] if each.samples]
                        is_exhausted = len(made) < len(fetches[number])
                        share = Share(worker, made, is_exhausted, drew[number], self.events[Memory][process], pid)
                        share.open_files = [each.name for each in self.events[Moved][process] if each.fetcher == number]
                        shares[own[place - 1].number].append(share)
        for each in shares.values():
            each.sort(key=lambda share: share.worker)
        return shares

    def loaders(self, until: float) -> list[Loader]:
        """Training loaders first. Those built alike at one line are one, unless they are read side by side."""
        lanes: dict[tuple[tuple[str, ...], int], list[list[Epoch]]] = defaultdict(list)
        for epoch in _without_peeks(self.epochs(until=until)):
            own = lanes[(epoch.role, epoch.start.site, epoch.start.dataset, epoch.start.sampler), epoch.start.rank]
            if lane := next((lane for lane in own if _follows(epoch, lane[-1])), None):
                lane[-1].is_left = True
                lane.append(epoch)
            else:
                own.append([epoch])
        loaders: dict[tuple[tuple[str, ...], int], Loader] = {}
        for (kind, rank), own in lanes.items():
            for number, lane in enumerate(own):
                loaders.setdefault((kind, number), Loader(lane[0].role, {})).ranks[rank] = lane
        for loader in loaders.values():
            loader.ranks = dict(sorted(loader.ranks.items()))
        return sorted(loaders.values(), key=lambda loader: loader.role)


def _when(file: Path) -> int:
    """It names a process, whose id may be used again."""
    return int(file.stem.partition("-")[2])


def _by(name: str, events: list[Event]) -> dict[int, list[Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[getattr(event, name)].append(event)
    return grouped


def _follows(epoch: Epoch, earlier: Epoch) -> bool:
    is_after = earlier.batches[-1].got < epoch.batches[0].asked
    return epoch.pid == earlier.pid and (is_after or epoch.start.instance == earlier.start.instance)


def _without_peeks(epochs: list[Epoch]) -> list[Epoch]:
    """`next(iter(loader))` is no epoch. Nor is one that the watch's end cut before it showed what it was for."""
    usual = {(epoch.pid, epoch.start.instance) for epoch in epochs if len(epoch.batches) > 2}

    def is_one(epoch: Epoch) -> bool:
        few = 2 if epoch.role == VALIDATION and "accelerate" in epoch.start.libraries else 1  # it reads one ahead
        return len(epoch.batches) <= few and not epoch.is_whole and (epoch.pid, epoch.start.instance) in usual

    return [epoch for epoch in epochs if not is_one(epoch)]
