"""A study and the settings around it, checked and with their defaults. config/README.md explains the keys."""

from dataclasses import dataclass, field

from loaderbench.schema.parts import Cluster
from loaderbench.schema.serial import Json


@dataclass(frozen=True)
class Settings:
    """What config/config.yaml and --config say."""

    study: str
    results_dir: str
    data_dir: str | None
    stage_dir: str | None
    device: str
    cluster: Cluster | None
    only: list[str] = field(default_factory=list)  # KEY=VALUES
    rerun: list[str] = field(default_factory=list)
    measure: bool = True


@dataclass(frozen=True)
class LoaderEntry:
    """An entry under a study's `loaders`."""

    adapter: str
    env: str | None = None
    version: str | None = None
    options: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """What a study file says."""

    # Which keys these have depends on a dataset's kind, a storage's kind and the axes.
    datasets: dict[str, Json] = field(default_factory=dict)
    storages: dict[str, Json] = field(default_factory=dict)
    experiments: dict[str, Json] = field(default_factory=dict)
    only: dict[str, list[object]] = field(default_factory=dict)
    loaders: dict[str, LoaderEntry] = field(default_factory=dict)
    packages: list[str] = field(default_factory=list)
    repeats: int = 3
    seconds: float = 10
    warm_up_seconds: float = 1
    timeout_seconds: float = 600
    memory_limit_mb: int | None = None
    fasterrcnn_size: int = 800
    paper_step: bool = False
    compile: bool = False
    seed: int = 0
    device: str = "auto"
    data_dir: str | None = None
    ceilings: bool = True
    turns: bool = True
    precision: str | None = None
    one_reference: bool = False  # all workers and shrinks share one reference, which is PyTorch if the grid has it


@dataclass(frozen=True)
class PlanOptions:
    """What a program may ask of the planner, and no study file can."""

    as_exported: bool = False  # loaders are set up as in an export, and loose files are read where they lie
    whole_samples: int | None = None  # the size of the whole dataset, if this is a sample; rates are predicted for it
    later_seconds: float | None = None  # the length of a cell's repeats after the first ones, which give an interval
    failures_are_results: bool = False  # a job that only some cells need records its failure, and stops nothing
    limits_only_runs: bool = False  # `memory_limit_mb` is about the loader, and not about preparing or auditing it
    audits_on_demand: bool = False  # where it can be, a cell is timed without waiting for its audit
    measures_losses: bool = False  # there is a job that measures what shrinking loses
    alternative_ceilings: bool = False  # in place of repeats, one ceiling with a library's env and one without
