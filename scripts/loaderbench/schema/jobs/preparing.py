"""The jobs that prepare data, stores and the user's code. They can run on any machine."""

from dataclasses import dataclass
from pathlib import Path

from loaderbench.schema.jobs.base import DatasetRef, Job
from loaderbench.schema.parts import Consumer, Storage, TransformRef
from loaderbench.schema.serial import Json
from loaderkit.dataset.source import Source


@dataclass(kw_only=True)
class DownloadJob(Job):
    """Fetches an archive, and checks its checksum."""

    stage = "download"
    rule = "download_archive"
    folder_name = "downloads"
    pattern = "{dataset}-{digest}"
    owns_folder = True

    url: str
    checksum: str
    archive: str  # where it is kept


@dataclass(kw_only=True)
class DatasetJob(Job):
    """Generates, unpacks or scans a dataset, and lists its samples."""

    stage = "dataset"
    rule = "build_dataset"
    folder_name = "datasets"
    pattern = "{dataset}-{digest}"
    owns_folder = True
    sealed = True

    source: Source

    @property
    def reference(self) -> DatasetRef:
        return DatasetRef(self.output, self.source.path)


@dataclass(kw_only=True)
class ShrinkJob(Job):
    """Makes a copy of a dataset with smaller samples."""

    stage = "shrink"
    rule = "shrink_dataset"
    folder_name = "shrunk"
    pattern = "{dataset}/{shrink}-{digest}"
    owns_folder = True
    sealed = True
    can_be_cut_short = True

    dataset: DatasetRef
    shrink: str

    @property
    def reference(self) -> DatasetRef:
        return DatasetRef(self.output, self.dataset.source, self.dataset.record)


@dataclass(kw_only=True)
class LossJob(Job):
    """Measures what shrinking does to the crops that a transform takes."""

    stage = "loss"
    rule = "measure_loss"
    folder_name = "losses"
    pattern = "{dataset}-{digest}"
    module = "loaderbench.advise.loss"
    owns_folder = True

    dataset: DatasetRef  # the originals
    transform: TransformRef
    shrinks: list[str]


@dataclass(kw_only=True)
class TransformJob(Job):
    """Tries a user's transform on a dataset."""

    stage = "transform"
    rule = "check_transform"
    folder_name = "transforms"
    pattern = "{dataset}/{transform}-{digest}"

    dataset: DatasetRef
    transform: TransformRef


@dataclass(kw_only=True)
class WeightsJob(Job):
    """Downloads a tokenizer, or whatever a user's model or transform fetches. A job does only one of these."""

    stage = "weights"
    rule = "fetch_weights"
    folder_name = "weights"
    pattern = "{code}-{digest}"

    own: Consumer | None = None  # the user's model
    transform: TransformRef | None = None
    tokenizer: str = ""
    classes: int = 0


@dataclass(kw_only=True)
class ConvertJob(Job):
    """Writes a dataset in one library's format."""

    stage = "convert"
    rule = "convert_dataset"
    folder_name = "stores"
    pattern = "{dataset}/{format}-{digest}"
    owns_folder = True
    sealed = True
    can_be_cut_short = True

    dataset: DatasetRef
    writer: str  # the file that has the function `write`
    format: str
    options: Json


@dataclass(kw_only=True)
class ServerJob(Job):
    """Installs the embedded S3 server."""

    stage = "server"
    rule = "install_server"
    folder_name = "servers"
    pattern = "minio-{digest}"
    owns_folder = True
    can_be_cut_short = True

    @property
    def content(self) -> Path:
        return Path(self.output).with_name("minio")


@dataclass(kw_only=True)
class BucketJob(Job):
    """Makes sure that a user's bucket can be written."""

    stage = "check_bucket"
    rule = "check_bucket"
    folder_name = "check_buckets"
    pattern = "{bucket}-{digest}"
    owns_folder = True

    storage: Storage
    root: str


@dataclass(kw_only=True)
class UploadJob(Job):
    """Copies a store to the embedded server or to a user's bucket."""

    stage = "upload"
    rule = "upload_store"
    folder_name = "uploads"
    pattern = "{dataset}/{format}-{digest}"
    owns_folder = True
    sealed = True
    can_be_cut_short = True

    storage: Storage
    store: str
    root: str = ""  # the copy's URL
    minio: str | None  # the embedded server's program

    @property
    def content(self) -> Path | None:
        return self.data if self.minio else None
