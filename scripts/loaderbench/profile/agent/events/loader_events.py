"""The events of loaders, epochs and batches. Times are the machine's monotonic clock, and a place is `file:line`.

Events are named tuples of plain values, so that `marshal` writes them quickly and any Python reads them.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Tuple

# The stages of making a batch. Each step of a Compose is a further stage, under its own name.
READING = "reading"
DECODING = "decoding"
TOKENISING = "tokenising"
ON_THREADS = "reading and decoding on threads"  # the wait for the threads of a loaderkit.DataLoader with no workers
COLLATING = "collating"
HANDING_OVER = "handing over"
REST = "rest"  # the rest of the Dataset's own code

# The columns of fingerprints. A column has one number for each sample of a batch.
WHOLE = "whole"  # of the whole sample
FILE = "file"  # of the name of the file that was opened for it
INPUT = "input"  # of what went into the Compose
FIELD = "field "  # the prefix of a column for one field of the sample
NUMBER = "number "  # the same for a field that is a whole number, which is its own fingerprint

CLOSELY_WATCHED = 3  # this many first epochs of each loader also have their indices and fingerprints recorded
NO_FILE = "?"  # the `folder` of images that came from no file
REHEARSAL = -1  # the `trial` of the epochs that `rehearsal` reads
FUNCTION = "function"  # the `loader_class` of a function that was given as --batch-function
NOTEBOOK_CELL = "cell "  # starts a place in a notebook, as in `cell 3:5`

LineKey = Tuple[str, str, str]  # a place, its function, and the library's function that it was in, or an empty text


class TorchImported(NamedTuple):
    version: str


class LoaderBuilt(NamedTuple):
    site: str


class EpochStart(NamedTuple):
    """One call of `iter(loader)`, with the loader's settings at that time."""

    number: int
    continues: int | None  # the number of the epoch whose iterator it goes on with, in an endless loader
    began: float
    ready: float  # when `iter` returned
    site: str  # where the user's code built the loader
    stack: list[str]  # the user's lines that led to building it, innermost first
    loader_class: str  # as `module.Name`
    loop: str  # where the user's code loops over it
    builder: str  # the library that built the loader for the user's code, if any
    libraries: list[str]  # the libraries that stand between the loop and the loader
    instance: int  # identifies the loader object
    pids: list[int]  # the processes that make the batches
    rank: int
    world: int
    is_joined: bool  # within DDP's `join`, which lets ranks be uneven
    trial: int  # the number of the setting that is being tried; 0 in the script's own epochs
    dataset: str
    dataset_length: int | None
    root: str
    places: dict[str, str]  # where the Dataset's methods and worker_init_fn are defined
    state: dict[str, int]  # a hash of each plain attribute of the Dataset
    has_set_epoch: bool
    iterable: bool
    sampler: str
    replacement: bool
    batches: int | None
    batch_size: int | None
    workers: int
    persistent: bool
    prefetch: int
    pinned: bool
    has_cache: bool  # it is a loaderkit.DataLoader with `cache`
    start_method: str
    cores: int
    has_thread_workers: bool  # as MONAI can have; they are not watched
    free_shared_bytes: int | None  # in /dev/shm, before its workers started
    uses_shared_memory: bool  # loaderkit's workers don't
    packed_files: list[str] | None = None  # the tar shards or Parquet files that the Dataset names


class Endless(NamedTuple):
    """The epoch is one pass over an iterator that never ends."""

    epoch: int
    batches: int | None  # in a pass


class ReadOnThread(NamedTuple):
    """A thread other than the main one takes the epoch's batches."""

    epoch: int
    thread: int


class LoopWait(NamedTuple):
    """A thread has waited for the thread that reads this epoch."""

    epoch: int
    thread: int
    asked: float
    got: float
    cpu_clocks: tuple[float, float, float]  # as `event_log.cpu_clocks` gave them at the end


class Batch(NamedTuple):
    """One call of `next`, in the training loop."""

    epoch: int  # the `number` of its EpochStart
    asked: float
    got: float
    is_end: bool  # it raised StopIteration
    # What `event_log.cpu_clocks` gained since the last `next` returned. Quick steps have it only now and then.
    cpu_times: tuple[float, float, float] | None
    received_s: float  # spent in the loop's process on receiving and unpickling the batch
    watching_s: float  # what the agent has added to the wait, if there are no workers
    has_gradients: bool
    is_evaluating: bool


class Learned(NamedTuple):
    """A backward pass or an optimiser's step has returned."""

    at: float
    is_update: bool  # it was the optimiser's step
    thread: int


class DeviceIdle(NamedTuple):
    """How long the GPU had nothing to do, in the wait that began at `asked`."""

    asked: float
    seconds: float


class LoaderLength(NamedTuple):
    instance: int
    batches: int


class FetcherStart(NamedTuple):
    """A worker, or a loader with no workers, has begun an epoch. Torch makes a new fetcher for each epoch."""

    number: int
    at: float
    worker: int
    cores: list[int]  # on which it may run


class Fetch(NamedTuple):
    """The making of one batch. No samples means that the worker's part of an IterableDataset is at its end."""

    fetcher: int
    began: float
    seconds: float
    samples: int
    sent_s: float = 0.0  # spent in the worker on pickling batches, since its last Fetch
    asks_worker: bool = False  # whether the Dataset has called get_worker_info
    indices: list[int] | None = None
    lines: dict[LineKey, float] | None = None  # the seconds that the stack sampler counted for each
    sample_times: bytes = b""  # doubles: when each sample began, and when the last one ended
    sample_indices: bytes = b""  # 64-bit integers, if it has those times and the Dataset has indices
    # The other fields are set only if the batch's stages were timed.
    stages: dict[str, float] | None = None
    weight: float = 0.0  # how many batches this one stands for, as only some batches are timed
    cpu_s: float = 0.0
    process_cpu_s: float = 0.0
    queued_s: float = 0.0  # waiting for a core
    fingerprints: dict[str, list[int]] | None = None
    folder: str = ""  # the folder that holds the images that it opened, or NO_FILE
    image_work: dict[str, Any] | None = None  # see `image_work.of_batch`


class RandomDraw(NamedTuple):
    """A random generator was used in one of a fetcher's first batches. Batch 0 is `iter(dataset)`."""

    fetcher: int
    batch: int
    name: str
    place: str
    streams: list[int]  # two generators that have one of these ids in common give the same numbers
    start: int | None = None  # a hash of the state from which it drew, unless it was seeded in that batch
    is_seeded: bool = False  # the code gave it a seed in that batch, or one for each sample if it made it there


class SharedFileRead(NamedTuple):
    """The first batch has moved the position of a file that was open before it."""

    fetcher: int
    name: str


class Memory(NamedTuple):
    """A worker's memory in bytes, after it has made this many batches."""

    batches: int
    anonymous: int
    shared: int | None
    batch_bytes: int


class BatchBytes(NamedTuple):
    """The size of the tensors in a worker's first batch, which travel through /dev/shm."""

    fetcher: int
    size: int


class BatchFunctionFound(NamedTuple):
    place: str


class Unread(NamedTuple):
    """A loader that the script had built and not yet read when the watch ended."""

    instance: int
    site: str
    is_for_validation: bool  # going by its name or its order
    dataset: str
    batch_size: int | None
    workers: int
    persistent: bool


class NextEpochPlan(NamedTuple):
    """What the script's code says of the epoch that was rehearsed."""

    instance: int
    lacks_set_epoch: bool  # a sampler or Dataset has that method, and no code will call it with a new number
    doubt: str | None  # why the real epoch may not be like the rehearsed one
    may_change_workers: bool = True  # the loop may set something from which the workers get their seeds


class SampleRead(NamedTuple):
    """A slow sample was read again in the rehearsal."""

    instance: int
    sample: int
    seconds: float
    files: list[str]


class RehearsalFailed(NamedTuple):
    instance: int
    error: str


class AgentError(NamedTuple):
    """A part of the agent has failed, and the script has gone on."""

    description: str
