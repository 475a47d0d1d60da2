"""The jobs that must run on the hardware that a study is about: audits, timed runs and ceilings."""

from dataclasses import dataclass

from loaderbench.schema.cell import Cell
from loaderbench.schema.jobs.base import DatasetRef, Job
from loaderbench.schema.parts import Bound, Consumer, Storage, TransformRef
from loaderbench.schema.resuming import Leg
from loaderbench.schema.serial import Json
from loaderkit.feeding.loading_nodes import LoadingCluster


@dataclass(frozen=True)
class Remote:
    """Where a cell reads from, if that is a bucket."""

    storage: Storage
    root: str  # the store's URL
    minio: str | None  # the embedded server's program
    uploaded: str  # the embedded server's folder
    copied: bool = False  # the loader keeps what it fetches on the local disk


@dataclass(kw_only=True)
class MachineJob(Job):
    """A job that must run on the hardware that the study is about."""

    dataset: DatasetRef
    transform: TransformRef
    device: str
    seed: int
    repeat: int = 0
    beside: str | None = None  # the id of a run of the reference, with which this job is interleaved


@dataclass(kw_only=True)
class ModelJob(MachineJob):
    """Builds a user's model. That needs the study's hardware, as a model's file may ask for a GPU."""

    stage = "model"
    rule = "check_model"
    folder_name = "models"
    pattern = "{dataset}/{model}-{digest}"

    consumer: Consumer


@dataclass(kw_only=True)
class CellJob(MachineJob):
    """A job that runs one cell's loader."""

    cell: Cell
    store: str
    adapter: str
    options: Json
    stage_dir: str | None
    remote: Remote | None
    as_is: bool = False  # it reads the user's own files, and `store` only lists them
    node_starter: str | None = None  # with loading nodes, the file that starts its library on each node
    loading_cluster: LoadingCluster | None = None  # it is set once that library runs

    @property
    def nodes(self) -> int:
        return self.cell.nodes


@dataclass(kw_only=True)
class AuditJob(CellJob):
    """Checks the samples, the order and the values that a cell delivers."""

    stage = "audit"
    rule = "audit_cell"
    folder_name = "audits"
    pattern = "{dataset}/{loader}/{setting}-{digest}"
    can_be_cut_short = True

    conversion: str  # the record of its store


@dataclass(kw_only=True)
class ResumeJob(CellJob):
    """Stops a cell's loader, and checks how it goes on in a fresh process."""

    stage = "resume"
    rule = "audit_resuming"
    folder_name = "resumes"
    pattern = "{dataset}/{loader}/{setting}-{digest}"

    audit: str  # the record of the cell's audit
    with_other: list[str]  # what its library claims may differ when it resumes
    leg: Leg | None = None  # what one start of its processes does


@dataclass(kw_only=True)
class MeasureJob(CellJob):
    """Times one repeat of a cell."""

    stage = "measure"
    rule = "measure_run"
    folder_name = "runs"
    pattern = "{dataset}/{loader}/{setting}-{digest}/r{repeat}"
    timed = True
    can_be_cut_short = True

    audit: str  # the record of the cell's audit
    consumer: Consumer
    bound: Bound
    warm_up_s: float
    target_accuracy: float | None
    needs_audit: bool = True  # if false, it may run before its audit, and its rate is marked until that has passed
    precision: float | None = None  # on a spare repeat, which is skipped once the earlier repeats are this precise
    whole_samples: int | None = None  # if set, the rate is predicted for an epoch of this many samples

    @property
    def tunes_kernels(self) -> bool:
        """Whether its model compiles or tunes kernels for each size of batch that it meets."""
        tunes = self.consumer.compile or (self.device == "cuda" and not self.consumer.paper_step)
        return self.consumer.module == "classifier" and bool(tunes)


@dataclass(kw_only=True)
class CeilingJob(MachineJob):
    """Times how fast the machine can read, decode, transform and collate a dataset."""

    stage = "ceiling"
    rule = "measure_ceiling"
    folder_name = "ceilings"
    pattern = "{dataset}/{transform}-{digest}/r{repeat}"
    timed = True
    can_be_cut_short = True

    cold: bool
    read_from: str
    cpus: int
    library: str = ""  # a module of ceilings/, with that library's own ways of decoding
