"""A type of job for each stage. `stage` names its module, in stages/ unless the type says otherwise."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from loaderbench.schema.cell import Cell
from loaderbench.schema.parts import Bound, Consumer, Storage, TransformRef
from loaderbench.schema.resuming import Leg
from loaderbench.schema.serial import Json, from_json, to_json
from loaderkit.dataset.manifest import Source

AS_IS = "source"  # the format of a store that is the user's own files, and the storage where those lie


@dataclass(frozen=True)
class Sizes:
    """Estimates, for disk space and a cluster's resources."""

    count: int = 0
    bytes: float = 0
    image_bytes: int = 0  # of one transformed sample


@dataclass(frozen=True)
class Limits:
    timeout_seconds: float = 600  # without progress
    memory_mb: int | None = None
    deadline: float | None = None  # on the wall clock
    budget_s: float | None = None  # on a cluster, where no deadline can be told beforehand, this stands for it
    may_fail: bool = False  # a failure is then a record like any other, and stops nothing


@dataclass(frozen=True)
class DatasetRef:
    record: str
    source: str  # the user's folder or its URL, if it has one
    original: str = ""  # of a shrunk copy: the record of the dataset that it was made from

    @property
    def unshrunk(self) -> "DatasetRef":
        return DatasetRef(self.original or self.record, self.source)


@dataclass(kw_only=True)
class Job:
    stage: ClassVar[str]
    module: ClassVar[str] = ""
    rule: ClassVar[str] = ""
    folder_name: ClassVar[str] = ""  # under the records, or under the data if it owns a folder
    pattern: ClassVar[str] = ""  # its place in there, with its rule's wildcards
    owns_folder: ClassVar[bool] = False
    sealed: ClassVar[bool] = False  # nothing may change in its data, which gets an inventory
    timed: ClassVar[bool] = False

    title: str
    id: str = ""
    depends: dict[str, str] = field(default_factory=dict)  # a digest of each thing that decides its result
    wildcards: dict[str, str] = field(default_factory=dict)
    wanted: bool = True  # if not, it is reported if it has a record, and is not run
    again: bool = False  # it runs even if it has a record
    replaces: bool = False  # its folder was whole when the study was planned
    env: str = ""
    needs: list[str] = field(default_factory=list)
    output: str = ""
    log: str = ""
    priority: int = 0
    limits: Limits = field(default_factory=Limits)
    sizes: Sizes = field(default_factory=Sizes)
    new_bytes: float = 0
    packages: list[str] | None = None  # the libraries that it runs, whose versions are recorded
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def data(self) -> Path:
        """Of a job that owns a folder."""
        return Path(self.output).with_name("data")

    @property
    def content(self) -> Path | None:
        """What it leaves beside its record, if anything."""
        return self.data if self.sealed else None

    @property
    def nodes(self) -> int:
        return 1

    @property
    def failure_path(self) -> Path:
        """Where it leaves the cause if it fails."""
        return Path(self.log).with_suffix(".failure.json")

    @classmethod
    def module_name(cls) -> str:
        return cls.module or f"loaderbench.stages.{cls.stage}"


@dataclass(kw_only=True)
class DownloadJob(Job):
    stage, folder_name, owns_folder = "download", "downloads", True
    rule, pattern = "download_archive", "{dataset}-{digest}"
    url: str
    checksum: str
    archive: str


@dataclass(kw_only=True)
class DatasetJob(Job):
    stage, folder_name, owns_folder = "dataset", "datasets", True
    rule, pattern = "build_dataset", "{dataset}-{digest}"
    sealed = True
    source: Source

    @property
    def reference(self) -> DatasetRef:
        return DatasetRef(self.output, self.source.path)


@dataclass(kw_only=True)
class ShrinkJob(Job):
    stage, folder_name, owns_folder = "shrink", "shrunk", True
    rule, pattern = "shrink_dataset", "{dataset}/{shrink}-{digest}"
    sealed = True
    dataset: DatasetRef
    shrink: str

    @property
    def reference(self) -> DatasetRef:
        return DatasetRef(self.output, self.dataset.source, self.dataset.record)


@dataclass(kw_only=True)
class TransformJob(Job):
    stage, folder_name = "transform", "transforms"
    rule, pattern = "check_transform", "{dataset}/{transform}-{digest}"
    dataset: DatasetRef
    transform: TransformRef


@dataclass(kw_only=True)
class WeightsJob(Job):
    stage, folder_name = "weights", "weights"
    rule, pattern = "fetch_weights", "{code}-{digest}"
    own: Consumer | None = None  # a model; or else
    transform: TransformRef | None = None
    tokenizer: str = ""
    classes: int = 0


@dataclass(kw_only=True)
class ConvertJob(Job):
    stage, folder_name, owns_folder = "convert", "stores", True
    rule, pattern = "convert_dataset", "{dataset}/{format}-{digest}"
    sealed = True
    dataset: DatasetRef
    writer: str
    format: str
    options: Json


@dataclass(kw_only=True)
class ServerJob(Job):
    stage, folder_name, owns_folder = "server", "servers", True
    rule, pattern = "install_server", "minio-{digest}"

    @property
    def content(self) -> Path:
        return Path(self.output).with_name("minio")


@dataclass(kw_only=True)
class BucketJob(Job):
    stage, folder_name, owns_folder = "check_bucket", "check_buckets", True
    rule, pattern = "check_bucket", "{bucket}-{digest}"
    storage: Storage
    root: str


@dataclass(kw_only=True)
class UploadJob(Job):
    stage, folder_name, owns_folder = "upload", "uploads", True
    rule, pattern = "upload_store", "{dataset}/{format}-{digest}"
    sealed = True
    storage: Storage
    store: str
    root: str = ""
    minio: str | None  # the embedded server's program

    @property
    def content(self) -> Path | None:
        return self.data if self.minio else None


@dataclass(frozen=True)
class Remote:
    storage: Storage
    root: str
    minio: str | None
    uploaded: str  # the embedded server's folder
    copied: bool = False  # the loader keeps what it fetches on the local disk


@dataclass(kw_only=True)
class MachineJob(Job):
    """It must run on the hardware that the study is about."""

    dataset: DatasetRef
    transform: TransformRef
    device: str
    seed: int
    repeat: int = 0
    beside: str | None = None  # a run of the reference that it takes turns with


@dataclass(kw_only=True)
class ModelJob(MachineJob):
    """On that hardware, as a model's file may ask for a GPU."""

    stage, folder_name = "model", "models"
    rule, pattern = "check_model", "{dataset}/{model}-{digest}"
    consumer: Consumer


@dataclass(kw_only=True)
class CellJob(MachineJob):
    cell: Cell
    store: str
    adapter: str
    options: Json
    stage_dir: str | None
    remote: Remote | None
    as_is: bool = False  # it reads the user's own files, and `store` only lists them

    @property
    def nodes(self) -> int:
        return self.cell.nodes


@dataclass(kw_only=True)
class AuditJob(CellJob):
    stage, folder_name = "audit", "audits"
    rule, pattern = "audit_cell", "{dataset}/{loader}/{setting}-{digest}"
    conversion: str  # its record


@dataclass(kw_only=True)
class ResumeJob(CellJob):
    stage, folder_name = "resume", "resumes"
    rule, pattern = "audit_resuming", "{dataset}/{loader}/{setting}-{digest}"
    audit: str  # its record
    with_other: list[str]  # what its library claims may differ when it resumes
    leg: Leg | None = None  # what one start of its processes does


@dataclass(kw_only=True)
class MeasureJob(CellJob):
    stage, folder_name, timed = "measure", "runs", True
    rule, pattern = "measure_run", "{dataset}/{loader}/{setting}-{digest}/r{repeat}"
    audit: str  # its record
    consumer: Consumer
    bound: Bound
    warm_up_s: float
    target_accuracy: float | None
    precision: float | None = None  # it is made only if the runs that it needs fall short of this
    whole_samples: int | None = None  # its rate is predicted for an epoch of so many


@dataclass(kw_only=True)
class CeilingJob(MachineJob):
    stage, folder_name, timed = "ceiling", "ceilings", True
    rule, pattern = "measure_ceiling", "{dataset}/{transform}-{digest}/r{repeat}"
    cold: bool
    read_from: str
    cpus: int
    library: str = ""  # a module of ceilings/


@dataclass(kw_only=True)
class RoundJob(Job):
    stage, module, folder_name = "race", "loaderbench.advise.round", "races"
    rule, pattern = "choose_round", "round{round}-{digest}"
    race: Json
    last: bool


@dataclass(kw_only=True)
class LossJob(Job):
    stage, module, folder_name, owns_folder = "loss", "loaderbench.advise.loss", "losses", True
    rule, pattern = "measure_loss", "{dataset}-{digest}"
    dataset: DatasetRef  # the originals
    transform: TransformRef
    shrinks: list[str]


@dataclass(kw_only=True)
class ReportJob(Job):
    folder: str


@dataclass(kw_only=True)
class AggregateJob(ReportJob):
    stage = "aggregate"
    advice: str | None = None  # a race's, which also knows of the candidates that have yet to run


class TraceJob(ReportJob):
    stage = "trace"


class PlotJob(ReportJob):
    stage = "plot"


@dataclass(kw_only=True)
class PageJob(ReportJob):
    stage = "page"
    preface: str | None = None  # a text file that the page opens with, in place of its own conclusion


def _types(parent: type[Job]) -> list[type[Job]]:
    return [each for child in parent.__subclasses__() for each in (child, *_types(child))]


JOB_TYPES = {kind.stage: kind for kind in _types(Job) if hasattr(kind, "stage")}
REPORTING = (AggregateJob, TraceJob, PlotJob, PageJob)  # in this order, one job each


def job_to_json(job: Job) -> Json:
    return {"stage": job.stage, **to_json(job)}


def job_from_json(content: Json) -> Job:
    return from_json(JOB_TYPES[content["stage"]], content)
