"""The rows of a study's smaller tables, and `Tables`, which is the content of tables.json.

The fields of each `...Row` are the columns of its CSV file, in their order.
"""

from dataclasses import dataclass, field

from loaderbench.schema.rows import SEPARATE_TIMING, CellRow, Errors


@dataclass(kw_only=True)
class ConversionRow:
    dataset: str
    generated: bool
    loader: str
    format: str
    seconds: float
    bytes: int
    source_bytes: int
    hardware: str
    shrink: str
    shrink_s: float  # NaN if it isn't shrunk


@dataclass(kw_only=True)
class DatasetRow:
    dataset: str
    generated: bool
    kind: str
    task: str
    size: int
    samples: int
    classes: int
    bytes: int
    counts: str  # what was converted or skipped, in words


@dataclass(kw_only=True)
class CeilingRow:
    """How fast one kind of machine can do one stage of loading."""

    dataset: str
    stage: str
    samples_per_s: float
    ci_low: float
    ci_high: float
    repeats: int
    decoder: str = ""
    cores: int
    hardware: str
    transform: str
    shrink: str = "none"
    operators_of: str = ""  # the library, if any, whose own operators were also timed for the transform
    timing: str = SEPARATE_TIMING
    # These two are in tables.json only.
    errors: Errors
    rests_on: tuple[str, float] | None = None  # the reference's runs that it was interleaved with, and their rate

    @property
    def workload(self) -> tuple[str, str, str]:
        return self.dataset, self.transform, self.shrink


@dataclass(kw_only=True)
class SupportRow:
    loader: str
    dataset: str
    mode: str
    status: str  # the worst among its cells, or "partly" if some are ok and the rest unsupported
    reason: str
    cells: int
    ok_cells: int


@dataclass(kw_only=True)
class ClaimRow:
    claim: str
    verdict: str
    measured: str
    holds_if: str


@dataclass(kw_only=True)
class CalibrationRow:
    check: str
    case: str
    measured: str
    target: str
    met: bool


@dataclass(kw_only=True)
class Tables:
    """All that the figures, the page and the traces are made from, besides the verdict."""

    cells: list[CellRow]
    conversions: list[ConversionRow]
    ceilings: list[CeilingRow]
    earlier_ceilings: list[CeilingRow]  # those of the outdated cells
    claims: list[ClaimRow]
    calibration: list[CalibrationRow] = field(default_factory=list)
    traces: dict[str, str]  # the path of each run's record, by the name of its trace
    study: str
    command: str
    revision: str


@dataclass(kw_only=True)
class SavedCell:
    """A row of summary.csv as `compare` reads it back. A number that the file doesn't have is NaN."""

    loader: str
    recipe: str
    workers: int
    setting: tuple[str, ...]  # the values of its other axes, and its bound
    status: str
    reason: str
    outdated: str
    hardware: str
    synthetic: str
    versions: str
    loader_digest: str
    timing: str
    reference: str
    unit: str
    units_per_s: float
    samples_per_s: float
    ci_low: float
    ci_high: float
    relative: float
    relative_low: float
    relative_high: float
    expected: float
    image_size: float
    rates: list[float] = field(default_factory=list)  # of its repeats, from runs.csv; empty unless it is ok
