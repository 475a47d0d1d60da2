"""What the agent writes down. Times are the machine's monotonic clock, and a place is `file:line`."""

from __future__ import annotations

from typing import NamedTuple

READING, DECODING, COLLATING, HANDING_OVER = "reading", "decoding", "collating", "handing over"
REST = "rest"  # of the Dataset's own code
# Columns of marks. Any other is one field of the sample, and its name starts with FIELD or NUMBER.
WHOLE, FILE, INPUT = "whole", "file", "input"
FIELD, NUMBER = "field ", "number "  # a whole number is its own mark
CLOSELY_WATCHED = 3  # passes of each loader, whose samples are marked


class Torch(NamedTuple):
    version: str


class Built(NamedTuple):
    site: str


class Pass(NamedTuple):
    """One `iter(loader)`."""

    number: int
    began: float
    ready: float
    site: str  # where the user's code built it
    loop: str
    builder: str  # the library that built it for the user's code, if any
    libraries: list[str]  # that stand between the loop and the loader
    instance: int
    pids: list[int]  # of those that fetch
    rank: int
    world: int
    in_main_thread: bool
    is_joined: bool  # within DDP's `join`, which lets ranks be uneven
    trial: int  # 0 for the script's own
    dataset: str
    dataset_length: int | None
    root: str
    places: dict[str, str]  # of the Dataset's methods and of worker_init_fn
    state: dict[str, int]  # a mark of each of its plain attributes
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
    start_method: str
    cores: int


class Batch(NamedTuple):
    """One `next`. The CPU's times are those since the `next` before it returned."""

    of_pass: int
    asked: float
    got: float
    is_end: bool
    spent: tuple[float, float, float] | None  # as `journal.clocks` has them; of quick steps, only now and then
    received_s: float  # the loop's side of handing over
    watching_s: float  # what watching has added to the wait, with no workers
    has_gradients: bool
    is_evaluating: bool


class Learned(NamedTuple):
    """A backward pass has returned, or an optimiser's step."""

    at: float
    is_update: bool


class DeviceIdle(NamedTuple):
    """How much of the wait that began then left the GPU with nothing to do."""

    asked: float
    seconds: float


class Length(NamedTuple):
    instance: int
    batches: int


class Fetcher(NamedTuple):
    """A worker, or a loader with none, has begun a pass."""

    number: int
    at: float
    worker: int


class Fetch(NamedTuple):
    """One batch being made. With no samples, the worker's part of an IterableDataset is at its end."""

    fetcher: int
    began: float
    seconds: float
    samples: int
    sent_s: float = 0.0  # the worker's side of handing over, since its last batch
    asks_worker: bool = False  # whether the Dataset has called get_worker_info
    indices: list[int] | None = None
    # Only if it was timed.
    stages: dict[str, float] | None = None
    weight: float = 0.0  # how many batches it stands for
    cpu_s: float = 0.0
    process_cpu_s: float = 0.0
    queued_s: float = 0.0
    marks: dict[str, list[int]] | None = None
    folder: str = ""  # that holds the images which it opened; "?" if they came from no file


class Drew(NamedTuple):
    """A random generator has moved on during one of a fetcher's first batches. Number 0 is `iter(dataset)`."""

    fetcher: int
    batch: int
    name: str
    place: str
    streams: list[int]  # two generators that share one give the same numbers


class Moved(NamedTuple):
    """The first batch has moved the position of a file that was open before."""

    fetcher: int
    name: str


class Memory(NamedTuple):
    """Of a worker, in bytes."""

    batches: int
    anonymous: int
    shared: int | None
    batch_bytes: int


class Trouble(NamedTuple):
    """A part of the agent has failed, and the script has gone on."""

    what: str


KINDS = (Torch, Built, Pass, Batch, Learned, DeviceIdle, Length, Fetcher, Fetch, Drew, Moved, Memory, Trouble)
