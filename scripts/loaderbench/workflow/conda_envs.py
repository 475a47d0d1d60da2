"""Making a study's conda envs: announced, one study at a time, and so that a broken env fails only its own jobs."""

import os
import time
from pathlib import Path

from snakemake.exceptions import CreateCondaEnvironmentException

from loaderbench.envs.cuda import shared_torch
from loaderbench.envs.cuda_builds import FALLBACK, is_too_old, major_of
from loaderbench.envs.sizes import left_to_make
from loaderbench.errors import UserError
from loaderbench.host.disk import locked, write_atomically
from loaderbench.host.driver import dotted
from loaderbench.host.hardware import visible_gpus
from loaderbench.host.writable import write_error
from loaderbench.locations import user_cache
from loaderbench.schema.plan import Plan
from loaderbench.workflow.private import CondaEnv, Invocation
from loaderbench.workflow.telling import EnvFacts, say


class CondaEnvs:
    """The conda envs of a plan's jobs."""

    def __init__(self, plan: Plan, invocation: Invocation) -> None:
        self._plan = plan
        self._invocation = invocation
        self._making_s = 0.0
        invocation.keep_envs_in(user_cache() / "envs")
        os.environ.setdefault("CONDA_REGISTER_ENVS", "false")  # or conda would write to ~/.conda
        os.environ["PIP_NO_CACHE_DIR"] = "1"  # a cached FFCV wheel is tied to the env that built it
        if plan.cluster and plan.device == "cuda":
            # For a user's env that asks for conda's CUDA builds: a login node has no driver for conda to see.
            os.environ.setdefault("CONDA_OVERRIDE_CUDA", str(plan.cluster.cuda_version))
            if invocation.is_main_process:
                self._warn_of_old_driver(str(plan.cluster.cuda_version))

    def _warn_of_old_driver(self, version: str) -> None:
        major = major_of(version)
        if major is None or FALLBACK.runs_with_driver(major):
            return
        if any(shared_torch(Path(file)) for file in self._files()):
            needed = f"the envs are for CUDA {dotted(FALLBACK.cuda)}, and need a driver for {FALLBACK.cuda[0]}.0"
            say(f"Warning: the cluster's `cuda_version` is {version}, but {needed} or later.")

    def _files(self) -> list[str]:
        return list(dict.fromkeys(job.env for job in self._plan.jobs.values()))

    def make_missing(self) -> None:
        """Makes the envs of the jobs that lead to Snakemake's targets. Notes in the plan each that can't be made."""
        outputs = self._invocation.all_outputs()
        files = dict.fromkeys(job.env for job in self._plan.jobs.values() if job.output in outputs)
        missing = [file for file in files if not self._invocation.conda_env(file).is_made]
        for position, file in enumerate(missing):
            env = self._invocation.conda_env(file)
            self._require_possible(file, env)
            left = [Path(later) for later in missing[position:]]
            say(f"Making the env {Path(file).stem}. {left_to_make(left, env.prefix.parent)}")
            began = time.monotonic()
            self._make(file, env)
            self._making_s += time.monotonic() - began

    def _require_possible(self, file: str, env: CondaEnv) -> None:
        has_shipped_torch = shared_torch(Path(file)) == FALLBACK.requirement
        if has_shipped_torch and not self._plan.cluster and is_too_old(visible_gpus()):
            raise UserError("this GPU or its driver is too old for the CUDA envs; `loaderbench doctor` says what to do")
        reason = write_error(env.prefix.parent)
        if reason:
            raise UserError(f"cannot write in {env.prefix.parent} ({reason}); set XDG_CACHE_HOME to another folder")

    def _make(self, file: str, env: CondaEnv) -> None:
        env.prefix.parent.mkdir(parents=True, exist_ok=True)
        try:
            with locked(Path(f"{env.prefix}.lock")):  # a study in another folder may be making it too
                env.create()
        except CreateCondaEnvironmentException as error:
            if self._invocation.only_creates_envs:
                raise UserError(str(error)) from None
            log = Path(self._plan.results_dir, "logs", "env", f"{Path(file).stem}.log")
            write_atomically(log, str(error))
            self._plan.broken_envs[file] = str(log)
            say(f"FAILED to create the env {file}\n  log: {log}")

    def note_in_plan(self) -> EnvFacts:
        """Writes into the plan where each env lies, for a run that starts its reference in another one."""
        files = self._files() if self._invocation.use_conda else []
        envs = {file: self._invocation.conda_env(file) for file in files}
        self._plan.env_prefixes = {file: str(env.prefix) for file, env in envs.items()}
        self._plan.conda_base = self._invocation.conda_base
        return EnvFacts(making_s=self._making_s, missing=[file for file, env in envs.items() if not env.is_made])
