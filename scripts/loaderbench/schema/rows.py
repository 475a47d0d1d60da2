"""The result rows of a study: a `CellRow` for each cell, and a `RunRow` for each of its repeats.

The fields are named like the columns of summary.csv and runs.csv, which docs/results.md explains. A measure that is
not known is NaN, so that every comparison with it is false. A count that is not known is None, and a text is empty.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from math import nan
from typing import Any, Self

from loaderbench.schema.cell import AXES, label_of
from loaderbench.schema.findings import Code, Finding, messages
from loaderbench.schema.resuming import Verdict
from loaderbench.schema.serial import Json, from_json

# The values of `timing`: a cell's runs were interleaved with its reference's, or were timed separately.
INTERLEAVED_TIMING = "in turns"
SEPARATE_TIMING = "apart"

# Cells are compared only if they are equal in all fields of SCENARIO. They may differ in the fields of TUNING.
SCENARIO = [name for name, axis in AXES.items() if axis.role == "scenario"]
SCENARIO += ["bound", "hardware", "loading_hardware", "outdated"]
# What a cell with loading nodes shares with those that do the same work without them.
SAME_WORK = [name for name in SCENARIO if name not in ("loading_nodes", "loading_hardware")]
TUNING = [name for name, axis in AXES.items() if axis.role == "tuning"]
# The values of these axes in the simplest setting, with which the figures compare their other values.
PLAIN = {"ranks": 1, "filter": "", "storage": "local", "cache": "warm", "loading_nodes": 0}

# The independent errors of a logarithm, named by what was measured. Each is a variance and its degrees of freedom.
Errors = dict[str, tuple[float, float]]


def name_machines(hardware: str, loading_hardware: str) -> str:
    """Returns the ranks' hardware, followed by that of the loading nodes if there are any."""
    return f"{hardware}, loading on {loading_hardware}" if loading_hardware else hardware


Curve = list[tuple[float, float]]  # seconds from the start of a run, and a value at that time


@dataclass(kw_only=True, eq=False)
class Description:
    """What a row is about: its cell, and what the cell's names stand for."""

    experiment: str
    # The axes of `Cell`, as columns.
    dataset: str
    loader: str
    recipe: str
    consumer: str
    batch_size: int
    workers: int
    ranks: int
    filter: str
    storage: str
    cache: str
    transform: str
    shrink: str
    nodes: int
    loading_nodes: int

    bound: str = ""  # when a run ends, such as "12 batches"
    bound_unit: str = "seconds"  # or "batches", "epochs" or "accuracy"
    outdated: str = ""  # why its records are not those that the study would make now
    api: str = ""
    own: bool = False  # the adapter is the user's
    changed_settings: int = 0  # 1 for a recipe other than the default, plus 1 for other workers than its reference's
    image_size: int | None = None
    step_ms: float = nan  # of an emulated accelerator
    target_accuracy: float = nan
    synthetic_loader: bool = False
    threads: bool = False  # its workers are threads
    options: Json = field(default_factory=dict)
    format: str = ""
    converts: bool = False  # a user would have to convert the dataset
    unpacked: bool = False  # its store is written from a local copy of the user's shards or bucket
    from_s3: bool = False
    device: str = ""
    task: str = ""
    medium: str = "image"
    unit: str = "images"
    units_per_sample: float = 1
    library: str = ""
    real_model: bool = False
    synthetic: str = ""  # what was generated or emulated, joined by ", "
    notes: str = ""  # joined by "; "

    @property
    def label(self) -> str:
        return label_of(self.loader, self.recipe)

    @property
    def workload(self) -> tuple[str, str, str]:
        """Cells with the same workload have the same ceilings."""
        return self.dataset, self.transform, self.shrink

    @property
    def has_consumer(self) -> bool:
        return self.consumer != "none"

    @property
    def is_plain(self) -> bool:
        """Whether it has one rank, no filter, the local disk, a warm cache and no loading nodes."""
        return self.values(PLAIN) == tuple(PLAIN.values())

    @property
    def synthetic_labels(self) -> list[str]:
        return self.synthetic.split(", ") if self.synthetic else []

    def values(self, names: Iterable[str]) -> tuple[Any, ...]:
        """Return the values of these fields, as a key to group rows by."""
        return tuple(getattr(self, name) for name in names)


@dataclass(kw_only=True, eq=False)
class Measures:
    """The numbers of one run. A cell has the mean of each, over the repeats that have it."""

    samples_per_s: float = nan  # a cell's is estimated together with its reference's, in report/ratios.py
    steady_samples_per_s: float = nan
    epoch_start_s: float = nan
    headroom: float = nan  # how many times faster the whole dataset's epoch may be than a sample's rate says
    paper_samples_per_s: float = nan
    early_samples_per_s: float = nan
    init_s: float = nan
    first_batch_s: float = nan
    total_s: float = nan
    epoch1_s: float = nan
    epoch2_s: float = nan
    window_s: float = nan
    stall_fraction: float = nan
    gpu_waiting_fraction: float = nan
    cached_samples_per_s: float = nan
    cpu_s_per_sample: float = nan
    peak_memory_mb: float = nan
    disk_read_mb: float = nan
    gpu_utilisation: float = nan
    gpu_memory_mb: float = nan
    gpu_joules_per_sample: float = nan
    other_cores_busy: float = nan
    sampling_core_share: float = nan
    best_accuracy: float = nan
    filter_setup_s: float = nan
    latency_ms: float = nan
    bandwidth_mb_s: float = nan
    bytes_fetched: float = nan
    loading_cpu_share: float = nan  # how much of its CPU time was spent on loading nodes


@dataclass(kw_only=True, eq=False)
class ResultRow(Description, Measures):
    """What the rows of cells and of runs have in common."""

    status: str = "ok"
    reason: str = ""  # why the status is not ok
    reason_codes: list[Code] = field(default_factory=list)
    log: str = ""
    doubts: list[Finding] = field(default_factory=list)  # about the numbers of a row that is ok

    timing: str = ""
    relative: float = nan  # its rate over its reference's
    time_to_accuracy_s: float = nan
    slowest_rank: int | None = None
    slowest_rank_samples_per_s: float = nan

    hardware: str = ""
    loading_hardware: str = ""  # of its loading nodes; unlike kinds are joined by "; "
    usable_cores: int | None = None
    file_system: str = ""
    page_cache: str = ""
    versions: str = ""

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"

    @property
    def machines(self) -> str:
        return name_machines(self.hardware, self.loading_hardware)

    @property
    def in_memory(self) -> bool:
        """Whether its whole store was in the page cache."""
        return self.page_cache == "in memory"

    @property
    def units_per_s(self) -> float:
        return self.samples_per_s * self.units_per_sample

    @property
    def cores_used(self) -> float:
        return self.cpu_s_per_sample * self.samples_per_s

    @property
    def warnings(self) -> str:
        return messages(self.doubts)

    @property
    def codes(self) -> str:
        """The codes behind `reason` and `warnings`, as the tables give them."""
        codes = [*self.reason_codes, *(doubt.code for doubt in self.doubts)]
        return " ".join(code for code in dict.fromkeys(codes) if code != Code.OTHER)

    @property
    def audited(self) -> bool:
        """False if a race has timed the cell and left out its audit."""
        return not self.has(Code.NOT_AUDITED)

    @property
    def label(self) -> str:
        """The loader and its recipe. Every table and figure shows this, so it also says if the audit is lacking."""
        return super().label if self.audited else f"{super().label} [not audited]"

    def has(self, code: Code) -> bool:
        """Return whether this was found about the row, as the reason for its status or as a doubt."""
        return code in self.reason_codes or any(doubt.code == code for doubt in self.doubts)

    def columns(self) -> Json:
        """Return the row as a flat dictionary, to be written to a CSV or JSON file."""
        derived = {"label": self.label, "units_per_s": self.units_per_s, "warnings": self.warnings, "codes": self.codes}
        columns = vars(self) | derived
        del columns["reason_codes"]
        return columns


@dataclass(kw_only=True, eq=False)
class RunRow(ResultRow):
    """A row of runs.csv."""

    repeat: int
    record: str = ""  # its path
    trace: str = ""
    window_samples: float = nan
    reference_samples_per_s: float = nan  # of the reference's run that it was interleaved with
    host: str = ""
    started: str = ""
    revision: str = ""


@dataclass
class Milestones:
    """The course of rank 0's run, in seconds from its start."""

    built: float
    first_batch: float
    batches: list[float]  # thinned for drawing
    last_batch: float
    ended: float


@dataclass(kw_only=True)
class ResumeCaseRow:
    """One place at which a loader was stopped, and how it went on: the last columns of resume.csv."""

    case: str
    epoch: int  # counted from 1
    step: int
    resume: str  # the verdict
    lost: int
    repeated: int
    first_batch_s: float | None
    remark: str
    versions: str


@dataclass(kw_only=True)
class Resuming:
    """What the audit of resuming has found about a cell."""

    job: str
    verdict: str = ""  # empty if none was reached, and `case` then says why
    case: str  # the worst case, in words
    lost: int | None = None
    repeated: int | None = None
    seconds: float | None = None  # the longest wait for a first batch
    growth: str = ""  # how that wait changes with the position in the epoch
    way: str = ""  # the library's mechanism
    cases: list[ResumeCaseRow] = field(default_factory=list)
    log: str = ""

    def describe(self) -> str:
        """Return the verdict and its worst case in words, such as "exact, in all 4 cases"."""
        verdict = self.verdict
        if verdict == Verdict.LOSSY:
            verdict += f" ({self.lost:,} lost, {self.repeated:,} repeated)"
        return ", ".join(text for text in (verdict, self.case) if text)

    def columns(self) -> Json:
        """Return the fields by the names that they have in a cell's row."""
        return {column: getattr(self, name) for name, column in RESUME_COLUMNS.items()}


RESUME_COLUMNS = {  # by the field of `Resuming`
    "job": "resume_job",
    "verdict": "resume",
    "case": "resume_case",
    "lost": "resume_lost",
    "repeated": "resume_repeated",
    "seconds": "resume_s",
    "growth": "resume_growth",
    "way": "resume_way",
    "cases": "resume_cases",
    "log": "resume_log",
}


@dataclass(kw_only=True, eq=False)
class CellRow(ResultRow):
    """A row of summary.csv, with what else the verdict, the figures and the advice need to know of a cell."""

    # From its audit.
    expected: int | None = None
    delivered: int | None = None
    missing: int | None = None
    duplicates: int | None = None
    pixel_error: float | None = None
    shuffle_score: float | None = None
    dropped_tokens: int | None = None
    padding_share: float | None = None
    waveform_error: float | None = None
    filter_method: str = ""
    pixel_check: str = ""
    transform_steps: str = ""
    not_checked: str = ""
    gpu_decodes: bool = False
    own_operators: bool = False  # the library runs the transform with operators of its own
    resuming: Resuming | None = None  # None unless its experiment asks for that audit

    # Of its dataset and its store.
    sample_bytes: float = nan
    conversion_s: float = nan
    store_bytes: float = nan
    shrink_s: float = nan
    shrunk_bytes: float = nan
    converted: dict[str, int] = field(default_factory=dict)  # how many samples were converted, by original format
    converted_bytes: int = 0
    unreadable: int = 0
    reads: str = ""  # where it reads from, in words; empty for an ordinary store on the local disk
    data_warnings: list[str] = field(default_factory=list)

    # From its repeats.
    repeats: int = 0
    rates: list[float] = field(default_factory=list)
    ratios: list[float | None] = field(default_factory=list)  # None for a repeat that was timed separately
    stalls: list[float] = field(default_factory=list)
    totals: list[float] = field(default_factory=list)  # seconds
    curves: list[Curve] = field(default_factory=list)  # of accuracy
    time_to_accuracy_low: float = nan
    time_to_accuracy_high: float = nan
    timeline: Milestones | None = None  # of the first repeat
    memory: Curve = field(default_factory=list)  # MB, in the first repeat
    memory_gb: int = 0  # of the machine
    loader_digest: str = ""

    # Its rate's interval, and how the rate compares with others.
    ci_low: float = nan
    ci_high: float = nan
    errors: Errors = field(default_factory=dict)
    # What the cell is ranked by. It is the rate in samples per second. If the number of epochs is given, it is the rate
    # over that many epochs, with the conversion's time included.
    worth: float = nan
    reference: str = ""
    is_reference: bool = False
    reference_shrink: str = "none"
    relative_low: float = nan
    relative_high: float = nan
    efficiency: float = nan
    efficiency_low: float = nan
    efficiency_high: float = nan
    # With loading nodes: its rate over that of the fastest cell that does the same work without them.
    loading_gain: float = nan
    loading_gain_low: float = nan
    loading_gain_high: float = nan
    loading_gain_over: str = ""  # that cell, in words

    # What holds it back.
    bottleneck: str = ""
    ceiling_stage: str = ""
    ceiling_samples_per_s: float = nan
    share_of_ceiling: float = nan
    share_low: float = nan
    share_high: float = nan

    # From the verdict, if it is ranked.
    verdict: str = ""
    pick: bool | None = None
    place: int | None = None
    ties_with_best: bool | None = None

    def columns(self) -> Json:
        columns = super().columns()
        del columns["resuming"]
        if self.resuming:
            columns |= self.resuming.columns()
        return columns

    @classmethod
    def from_columns(cls, columns: Json) -> Self:
        """Return the row whose `columns()` these are, after they have been through a JSON file."""
        row = from_json(cls, columns)
        if not row.is_ok:
            row.reason_codes = [Code(code) for code in columns["codes"].split()]
        resuming = {name: columns[column] for name, column in RESUME_COLUMNS.items() if column in columns}
        if resuming:
            row.resuming = from_json(Resuming, resuming)
        return row


def description_of(row: Description) -> dict[str, Any]:
    """Return the fields that describe a row, as the arguments for another row about the same cell."""
    return {described.name: getattr(row, described.name) for described in fields(Description)}
