"""What jobs leave behind. A field that an earlier release lacked has a default. docs/results.md has the format."""

from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from loaderbench.schema.cell import Cell
from loaderbench.schema.findings import Finding
from loaderbench.schema.parts import Bound, Consumer, Hardware
from loaderbench.schema.serial import Json, optional


@dataclass(kw_only=True)
class Result:
    status: str = "ok"  # or unsupported, invalid, failed, pending, out of time, not needed
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    headline: str = ""  # for the terminal
    log: str | None = optional()


Outcome = TypeVar("Outcome", bound=Result)


@dataclass
class Provenance:
    hardware: Hardware
    started: str = ""
    host: str = ""
    usable_cores: int = 0
    revision: str = ""


@dataclass
class Node:
    name: str
    hardware: Hardware
    boot: str  # nodes that have the same are one machine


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
    clock_start: float
    core_share: float


@dataclass
class Turns:
    """That a run took with its reference. Each is a start and an end, in seconds from the start of that side's run."""

    own_s: list[tuple[float, float]]
    reference_s: list[tuple[float, float]]
    cell: Cell  # the reference
    reference: "RunResult"


@dataclass(kw_only=True)
class Record(Generic[Outcome]):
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
    depends: dict[str, str] = field(default_factory=dict)  # as its job had them
    study: str | None = optional()  # the one that made it
    audit: str | None = optional()  # of a run: that record's path
    turns: Turns | None = optional()
    why_alone: Finding | None = optional()  # if it was to take turns
    whole_samples: int | None = optional()  # of the dataset that this one is a sample of
    nodes: list[Node] | None = optional()  # if there were several, in the order of their ranks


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
    units: int = 0


@dataclass
class Shrinking:
    seconds: float
    original_bytes: int
    original_headline: str


@dataclass(kw_only=True)
class DatasetResult(Result):
    dataset: DatasetFacts
    tally: dict[str, int] = field(default_factory=dict)  # for people: what was converted, passed over or left out
    converted: dict[str, int] = field(default_factory=dict)  # by what they were
    converted_bytes: int = 0
    unreadable: int = 0
    warnings: list[str] = field(default_factory=list)
    shrinking: Shrinking | None = optional()  # if this is a shrunk copy


@dataclass(kw_only=True)
class TransformResult(Result):
    shape: list[int] = field(default_factory=list)  # of the images that it returns


@dataclass(kw_only=True)
class DownloadResult(Result):
    bytes: int
    checksum: str


@dataclass(kw_only=True)
class CopyResult(Result):
    """Of a conversion or an upload."""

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
    pixel_check: str = ""  # how they were compared
    not_checked: list[Finding] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)  # of one image
    operators: str = ""  # as the feed gave them
    steps: str = ""  # which of the transform's ran where
    notes: list[str] = field(default_factory=list)
    filter_method: str = ""
    batch_sizes: list[int] = field(default_factory=list)  # all that occurred, the largest first
    gpu_decodes: bool = False
    has_state: bool = False  # its feed can be resumed
    units: int | None = optional()  # in an epoch, as batches count them, if that isn't in samples
    dropped_tokens: int | None = optional()  # by packing, in the worse epoch
    unused_documents: int | None = optional()  # that were read only after its last batch
    batches: int | None = optional()  # of a rank in the shorter epoch, where `batch_size` doesn't tell
    padding_share: float | None = optional()
    waveform_error: float | None = optional()  # the worst, as a share of the signal
    # Copied in, so that the tables can be made after the datasets and stores are deleted.
    dataset: DatasetResult | None = optional()
    conversion: Record[CopyResult] | None = optional()


@dataclass
class TimedWindow:
    seconds: float
    first_step: int
    steps: int
    samples: float  # of text and audio, so many of mean length; here and below
    cpu_s: float
    steady: bool
    whole_epochs: int
    start_s: float = 0
    other_cpu_s: float | None = optional()
    frozen_s: float = 0  # between its ends, and not among its seconds
    disk_bytes: float | None = optional()
    may_be_queued: bool = False  # the rate may be too high, as the loader's queue wasn't seen empty before the window


@dataclass
class Timeline:
    """One rank's, in seconds from the start of the run."""

    arrived_s: list[float]
    consumed_s: list[float]
    samples: list[float]
    gpu: list[tuple[float, float, float, float | None]] = field(default_factory=list)  # time, busy, MB, joules
    skipped: list[int] = field(default_factory=list)  # the entries that got no step, to drain the loader's queue
    held_s: list[float] = field(default_factory=list)  # how long each batch, once there, waited for the other ranks


@dataclass(kw_only=True)
class RunResult(Result):
    init_s: float
    total_s: float
    epoch_ends_s: list[float]
    window: TimedWindow
    ranks: list[Timeline]
    clock_start: float | None = None
    disk_bytes: float | None = None
    last_memory_mb: tuple[float, float] | None = None
    filter_method: str = ""
    filter_setup_s: float | None = None
    notes: list[str] = field(default_factory=list)
    cached_samples_per_s: float | None = optional()
    accuracies: list[float] = field(default_factory=list)
    still_cached: list[float] = field(default_factory=list)  # before each epoch
    read_ahead: int | None = optional()  # samples over all ranks, as is the next
    epoch_samples: int | None = optional()
    uneven: bool | None = optional()  # its samples differ in length, and are counted as so many of mean length
    on_device_clock: bool | None = optional()  # its steps' times are those of CUDA events


@dataclass(kw_only=True)
class CeilingResult(Result):
    SERIES: ClassVar = ("read", "decode", "transform", "collate")  # they share the cores

    samples_per_s: dict[str, float]  # by stage
    decoder: str
    operators_of: str = ""  # a library whose own operators were among the forms of the transform
    clock_start: float | None = optional()

    @classmethod
    def in_series(cls, rates: dict[str, float]) -> float:
        """Of those of the cores' stages that are among these."""
        return 1 / sum(1 / rates[stage] for stage in cls.SERIES if stage in rates)
