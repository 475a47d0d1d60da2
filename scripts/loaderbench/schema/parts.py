"""What the names in a cell stand for, once a study is resolved."""

from dataclasses import dataclass, field

from loaderbench.schema.serial import Json, optional
from loaderkit.media.traits import refusal_of


@dataclass(frozen=True)
class Bound:
    """When a run ends. Exactly one is set."""

    seconds: float | None = optional()
    batches: int | None = optional()
    epochs: int | None = optional()

    @property
    def unit(self) -> str:
        if self.seconds:
            return "seconds"
        return "batches" if self.batches else "epochs"


@dataclass(frozen=True)
class Consumer:
    """What takes the batches: nothing, an emulated accelerator, or a real model."""

    name: str
    module: str  # in consumers/
    real: bool  # it trains a model
    task: str | None = optional()
    model: str | None = optional()
    size: int | None = optional()
    step_s: float | None = optional()
    of_samples: int | None = optional()  # if set, `step_s` is for this many samples, and scales with the batch size
    file: str | None = optional()
    function: str | None = optional()
    code: str | None = optional()  # a digest
    paper_step: bool | None = optional()
    compile: bool | None = optional()


@dataclass(frozen=True)
class TransformRef:
    """Where a transform is found: a preset, or the user's own."""

    name: str
    file: str
    attribute: str | None  # in a user's file. A preset has `build` instead.
    code: str  # a digest


@dataclass(frozen=True)
class Storage:
    """A user's bucket, or without one the embedded server behind an emulated link."""

    bucket: str | None = None
    prefix: str = ""
    endpoint: str | None = None
    region: str | None = None
    rtt_ms: float = 0
    bandwidth_mb_s: float | None = None


@dataclass(frozen=True)
class About:
    """An adapter's ABOUT. docs/extending.md explains the keys."""

    packages: list[str] = field(default_factory=list)
    s3_packages: list[str] = field(default_factory=list)
    format: str = ""
    reads: list[str] = field(default_factory=list)
    workers: str = "processes"
    unsupported: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    synthetic: bool = False
    tuned: str = ""
    tuned_options: Json = field(default_factory=dict)
    api: str = ""
    tuned_api: str = ""
    nvjpeg: str = ""
    nvjpeg_options: Json = field(default_factory=dict)
    seeded: bool = False  # a seed fixes its batches and leaves other generators alone, except as `seed_limits` says
    seed_limits: list[Json] = field(default_factory=list)  # see loaderkit/feeding/promises.py
    race_order: int = 100  # `advise` tries lower numbers first, as they are likelier to win
    raced_if_named: bool = False  # `advise` leaves it out unless --loaders names it
    decodes_itself: bool = False  # loaderkit doesn't decode its files, so an export must check them all first
    keeps_a_copy: bool = False
    resume: str = ""
    resume_options: Json = field(default_factory=dict)
    export_options: Json = field(default_factory=dict)
    resumes_with_other: list[str] = field(default_factory=list)
    env: str = ""
    options: Json = field(default_factory=dict)
    holds: dict[str, str] = field(default_factory=dict)
    media: Json = field(default_factory=dict)
    loading_nodes: str = ""  # the file, beside the adapter, that starts its library on each node

    def refusal_of(self, medium: str) -> str:
        """Returns why the loader can't read this medium, or an empty text if it can."""
        return refusal_of(vars(self), medium)

    def describe(self, recipe: str) -> str:
        """Returns what a recipe does. That is empty for the default recipe, and for one that the loader lacks."""
        return getattr(self, recipe, "")

    def api_for(self, recipe: str) -> str:
        """Returns the library's interface that a recipe uses, or an empty text if the adapter names none."""
        return self.tuned_api if recipe == "tuned" and self.tuned_api else self.api

    def variables_for(self, workers: int) -> dict[str, str]:
        """Returns the environment variables that the library needs with so many workers."""
        return {name: value.replace("{workers}", str(max(workers, 1))) for name, value in self.variables.items()}


@dataclass(frozen=True)
class Hardware:
    """A kind of machine. Only runs on one kind are pooled. It has no host name, so equal nodes are one kind."""

    cpu: str
    cores: float | None  # an int, unless a container's quota is a fraction
    memory_gb: int
    gpu: str

    @property
    def label(self) -> str:
        return f"{self.cpu}, {self.cores} cores, {self.memory_gb} GB, {self.gpu or 'no GPU'}"


@dataclass(frozen=True)
class Cluster:
    """The settings of a SLURM cluster, which docs/cluster.md explains."""

    name: str = "cluster"
    account: str | int | None = None
    partition: str | None = None
    cpu_partition: str | None = None
    gpu_type: str | int | None = None
    constraint: str | None = None
    gpus_per_node: int = 2
    cpus_per_node: int | None = None
    max_memory_mb: int | None = None
    max_minutes: int | None = None
    exclusive: bool = True
    cuda_version: str | float = "12.9"

    @property
    def partition_for_cpus(self) -> str | None:
        """The partition of loading nodes, and of the jobs that need no particular hardware."""
        return self.cpu_partition or self.partition
