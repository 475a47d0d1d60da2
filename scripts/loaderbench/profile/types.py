"""The result of a profile. The terminal's text and the page show it, and its fields are the keys of the JSON."""

from dataclasses import dataclass, field
from enum import StrEnum

from loaderbench.profile.tuning.results import Avoid, Fix, Verification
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
class HotLine:
    """A line of code where much of the time for making batches goes."""

    line: str
    function: str
    share: float  # of the time for making batches
    inside: str | None  # the library's function that takes most of the line's time, if one does


@dataclass(frozen=True)
class SlowSample:
    sample: int | str  # its file if that is known, and otherwise its index
    index: int
    ms: float  # the least that it took
    share: float  # of the time of all samples
    readings: int  # how often it was timed


@dataclass(frozen=True)
class SampleTimes:
    """How long the Dataset takes for one sample."""

    median_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Fault:
    """Something that is wrong with the data that a loader delivers."""

    code: Code
    message: str  # the evidence, the line and the remedy
    evidence: str
    line: str
    remedy: str


@dataclass(frozen=True)
class Remark:
    """What would be a fault, if it couldn't also be deliberate. It is shown as a note."""

    code: Code
    message: str


@dataclass(frozen=True)
class Unchecked:
    """A check that could not tell, and why."""

    code: Code
    message: str


@dataclass(kw_only=True)
class FieldSummary:
    """One part of the batches. Its figures are from the finite values that were kept, and None if there were none."""

    name: str
    kind: str
    shape: list[int | None]  # None for an axis whose length varies
    dtype: str
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    not_finite: int
    padding_share: float | None  # None if it is no sequence
    histogram: dict[str, int] | None = None  # of labels
    batches: int  # from which the figures are
    scanned_batches: int = 0  # from which `not_finite` and `histogram` are
    whole_batches: int = 0  # of those, in which every value was searched for NaN, and not only some of each sample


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
    epoch_start_s: float | None = None
    epoch_s: float | None = None
    time_share: float | None = None  # of the script's time, which its epochs take
    is_bottleneck: bool | None = None
    timed_on_gpu: bool = False
    workers: Workers | None = None
    stages: list[Stage] = field(default_factory=list)
    hot_lines: list[HotLine] = field(default_factory=list)
    sample_times: SampleTimes | None = None
    slowest_samples: list[SlowSample] = field(default_factory=list)
    fields: list[FieldSummary] = field(default_factory=list)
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
    patch: str | None = None  # the path of a patch for `git apply`
    patch_lines: list[str] = field(default_factory=list)  # its files' names and changed lines, with no context
    patch_commands: list[str] = field(default_factory=list)  # that install what it needs, and apply it
    verification: Verification | None = None
