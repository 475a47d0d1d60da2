"""What all kinds of job are added with: naming a job by its digest, and choosing its env."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from loaderbench.envs.cuda_builds import CudaBuild
from loaderbench.envs.environments import (
    Environment,
    active_environment,
    conda_environment,
    with_cuda_build,
    with_medium,
)
from loaderbench.locations import ENVS, file_of
from loaderbench.schema.jobs import CellJob, Job, Limits, LossJob, MeasureJob, ResumeJob
from loaderbench.schema.plan import SomeJob
from loaderbench.schema.study import PlanOptions, Study
from loaderbench.study.entries import Loader
from loaderbench.study.grid import Resolved
from loaderbench.study.identity import code_digest, digest
from loaderbench.study.places import Places, word

# Everything that decides a job's result, each under the name that is shown to users when it changes.
Depends = dict[str, object]


@dataclass(frozen=True)
class Target:
    """The machine that a study's runs are measured on."""

    device: str
    gpus: int  # on each node
    digest: str  # of the hardware; it is part of the digest of every job that is measured on it
    is_cluster: bool
    cuda_build: CudaBuild | None = None  # of PyTorch, for the shipped envs
    loading_partition: str | None = None  # where loading nodes come from; None for SLURM's default, and off a cluster


def stage_code(job: Job) -> str:
    """Returns a digest of the code of a job's stage.

    It stands in for a version in study/method.py where a job is quick and no measurement's digest depends on it.
    Rerunning such a job after every change of its code costs little.
    """
    return code_digest(file_of(job.module_name()))


@dataclass
class JobBuilder:
    """Collects a study's jobs. A job's name is a digest of all that its result depends on, and of nothing else."""

    study: Study
    options: PlanOptions
    target: Target
    places: Places
    use_conda: bool
    stage_dir: str | None
    jobs: dict[str, Job] = field(default_factory=dict)
    # The envs of the loaders that will run, by medium, each with whether it is one that loaderbench ships.
    _loader_envs: dict[str, dict[Path, bool]] = field(default_factory=dict)
    _environments: dict[tuple[Path, tuple[str, ...]], Environment] = field(default_factory=dict)

    def add(self, job: SomeJob, depends: Depends, env: Environment, needs: Sequence[Job] = (), **names: str) -> SomeJob:
        """Gives the job an id from the digest of `depends`, adds it, and returns it.

        If a job with that id has been added already, that job is returned instead. `names` are the wildcards of the
        job's path, except for the digest.
        """
        job.depends = {name: part if isinstance(part, str) else digest(part) for name, part in depends.items()}
        job_digest = digest(job.stage, job.depends)
        self.places.assign(job, job_digest, names)
        job.id = f"{_label(job, names)}-{job_digest}"
        job.env = str(env.file)
        job.needs = [needed.id for needed in needs]
        job.limits = self._limits_of(job)
        job.replaces = job.owns_folder and job.has_record
        return cast(SomeJob, self.jobs.setdefault(job.id, job))

    def _limits_of(self, job: Job) -> Limits:
        memory_mb = self.study.memory_limit_mb
        if self.options.limits_only_runs and not isinstance(job, MeasureJob):
            memory_mb = None
        only_some_cells_need_it = job.can_be_cut_short or isinstance(job, ResumeJob | LossJob)
        may_fail = self.options.failures_are_results and only_some_cells_need_it
        return Limits(timeout_seconds=self.study.timeout_seconds, memory_mb=memory_mb, may_fail=may_fail)

    def environment(self, file: Path, *packages: str) -> Environment:
        """Returns the env of this file, for a job that needs `packages`.

        An env with torch may run the user's own code, so the study's `packages` are added to it.
        """
        key = (file, packages)
        if key not in self._environments:
            added = self.study.packages if "torch" in packages else []
            if self.use_conda:
                with_build = with_cuda_build(file, self.target.cuda_build)
                self._environments[key] = conda_environment(with_build, self.target.device, added)
            else:
                self._environments[key] = active_environment(file, packages, added)
        return self._environments[key]

    def loader_environment(self, loader: Loader) -> Environment:
        return self.environment(loader.env, "torch", *loader.about.packages)

    def plain_environment(self, medium: str) -> Environment:
        """Returns the env of PyTorch's own loader."""
        return self.environment(with_medium(ENVS / "pytorch.yaml", medium), "torch", "torchvision")

    def scanning_environment(self, medium: str) -> Environment:
        """Returns the env that reads and checks a dataset's files. It has no torch."""
        return self.environment(with_medium(ENVS / "data.yaml", medium, "scan"))

    def note_environments(self, cells: list[Resolved]) -> None:
        """Notes the envs that these cells will make anyway, for `torch_environment` to choose among."""
        for resolved in cells:
            envs = self._loader_envs.setdefault(resolved.medium, {})
            envs[resolved.loader.env] = resolved.loader.shipped_env

    def torch_environment(self, medium: str, for_users_code: bool) -> Environment:
        """Returns an env with torch, preferring one that the study's loaders need anyway, so that no extra env is made.

        Any shipped env will do, as they all have torchvision and the same Pillow.
        """
        pytorch_env = with_medium(ENVS / "pytorch.yaml", medium)
        used = self._loader_envs[medium]
        shipped = [file for file, is_shipped in used.items() if is_shipped]
        if pytorch_env in shipped:
            file = pytorch_env
        elif shipped:
            file = min(shipped)
        elif for_users_code:  # the user's code may need packages that only the user's own env has
            file = min(used)
        else:
            file = pytorch_env
        return self.environment(file, "torch", "torchvision")


def _label(job: Job, names: dict[str, str]) -> str:
    """Returns the readable start of a job's id.

    It leaves out the dataset's name, because ids also appear in the keys of uploads and in the names of trace files.
    """
    parts = [word(names[name]) for name in ("loader", "format") if name in names] or [job.stage]
    if isinstance(job, CellJob):
        parts.append(f"w{job.cell.workers}-b{job.cell.batch_size}")
    if "repeat" in names:
        parts.append(f"r{names['repeat']}")
    return "-".join(parts)
