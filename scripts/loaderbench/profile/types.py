"""The result of a profile. The terminal's text and the page show it, and its fields are the keys of the JSON."""

from dataclasses import dataclass, field
from enum import StrEnum

from loaderbench.schema.findings import Code

FORMAT = 1
BOTTLENECK = 0.1  # the share of the loop's time spent waiting, from which the loader is the bottleneck


class Limit(StrEnum):
    """What a batch's time is mostly spent on."""

    COMPUTING = "computing"
    CORES = "cores"
    STORAGE = "storage"


class Ending(StrEnum):
    """How the watch ended."""

    STOPPED = "stopped"  # at the end of the budget
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    GAVE_UP = "gave up"  # no loader was read in time


@dataclass(frozen=True)
class Stage:
    name: str
    ms_per_sample: float


@dataclass(frozen=True)
class Fault:
    """Something that is wrong with the data that a loader delivers."""

    code: Code
    message: str  # the evidence, the line and the remedy
    evidence: str
    line: str
    remedy: str


@dataclass(frozen=True)
class Unchecked:
    """A check that could not tell, and why."""

    code: Code
    message: str


@dataclass(frozen=True)
class Fix:
    """A change that was measured to make the loop faster."""

    change: str
    gain: float  # the loop's speed with the change, divided by its speed without
    gain_low: float  # this and `gain_high` bound the gain's 95% interval
    gain_high: float
    line: str
    waiting_fraction: float


@dataclass(frozen=True)
class Avoid:
    """A change that would harm the data."""

    change: str
    reason: str


@dataclass(frozen=True)
class Workers:
    """Shares of the time that making batches took."""

    computing: float
    queueing: float | None  # for a core; None if Linux doesn't tell
    blocked: float
    limit: Limit
    busy: float  # the share of the workers' whole time that they spent making batches


@dataclass(kw_only=True)
class LoaderProfile:
    role: str
    line: str
    dataset: str
    batch_size: int | None
    num_workers: int
    persistent_workers: bool
    ranks: int
    epochs: int
    batches: int
    seconds: float  # that its epochs took while they were watched
    # The figures that may be None are None if the loop could not be timed.
    samples_per_s: float | None = None
    waiting_fraction: float | None = None
    steady_waiting_fraction: float | None = None  # without the epochs' starts
    step_ms: float | None = None
    wait_ms: float | None = None
    epoch_start_s: float
    epoch_s: float | None = None
    is_bottleneck: bool | None = None
    timed_on_gpu: bool
    workers: Workers | None
    stages: list[Stage]
    findings: list[Fault] = field(default_factory=list)
    passed: list[Code] = field(default_factory=list)
    not_checked: list[Unchecked] = field(default_factory=list)
    fixes: list[Fix] = field(default_factory=list)
    no_gain: list[str] = field(default_factory=list)  # the other changes that were tried
    avoid: list[Avoid] = field(default_factory=list)
    not_tried: str = ""  # why no change was tried; empty if some were, or if none was needed
    advise: str = ""  # the command to run next, or empty
    notes: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Profile:
    format: int = FORMAT
    script: str
    ending: Ending
    exit_status: int
    watched_s: float
    cores: int
    loaders: list[LoaderProfile]
    notes: list[str]
