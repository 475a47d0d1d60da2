"""What was recorded of a loader: its ranks, their epochs, and each worker's part of an epoch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise, zip_longest

from loaderbench.profile.agent.events.delivery_events import InheritedFileRead
from loaderbench.profile.agent.events.loader_events import (
    FUNCTION,
    Batch,
    EpochStart,
    Fetch,
    Memory,
    NextEpochPlan,
    RandomDraw,
    SampleRead,
)
from loaderbench.profile.agent.events.snapshot_events import Snapshot
from loaderbench.profile.analysis.batch_values import Field, fields_in

TRAINING = "training"
VALIDATION = "validation"
UNKNOWN = "unknown"  # the role of a loader that the script has not read, if its name and order don't tell


@dataclass
class WorkerEpoch:
    """What one worker did in one epoch. A loader with no workers has one of these too."""

    worker: int
    pid: int
    fetches: list[Fetch]
    is_exhausted: bool = False  # its part of an IterableDataset has come to its end
    draws: list[RandomDraw] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)  # of its process, in all epochs
    shared_files: list[str] = field(default_factory=list)  # that it read from, and had not opened itself
    inherited_reads: list[InheritedFileRead] = field(default_factory=list)
    cores: list[int] = field(default_factory=list)  # on which it may run
    batch_bytes: int = 0  # of the tensors in its first batch


@dataclass
class Epoch:
    """One `iter(loader)` in one process, and the batches that were taken from it."""

    start: EpochStart
    pid: int
    batches: list[Batch]
    end: Batch | None  # the `next` that raised StopIteration
    workers: list[WorkerEpoch]
    role: str = TRAINING
    has_successor: bool = False  # the script has gone on to the loader's next epoch
    # The time of the last backward pass or update between its last batch and the next use of any loader.
    last_learned: float = 0.0
    backwards_within: int = 0  # the backward passes between its batches
    backwards_after: int = 0  # and those after its last batch
    is_random: bool | None = None  # whether a sample differs from one epoch to the next, if that was seen
    length: int | None = None  # in batches, according to the sampler
    gpu_idle: dict[float, float] = field(default_factory=dict)  # seconds, by the time when the wait began
    snapshots: list[Snapshot] = field(default_factory=list)
    is_endless: bool = False  # it is one pass over an iterator that goes on, with its workers, into the next epoch
    is_read_on_thread: bool = False  # a background thread takes its batches, and hands them to the loop
    has_the_loops_waits: bool = True  # if not, its batches' times are those of that thread

    @property
    def is_whole(self) -> bool:
        """Whether the script took all of its batches."""
        return bool(self.end) or len(self.batches) == self.length

    @property
    def is_over(self) -> bool:
        """Whether the script took all the batches that it wanted."""
        return self.is_whole or self.has_successor

    @cached_property
    def fetches(self) -> list[Fetch]:
        """The fetches whose batches were delivered, in that order, which goes round the workers."""
        interleaved = chain.from_iterable(zip_longest(*(worker.fetches for worker in self.workers)))
        return [fetch for fetch in interleaved if fetch][: len(self.batches)]

    @property
    def samples(self) -> int:
        """The number of samples that were delivered."""
        return sum(fetch.samples for fetch in self.fetches)


@dataclass
class Loader:
    role: str
    ranks: dict[int, list[Epoch]]
    is_rehearsed: bool = False  # the script has not read it, and its only epoch is the rehearsal's
    # What the rehearsal after the watch has added.
    next_epoch: Epoch | None = None
    next_epoch_plan: NextEpochPlan | None = None
    rereads: list[SampleRead] = field(default_factory=list)

    @property
    def epochs(self) -> list[Epoch]:
        """The first rank's epochs."""
        return self.ranks[min(self.ranks)]

    @property
    def settings(self) -> EpochStart:
        """The loader's settings in its latest epoch."""
        return self.epochs[-1].start

    @property
    def seconds(self) -> float:
        """How long the first rank's epochs took, as far as they were watched."""
        total = 0.0
        for epoch in self.epochs:
            last = epoch.end or epoch.batches[-1]
            total += last.got - epoch.start.began
        return total

    @cached_property
    def fields(self) -> list[Field]:
        """The values of the first rank's batches."""
        epochs = [*self.epochs, self.next_epoch] if self.next_epoch else self.epochs
        return fields_in(list(chain.from_iterable(epoch.snapshots for epoch in epochs)))

    @property
    def ended(self) -> float:
        """When the first rank last got something from the loader."""
        last = self.epochs[-1]
        return (last.end or last.batches[-1]).got

    @property
    def first_wait_s(self) -> float:
        first = self.epochs[0]
        return first.batches[0].got - first.start.began

    @property
    def is_function(self) -> bool:
        """Whether it is no DataLoader, but the function that was given as --batch-function."""
        return self.settings.loader_class == FUNCTION

    @property
    def reuses_workers(self) -> bool | None:
        """Whether most epochs had the workers of the epoch before, or None if nothing shows that."""
        if not self.settings.workers or len(self.epochs) < 2:
            return None
        reused = [earlier.start.pids == later.start.pids for earlier, later in pairwise(self.epochs)]
        return sum(reused) > len(reused) / 2

    def epochs_of_all_ranks(self) -> Iterator[Epoch]:
        return chain.from_iterable(self.ranks.values())


def batches_of(epochs: Iterable[Epoch]) -> list[Batch]:
    return list(chain.from_iterable(epoch.batches for epoch in epochs))


def workers_of(epochs: Iterable[Epoch]) -> list[WorkerEpoch]:
    return list(chain.from_iterable(epoch.workers for epoch in epochs))


def delivered_fetches_of(epochs: list[Epoch]) -> list[Fetch]:
    return list(chain.from_iterable(epoch.fetches for epoch in epochs))
