"""Every use of Snakemake that it doesn't promise to keep. tests/test_private.py names the one that breaks."""

import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from snakemake.cli import get_argument_parser, parse_args, parse_config
from snakemake.deployment.conda import Env, get_env_setup_done_flag_file
from snakemake.exceptions import CreateCondaEnvironmentException
from snakemake.persistence import FileBackupMixin
from snakemake.settings.types import DeploymentMethod
from snakemake.sourcecache import infer_source_file

from loaderbench.host.disk import locked

__all__ = ["Running", "get_argument_parser", "is_made", "parse_args", "parse_config", "skip_backups"]
NAMING = ("targets", "forcerun", "until", "omit_from")


class Running:
    """The workflow that includes our rules."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_main_process: bool = workflow.is_main_process
        self.is_module: bool = not workflow.modifier.is_main_snakefile()
        self.invoked_in = Path(workflow.workdir_init)
        self.cores: int = workflow.resource_settings.cores or 1
        self.use_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self.is_dry_run: bool = workflow.output_settings.dryrun

    def before_dag(self, action: Callable[[], object]) -> None:
        """By then Snakemake knows its targets, which it doesn't while it reads the rules."""
        self._precede("_prepare_dag", action)

    def before_deleting(self, action: Callable[[], object]) -> None:
        self._precede("delete_output", action)

    def _precede(self, method: str, action: Callable[[], object]) -> None:
        original = getattr(self._workflow, method)
        setattr(self._workflow, method, lambda *given, **named: (action(), original(*given, **named))[1])

    @property
    def rules(self) -> list[str]:
        return [rule.name for rule in self._workflow.rules]

    @property
    def named(self) -> set[str]:
        """Every rule and file on the command line."""
        return {str(name) for option in NAMING for name in getattr(self._workflow.dag_settings, option)}

    def respell(self, spelt: Callable[[str], str]) -> None:
        asked = self._workflow.dag_settings
        for option in NAMING:
            setattr(asked, option, frozenset(spelt(str(name)) for name in getattr(asked, option)))

    @property
    def only_touches(self) -> bool:
        return bool(self._workflow.touch)

    @property
    def forced(self) -> set[str]:
        """The rules and files that the user has asked to run again."""
        asked = self._workflow.dag_settings
        return {*map(str, asked.forcerun), *map(str, asked.targets if asked.forcetargets else ())}

    @property
    def forces_all(self) -> bool:
        return bool(self._workflow.dag_settings.forceall)

    @property
    def on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec)

    def outputs_to_make(self) -> set[str]:
        return {str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}

    def keep_envs_in(self, folder: Path) -> None:
        """Unless the user has chosen a folder."""
        settings = self._workflow.deployment_settings
        settings.conda_prefix = settings.conda_prefix or folder

    def stop_rate_limiter(self) -> None:
        """With it on, Snakemake goes over all waiting jobs many times a second, even during a timed run."""
        self._workflow.scheduler.job_rate_limiter = None

    @property
    def conda_base(self) -> str:
        return self._workflow.conda_base_path if self.use_conda else ""

    def env_prefixes(self, files: Iterable[str]) -> dict[str, str]:
        """The folder that each of these envs has or will have."""
        envs = {file: Env(self._workflow, env_file=infer_source_file(file)) for file in files if self.use_conda}
        return {file: str(env.address) for file, env in envs.items()}

    def shell_settings(self, env_file: str) -> dict[str, str] | None:
        """For `shell` to run in this env, or None if no job that was asked for has it."""
        if not self.use_conda:
            return {}
        found = [env for env in self._workflow.dag.conda_envs.values() if _file_of(env) == env_file]
        return {"conda_env": found[0].address, "conda_base_path": self.conda_base} if found else None

    def add_handlers(self, *handlers: Callable[[], object]) -> None:
        """Start, success and error. Snakemake ignores a module's, so they go in front of the main workflow's."""
        workflow, execute = self._workflow, self._workflow.execute

        def chain(own: Callable[[], object], theirs: Callable[[Any], object]) -> Callable[[Any], object]:
            return lambda log: (own(), theirs(log))

        def execute_with_handlers(*arguments: Any, **settings: Any) -> Any:
            for name, own in zip(("_onstart", "_onsuccess", "_onerror"), handlers, strict=True):
                setattr(workflow, name, chain(own, getattr(workflow, name)))
            return execute(*arguments, **settings)

        workflow.execute = execute_with_handlers

    def watch_envs(
        self, making: Callable[[str, list[str], Path], AbstractContextManager[None]], broke: Callable[[str, str], None]
    ) -> None:
        """`making` goes around that, and gets an env's file, the files of all that are left, and the envs' folder.

        `broke` gets its file and the error. Snakemake stops at an env that it can't create. This way only the jobs
        that need that env fail.
        """
        create, workflow, broken = Env.create, self._workflow, set[str]()

        def is_missing(env: Env) -> bool:
            return _file_of(env) not in broken and not is_made(env.address)

        def create_or_note(env: Env, dryrun: bool = False) -> Any:
            if dryrun or not env.file:
                return create(env, dryrun)
            if _file_of(env) in broken:
                return env.address
            left = [_file_of(each) for each in workflow.dag.conda_envs.values() if each.file and is_missing(each)]
            with making(_file_of(env), left, Path(env.address).parent) if is_missing(env) else nullcontext():
                try:
                    Path(env.address).parent.mkdir(parents=True, exist_ok=True)
                    with locked(Path(f"{env.address}.lock")):  # a study in another folder may be making it too
                        return create(env, dryrun)
                except CreateCondaEnvironmentException as error:
                    if workflow.execution_settings is None:  # --conda-create-envs-only
                        raise
                    broken.add(_file_of(env))
                    broke(_file_of(env), str(error))
                    return env.address

        Env.create = create_or_note  # type: ignore[method-assign,assignment]
        Env.execute_deployment_script = _deploy  # type: ignore[method-assign,assignment]


class _ShellWord(str):
    def __format__(self, spec: str) -> str:
        return shlex.quote(str(self))


def _deploy(env: Env, file: str, script: str, run: Callable[..., None] = Env.execute_deployment_script) -> None:
    """Snakemake opens the script's path, and also formats it into a command, where a space would split it."""
    run(env, file, _ShellWord(script))


def is_made(prefix: str) -> bool:
    return get_env_setup_done_flag_file(Path(prefix)).exists()


def skip_backups(is_ours: Callable[[Path], bool]) -> None:
    """Our jobs replace an `update` output only once the new one is whole, so it needs no copy to go back to.

    Snakemake's would double a store on disk, and one that a kill leaves behind stops the next run.
    """
    back_up, restore = FileBackupMixin.backup_output, FileBackupMixin.restore_output

    def backup_output(self: Any, path: Path) -> None:
        if not is_ours(path):
            back_up(self, path)

    def restore_output(self: Any, path: Path) -> bool:
        return path.exists() if is_ours(path) else restore(self, path)

    FileBackupMixin.backup_output = backup_output  # type: ignore[method-assign]
    FileBackupMixin.restore_output = restore_output  # type: ignore[method-assign]


def _file_of(env: Env) -> str:
    return os.path.normpath(env.file.get_path_or_uri(secret_free=True)) if env.file else ""
