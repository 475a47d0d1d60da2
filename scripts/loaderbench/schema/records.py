"""The records that jobs leave behind. docs/results.md describes their files.

A new field needs a default that means "not recorded", so that the records which users have stored still open.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from loaderbench.schema.cell import Cell
from loaderbench.schema.findings import Finding
from loaderbench.schema.parts import Bound, Consumer, Hardware
from loaderbench.schema.serial import Json, optional


@dataclass(kw_only=True)
class Result:
    """How a job went. A stage that has more to say returns a subclass."""

    status: str = "ok"  # or unsupported, invalid, failed, pending, out of time, not needed
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    headline: str = ""  # for the terminal
    log: str | None = optional()


Outcome = TypeVar("Outcome", bound=Result)


@dataclass
class Provenance:
    """Where, when and by which code a record was made."""

    hardware: Hardware
    started: str = ""
    host: str = ""
    usable_cores: int = 0
    revision: str = ""


@dataclass
class Node:
    name: str
    hardware: Hardware
    boot: str  # the kernel's boot id; nodes that share it are one machine


@dataclass
class LoadingNode(Node):
    window_cpu_s: float | None = optional()  # of the library's processes there, within a timed run's window


@dataclass
class StorageFacts:
    file_system: str | None = optional()
    staged: bool | None = optional()
    fits_in_memory: bool | None = optional()
    latency_ms: float | None = optional()
    bandwidth_mb_s: float | None = optional()
    bytes_fetched: int | None = optional()


@dataclass
class Watching:
    """About the supervisor that sampled a job's memory."""

    clock_start: float  # the time from which `Record.memory_mb` counts
    core_share: float  # of one core's time, that the sampling took


@dataclass
class Turns:
    """The turns in which a run was interleaved with its reference's.

    Each turn is a start and an end, in seconds from the start of that side's run.
    """

    own_s: list[tuple[float, float]]
    reference_s: list[tuple[float, float]]
    cell: Cell  # the reference
    reference: "RunResult"


@dataclass(kw_only=True)
class Record(Generic[Outcome]):
    """A job's result, with what the job was and what it ran on."""

    stage: str = ""
    provenance: Provenance
    cell: Cell | None = optional()
    consumer: Consumer | None = optional()
    bound: Bound | None = optional()
    repeat: int | None = optional()
    device: str | None = optional()
    options: Json | None = optional()
    target_accuracy: float | None = None
    result: Outcome
    packages: dict[str, str] = field(default_factory=dict)
    memory_mb: list[tuple[float, float]] = field(default_factory=list)  # by seconds from the process's start
    watching: Watching | None = optional()
    storage: StorageFacts = field(default_factory=StorageFacts)
    job_s: float = 0
    depends: dict[str, str] = field(default_factory=dict)  # a digest of each thing that decided the result
    study: str | None = optional()  # the study that made it
    audit: str | None = optional()  # the path of a run's audit record
    turns: Turns | None = optional()
    why_alone: Finding | None = optional()  # why it was not interleaved, if it was meant to be
    whole_samples: int | None = optional()  # the size of the whole dataset, if this one is a sample of it
    nodes: list[Node] | None = optional()  # if there were several, in the order of their ranks
    loading_nodes: list[LoadingNode] | None = optional()  # then `nodes` has the ranks' node


@dataclass
class DatasetFacts:
    task: str
    classes: list[str]
    count: int
    total_bytes: int
    max_bytes: int
    size: int
    resize: bool
    mean: list[float]
    std: list[float]
    encoding: str = "jpeg"
    held_out_count: int = 0
    levels: dict[str, list[float]] = field(default_factory=dict)
    medium: str = "image"
    settings: Json = field(default_factory=dict)
    units: int = 0  # the sum of the samples' lengths, or 0 if the medium's samples have none


@dataclass
class Shrinking:
    seconds: float
    original_bytes: int
    original_headline: str


@dataclass(kw_only=True)
class DatasetResult(Result):
    dataset: DatasetFacts
    tally: dict[str, int] = field(default_factory=dict)  # for people: what was converted, skipped or left out
    converted: dict[str, int] = field(default_factory=dict)  # how many samples were converted, by original format
    converted_bytes: int = 0
    unreadable: int = 0
    warnings: list[str] = field(default_factory=list)
    shrinking: Shrinking | None = optional()  # if this is a shrunk copy


@dataclass(kw_only=True)
class TransformResult(Result):
    shape: list[int] = field(default_factory=list)  # of the images that it returns
    sample_s: float | None = optional()  # what decoding and transforming one image takes, on one core


@dataclass(kw_only=True)
class DownloadResult(Result):
    bytes: int
    checksum: str


@dataclass(kw_only=True)
class CopyResult(Result):
    """The result of a conversion or an upload."""

    seconds: float
    bytes: int


@dataclass(kw_only=True)
class AuditResult(Result):
    # These are None if the loader never got to deliver anything.
    expected: int | None = None
    delivered: int | None = None
    missing: int | None = None
    duplicates: int | None = None
    unexpected: int | None = None
    pixel_error: float | None = None
    worst_pixel_error: float | None = None
    shuffle_score: float | None = None
    pixel_check: str = ""  # how the pixels were compared
    not_checked: list[Finding] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)  # of one image
    operators: str = ""  # the library's own operators that ran the transform, as the feed names them
    steps: str = ""  # which of the transform's steps ran where
    notes: list[str] = field(default_factory=list)
    filter_method: str = ""
    batch_sizes: list[int] = field(default_factory=list)  # all that occurred, the largest first
    gpu_decodes: bool = False
    has_state: bool = False  # its feed can be resumed
    units: int | None = optional()  # an epoch's size in the units that batches count, if those are not samples
    dropped_tokens: int | None = optional()  # by packing them into windows, in the epoch that dropped most
    unused_documents: int | None = optional()  # documents that were read only after the epoch's last batch
    batches: int | None = optional()  # a rank's batches in the shorter epoch, if `batch_size` doesn't determine that
    padding_share: float | None = optional()
    waveform_error: float | None = optional()  # the worst, as a share of the signal
    # Copied in, so that the tables can be made after the datasets and stores are deleted.
    dataset: DatasetResult | None = optional()
    conversion: Record[CopyResult] | None = optional()


@dataclass
class TimedWindow:
    """The part of a run that its rate is taken from."""

    seconds: float
    first_step: int
    steps: int
    samples: float  # here and below, text and audio are counted in samples of mean length
    cpu_s: float
    steady: bool
    whole_epochs: int
    start_s: float = 0
    other_cpu_s: float | None = optional()
    frozen_s: float = 0  # spent in the reference's turns, and not counted in `seconds`
    disk_bytes: float | None = optional()
    may_be_queued: bool = False  # the rate may be too high, as the loader's queue wasn't seen empty before the window


@dataclass
class Timeline:
    """The batches of one rank. Times are in seconds from the start of the run."""

    arrived_s: list[float]
    consumed_s: list[float]
    samples: list[float]
    gpu: list[tuple[float, float, float, float | None]] = field(default_factory=list)  # time, busy, MB, joules
    skipped: list[int] = field(default_factory=list)  # indices of batches taken with no step, to drain the queue
    held_s: list[float] = field(default_factory=list)  # how long this rank waited for the others at each batch


@dataclass(kw_only=True)
class RunResult(Result):
    init_s: float
    total_s: float
    epoch_ends_s: list[float]
    window: TimedWindow
    ranks: list[Timeline]
    clock_start: float | None = None
    disk_bytes: float | None = None
    last_memory_mb: tuple[float, float] | None = None  # the time at which the run ended, and the MB in use then
    filter_method: str = ""
    filter_setup_s: float | None = None
    notes: list[str] = field(default_factory=list)
    cached_samples_per_s: float | None = optional()
    accuracies: list[float] = field(default_factory=list)
    still_cached: list[float] = field(default_factory=list)  # the store's share in memory, before each epoch
    read_ahead: int | None = optional()  # samples that the loader may hold ready, over all ranks
    epoch_samples: int | None = optional()  # over all ranks
    uneven: bool | None = optional()  # its samples differ in length, so counts are in samples of mean length
    on_device_clock: bool | None = optional()  # its steps' times are those of CUDA events


@dataclass(kw_only=True)
class CeilingResult(Result):
    SERIES: ClassVar = ("read", "decode", "transform", "collate")  # the stages that share the cores

    samples_per_s: dict[str, float]  # by stage
    decoder: str
    operators_of: str = ""  # the library, if any, whose own operators were also timed for the transform
    clock_start: float | None = optional()

    @classmethod
    def in_series(cls, rates: dict[str, float]) -> float:
        """Return the rate of doing one stage after another, for the stages of `SERIES` that are in `rates`."""
        return 1 / sum(1 / rates[stage] for stage in cls.SERIES if stage in rates)
