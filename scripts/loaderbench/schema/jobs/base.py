"""What all jobs have in common."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

# As a store's format, this means the user's own files, unconverted. As a storage, it means the place where they lie.
AS_IS = "source"


@dataclass(frozen=True)
class Sizes:
    """Estimates of a job's data, for disk space and a cluster's resources."""

    count: int = 0
    bytes: float = 0
    image_bytes: int = 0  # of one transformed sample


@dataclass(frozen=True)
class Limits:
    """When a job is stopped, and what a failure means."""

    timeout_seconds: float = 600  # without progress
    memory_mb: int | None = None
    deadline: float | None = None  # on the wall clock
    may_fail: bool = False  # if true, a failure is written as the job's record, and the workflow goes on


@dataclass(frozen=True)
class DatasetRef:
    """Where a job finds a prepared dataset."""

    record: str
    source: str  # the user's folder or its URL, if it has one
    original: str = ""  # of a shrunk copy: the record of the dataset that it was made from

    @property
    def unshrunk(self) -> "DatasetRef":
        return DatasetRef(self.original or self.record, self.source)


@dataclass(kw_only=True)
class Job:
    """One piece of work, which ends by writing one JSON record."""

    stage: ClassVar[str]  # names its module in stages/, unless `module` names another
    module: ClassVar[str] = ""
    rule: ClassVar[str] = ""  # in rules/
    folder_name: ClassVar[str] = ""  # under the records, or under the data if it owns a folder
    pattern: ClassVar[str] = ""  # its place in that folder, with its rule's wildcards
    owns_folder: ClassVar[bool] = False  # it writes data beside its record
    sealed: ClassVar[bool] = False  # its data must not change once written, and is checked against an inventory
    timed: ClassVar[bool] = False
    can_be_cut_short: ClassVar[bool] = False  # the plan's time limit may stop it, as only some cells depend on it

    title: str
    id: str = ""
    depends: dict[str, str] = field(default_factory=dict)  # a digest of each thing that decides its result
    wildcards: dict[str, str] = field(default_factory=dict)
    wanted: bool = True  # if false, the job is not run, but a record that it already has is reported
    replaces: bool = False  # it already had a record when the study was planned, so running it rebuilds its folder
    env: str = ""  # the path of its env file
    needs: list[str] = field(default_factory=list)  # the ids of the jobs whose outputs it reads
    output: str = ""  # its record
    log: str = ""
    priority: int = 0
    limits: Limits = field(default_factory=Limits)
    sizes: Sizes = field(default_factory=Sizes)
    new_bytes: float = 0  # that it will take on disk
    packages: list[str] | None = None  # the libraries that it runs, whose versions are recorded
    variables: dict[str, str] = field(default_factory=dict)  # of its environment

    @property
    def has_record(self) -> bool:
        return Path(self.output).exists()

    @property
    def data(self) -> Path:
        """Where a job that owns a folder writes its data."""
        return Path(self.output).with_name("data")

    @property
    def content(self) -> Path | None:
        """What must exist beside its record, if anything."""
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
        """Returns the module whose function `run` does the work."""
        return cls.module or f"loaderbench.stages.{cls.stage}"
