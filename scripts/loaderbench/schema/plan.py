"""The plan: every cell and job of a study. The rules and the jobs both read it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from loaderbench.schema.cell import Cell
from loaderbench.schema.findings import Finding
from loaderbench.schema.jobs import AS_IS, Job, MachineJob, job_from_json
from loaderbench.schema.parts import Bound, Cluster, Consumer, Storage
from loaderbench.schema.serial import Json

SomeJob = TypeVar("SomeJob", bound=Job)


@dataclass
class Row:
    """A cell of one experiment, with what the tables say of it and the jobs that measure it."""

    experiment: str
    cell: Cell
    bound: Bound
    kind: str  # of the dataset, as are the next two
    task: str
    size: int
    consumer: Consumer
    storage: Storage | None
    library: str
    format: str
    options: Json
    synthetic: bool
    threads: bool  # its workers are threads, not processes
    target_accuracy: float | None
    notes: list[str]
    unsupported: Finding | None
    api: str = ""
    unpacked: bool = False  # a store is written from a local copy of the user's shards or bucket
    own: bool = False  # its adapter is the user's
    medium: str = "image"
    reference: Cell | None = None
    precision: float | None = None
    audit: str = ""
    resume: str = ""  # the id of the job that audits its resuming, if the experiment asks for that
    resume_way: str = ""  # the library's mechanism for resuming, from its ABOUT
    runs: list[str] = field(default_factory=list)
    outdated: str = ""  # why its records are not those that the study would make now
    device: str = ""  # of those records, if it is outdated

    @property
    def converts(self) -> bool:
        """Whether a user would have to convert their data. Loose files on a disk are read where they lie."""
        if self.format == "files":
            return self.unpacked and self.cell.shrink == "none"
        return self.format != AS_IS


@dataclass
class Ceilings:
    """The jobs that time the machine's ceilings for one dataset, transform and shrink."""

    dataset: str
    transform: str
    shrink: str
    jobs: list[str]
    earlier: list[Json] = field(default_factory=list)  # the ceilings in the study's last tables, for outdated cells

    @property
    def workload(self) -> tuple[str, str, str]:
        return self.dataset, self.transform, self.shrink


@dataclass
class Plan:
    """A study's cells and jobs, with where their files go."""

    study: str
    folder: str
    data_dir: str
    results_dir: str
    device: str
    cluster: Cluster | None
    revision: str
    command: str  # what runs it again
    rows: list[Row] = field(default_factory=list)
    ceilings: list[Ceilings] = field(default_factory=list)
    reports: dict[str, str] = field(default_factory=dict)  # each reporting stage's job
    broken_envs: dict[str, str] = field(default_factory=dict)  # the log of each env file that failed
    env_prefixes: dict[str, str] = field(default_factory=dict)  # by env file, if conda is used
    conda_base: str = ""
    only_reports: bool = False  # nothing is measured
    rerun: list[str] = field(default_factory=list)  # the jobs that the setting `rerun` asks for
    time_limit_s: float | None = None  # for the jobs that can be cut short; making envs and queueing don't count
    # On a cluster: the records of the jobs whose running time counts against `time_limit_s`.
    time_limited_records: list[str] = field(default_factory=list)
    epochs: int | None = None  # if set, cells are ranked by the time for this many epochs, conversion included
    resumable: bool = False  # only a cell that resumes exactly may be picked
    jobs: Mapping[str, Job] = field(default_factory=dict)

    def job(self, name: str, kind: type[SomeJob]) -> SomeJob:
        job = self.jobs[name]
        assert isinstance(job, kind)
        return job

    def jobs_of(self, kind: type[SomeJob]) -> list[SomeJob]:
        return [job for job in self.jobs.values() if isinstance(job, kind)]

    def needs_of(self, job: Job) -> list[Job]:
        """Returns the jobs whose outputs this job reads."""
        return [self.jobs[name] for name in job.needs]

    def reference_needs_of(self, job: Job) -> list[Job]:
        """Returns the jobs that a run's reference needs. If they fail, the run is still made, not interleaved."""
        if isinstance(job, MachineJob) and job.beside:
            return self.needs_of(self.jobs[job.beside])
        return []

    def report_job(self, stage: str) -> Job:
        return self.jobs[self.reports[stage]]


class StoredJobs(Mapping[str, Job]):
    """A plan's jobs, each read only when it is asked for. A process needs a few, of up to 100,000."""

    def __init__(self, stored: dict[str, Json]) -> None:
        self._stored = stored

    def __getitem__(self, name: str) -> Job:
        return job_from_json(self._stored[name])

    def writing(self, output: str) -> Job | None:
        """Returns the job that writes this record, if there is one."""
        for content in self._stored.values():
            if content["output"] == output:
                return job_from_json(content)
        return None

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
