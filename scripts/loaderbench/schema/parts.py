"""What the names in a cell stand for, once a study is resolved."""

from dataclasses import dataclass, field

from loaderbench.schema.serial import Json, optional


@dataclass(frozen=True)
class Bound:
    """When a run ends. Exactly one is set."""

    seconds: float | None = optional()
    batches: int | None = optional()
    epochs: int | None = optional()

    @property
    def unit(self) -> str:
        return "seconds" if self.seconds else "batches" if self.batches else "epochs"


@dataclass(frozen=True)
class Consumer:
    name: str
    module: str  # in consumers/
    real: bool  # it trains a model
    task: str | None = optional()
    model: str | None = optional()
    size: int | None = optional()
    step_s: float | None = optional()
    of_samples: int | None = optional()  # if `step_s` grows with the batch, the batch that takes so long
    file: str | None = optional()
    function: str | None = optional()
    code: str | None = optional()  # a digest
    paper_step: bool | None = optional()
    compile: bool | None = optional()


@dataclass(frozen=True)
class TransformRef:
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
    seeded: bool = False  # a seed repeats its batches and leaves other generators alone, but for `seed_limits`
    seed_limits: list[Json] = field(default_factory=list)  # see loaderkit/feeding/promises.py
    race_order: int = 100  # `advise` tries lower numbers first, as they are likelier to win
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

    def refusal_of(self, medium: str) -> str:
        """Empty if it takes it."""
        if medium == "image":
            return self.unsupported.get("images", "")
        return "" if medium in self.media else f"its adapter doesn't read {medium}"

    def describe(self, recipe: str) -> str:
        """Empty for the default recipe, and for one that it lacks."""
        return getattr(self, recipe, "")

    def api_for(self, recipe: str) -> str:
        """Empty if the adapter names none."""
        return self.tuned_api if recipe == "tuned" and self.tuned_api else self.api

    def variables_for(self, workers: int) -> dict[str, str]:
        return {name: value.replace("{workers}", str(max(workers, 1))) for name, value in self.variables.items()}


@dataclass(frozen=True)
class Hardware:
    """Runs are pooled only if these are equal. The host's name is left out: like nodes may be pooled."""

    cpu: str
    cores: float | None  # an int, unless a container's quota is a fraction
    memory_gb: int
    gpu: str

    @property
    def label(self) -> str:
        return f"{self.cpu}, {self.cores} cores, {self.memory_gb} GB, {self.gpu or 'no GPU'}"


@dataclass(frozen=True)
class Cluster:
    """docs/cluster.md explains these."""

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
