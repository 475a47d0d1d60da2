"""What all kinds of job are added with: naming a job by its digest, and choosing its env."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from loaderbench.envs.environments import Environment, active_environment, conda_environment, with_medium
from loaderbench.locations import ENVS, file_of
from loaderbench.schema.jobs import CellJob, Job, Limits, LossJob, MeasureJob, ResumeJob
from loaderbench.schema.plan import SomeJob
from loaderbench.schema.study import PlanOptions, Study
from loaderbench.study.entries import Loader
from loaderbench.study.grid import Resolved
from loaderbench.study.identity import code_digest, digest
from loaderbench.study.places import Places, word

Depends = dict[str, object]  # each thing that decides a job's result, by the name that users are told when it changes


@dataclass(frozen=True)
class Target:
    """The machine that a study's runs are measured on."""

    device: str
    gpus: int  # on each node
    digest: str  # another machine makes other jobs
    is_cluster: bool


def stage_code(job: Job) -> str:
    """Returns a digest of the code of a job's stage.

    It is for jobs that are quick and that no other digest rests on, so that any change may rerun them.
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
        """Names the job by all that it `depends` on, and adds it. If there is one of that name, returns that one.

        `names` are the wildcards of its path, but for the digest.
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
        is_of_some_cells = job.can_be_cut_short or isinstance(job, ResumeJob | LossJob)
        may_fail = self.options.failures_are_results and is_of_some_cells
        return Limits(timeout_seconds=self.study.timeout_seconds, memory_mb=memory_mb, may_fail=may_fail)

    def environment(self, file: Path, *packages: str) -> Environment:
        """Returns the env of this file. One with torch among `packages` runs the user's code, and gets the study's."""
        key = (file, packages)
        if key not in self._environments:
            added = self.study.packages if "torch" in packages else []
            if self.use_conda:
                self._environments[key] = conda_environment(file, self.target.device, added)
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
        """Returns an env with torch. Every shipped env has the same torchvision and Pillow, so no new one is made."""
        plain = with_medium(ENVS / "pytorch.yaml", medium)
        used = self._loader_envs[medium]
        shipped = [file for file, is_shipped in used.items() if is_shipped]
        if plain in shipped:
            file = plain
        elif shipped:
            file = min(shipped)
        elif for_users_code:  # which may need what only the user's env has
            file = min(used)
        else:
            file = plain
        return self.environment(file, "torch", "torchvision")


def _label(job: Job, names: dict[str, str]) -> str:
    """Returns the readable start of a job's id. It has no dataset's name, as buckets and traces have ids too."""
    parts = [word(names[name]) for name in ("loader", "format") if name in names] or [job.stage]
    if isinstance(job, CellJob):
        parts.append(f"w{job.cell.workers}-b{job.cell.batch_size}")
    if "repeat" in names:
        parts.append(f"r{names['repeat']}")
    return "-".join(parts)
