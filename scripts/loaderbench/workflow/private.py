"""Every use of Snakemake that its documentation doesn't promise, each with what a user would lose without it.

tests/test_private.py and tests/test_reruns.py check these uses, so run them before allowing a later Snakemake.
"""

import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import snakemake.persistence
from snakemake.cli import get_argument_parser, parse_args, parse_config
from snakemake.deployment.conda import Env, get_env_setup_done_flag_file
from snakemake.settings.types import DeploymentMethod

# Snakemake's own parser reads the options that our commands pass on, so that a mistake gets one clear line.
__all__ = ["CondaEnv", "Invocation", "get_argument_parser", "parse_args", "parse_config", "skip_backups"]


class Invocation:
    """What the Snakemake that includes our rules was asked to do. It reads that off the Snakefile's `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main_process: bool = workflow.is_main_process  # and not a job on a cluster's node
        self.is_module: bool = not workflow.modifier.is_main_snakefile()
        self.invoked_in = Path(workflow.workdir_init)
        self.cores: int = workflow.resource_settings.cores or 1
        self.use_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self.is_dry_run: bool = workflow.output_settings.dryrun
        # Snakemake keeps no note of these two.
        self.deletes_outputs = "--delete-all-output" in sys.argv
        self.only_creates_envs = "--conda-create-envs-only" in sys.argv

    def keep_envs_in(self, folder: Path) -> None:
        """Sets the default of --conda-prefix. Without it, each working folder would get its own 10 GB of envs."""
        settings = self._workflow.deployment_settings
        settings.conda_prefix = settings.conda_prefix or folder

    # The rest is known only once Snakemake has read the rules, and asks them for their inputs.

    @property
    def executes(self) -> bool:
        """Whether jobs are going to run, unlike with --dry-run, --touch or --summary."""
        return self._workflow.execution_settings is not None and not (self.is_dry_run or self.only_touches)

    @property
    def only_touches(self) -> bool:
        return bool(self._workflow.touch)

    @property
    def on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec)

    @property
    def targets(self) -> set[str]:
        """The rules and files that the user has asked for."""
        return set(map(str, self._workflow.dag_settings.targets))

    @property
    def forced(self) -> set[str]:
        """The rules and files that the user has asked to run again."""
        settings = self._workflow.dag_settings
        forced = set(map(str, settings.forcerun))
        return forced | self.targets if settings.forcetargets else forced

    @property
    def forces_all(self) -> bool:
        return bool(self._workflow.dag_settings.forceall)

    @property
    def conda_base(self) -> str:
        return self._workflow.conda_base_path if self.use_conda else ""

    def force(self, outputs: Iterable[str]) -> None:
        """Adds these files to --forcerun.

        Without it `--config rerun=...` would do nothing, and a table that is asked for by name would be left as it is
        after the study has changed.
        """
        self._workflow.dag.forcefiles.update(outputs)

    def all_outputs(self) -> set[str]:
        """Returns the outputs of all jobs that lead to the targets."""
        return {str(path) for job in self._workflow.dag.jobs for path in job.output}

    def outputs_to_make(self) -> set[str]:
        """Returns the outputs that Snakemake has found to be out of date. The progress display counts those."""
        return {str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}

    def stop_rate_limiter(self) -> None:
        """Lets Snakemake sleep through a timed run, which it would otherwise disturb many times a second.

        No option turns the limiter off.
        """
        self._workflow.scheduler.job_rate_limiter = None

    def add_handlers(
        self, onstart: Callable[[], None], onsuccess: Callable[[], None], onerror: Callable[[], None]
    ) -> None:
        """Has these run before the main workflow's own. Snakemake ignores a module's, and no job could then start."""

        def chain(ours: Callable[[], None], theirs: Callable[[Any], object]) -> Callable[[Any], None]:
            def handler(log: Any) -> None:
                ours()
                theirs(log)

            return handler

        workflow = self._workflow
        workflow.onstart(chain(onstart, workflow._onstart))
        workflow.onsuccess(chain(onsuccess, workflow._onsuccess))
        workflow.onerror(chain(onerror, workflow._onerror))

    def conda_env(self, file: str) -> "CondaEnv":
        return CondaEnv(self._workflow, env_file=file, cleanup=self._workflow.deployment_settings.conda_cleanup_pkgs)


class CondaEnv(Env):
    """Snakemake's conda env for one env file. We create the env ourselves, just before Snakemake would.

    Left to itself, Snakemake would stop the whole study at an env that it can't create, and two studies that made the
    same env at the same time would corrupt it.
    """

    @property
    def prefix(self) -> Path:
        return Path(self.address)

    @property
    def is_made(self) -> bool:
        return get_env_setup_done_flag_file(self.prefix).exists()

    def execute_deployment_script(self, env_file: str, deploy_file: str) -> None:
        """Runs the post-deploy script, even if its path has a space.

        Snakemake both opens the path and formats it into a shell command, so the path is quoted only when it is
        formatted.
        """
        super().execute_deployment_script(env_file, _ShellWord(deploy_file))


class _ShellWord(str):
    """A text that is quoted for the shell when it is formatted."""

    def __format__(self, spec: str) -> str:
        return shlex.quote(str(self))


def skip_backups(is_ours: Callable[[Path], bool]) -> None:
    """Keeps Snakemake from copying our `update` outputs before a job. This is the one patch of its code.

    Our jobs replace an output only once the new one is whole, so they need no copy to go back to. Snakemake's copy
    would double a store on disk, and one that a kill leaves behind would stop the next run. No option turns it off.
    Without `update`, Snakemake would delete the last tables, or a store that another study is writing.
    """
    backups: Any = getattr(snakemake.persistence, "FileBackupMixin", None)
    if backups is None:  # a later Snakemake has its own way
        return
    back_up = backups.backup_output
    restore = backups.restore_output

    def backup_output(self: Any, path: Path) -> None:
        if not is_ours(path):
            back_up(self, path)

    def restore_output(self: Any, path: Path) -> bool:
        return path.exists() if is_ours(path) else restore(self, path)

    backups.backup_output = backup_output
    backups.restore_output = restore_output
