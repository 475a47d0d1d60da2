"""Each part of Snakemake that workflow/private.py leans on, so that a failure names the one that has gone."""

import inspect
import re
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace

import pytest
import snakemake.api  # noqa: F401  (its other modules import each other in a circle)

from loaderbench.locations import PACKAGE
from loaderbench.workflow import private

# What must be in the source of each module's class or function.
LEANED_ON = {
    "workflow:Workflow": [
        *("def is_main_process", "def non_local_exec", "def conda_base_path", "def workdir_init", "def modifier"),
        *("self._onstart(", "self._onsuccess(", "self._onerror(", "def execute(", "def scheduler", "def dag"),
        *("def _prepare_dag(", "def delete_output(", "def touch(", "def rules("),
        *("resource_settings", "deployment_settings", "output_settings", "dag_settings", "execution_settings"),
    ],
    "modules:WorkflowModifier": ["def is_main_snakefile"],
    "dag:DAG": ["def needrun_jobs", "self.conda_envs"],
    "jobs:Job": ["persistence.backup_output(Path(f))", "persistence.restore_output(Path(f))"],
    "persistence:FileBackupMixin": ["def backup_output(self, path", "def restore_output(self, path"],
    "scheduling.job_scheduler:JobScheduler": ["self.job_rate_limiter is not None"],
    "settings.types:DAGSettings": ["forcerun:", "forceall:", "forcetargets:", "targets:", "until:", "omit_from:"],
    "settings.types:DeploymentSettings": ["conda_prefix:", "deployment_method:"],
    "settings.types:OutputSettings": ["dryrun:"],
    "deployment.conda:Env": ["def create(self, dryrun", "def address", "self.file = ", "get_env_setup_done_flag_file("],
    "deployment.conda:Env.execute_deployment_script": ["(self, env_file, deploy_file)", '{deploy_file}"'],
    "deployment.conda:Env.__init__": ["env_file=None"],
    "sourcecache:infer_source_file": ["(path_or_uri"],
    "shell:shell": ['"conda_env"', '"conda_base_path"'],
    "cli:parse_args": ["return parser, args"],
    "cli:parse_config": ["(entries)"],
    "cli:get_argument_parser": ['dest="dryrun"'],
}
PUBLIC = r"snakemake\.(exceptions|io|logging|shell|utils) import"


@pytest.mark.parametrize(("place", "part"), [(place, part) for place, parts in LEANED_ON.items() for part in parts])
def test_snakemake_still_has(place, part):
    module, name = place.split(":")
    assert part in inspect.getsource(attrgetter(name)(import_module(f"snakemake.{module}")))


def test_no_other_file_leans_on_them():
    imports = re.compile(rf"^ *(?:from|import) (?!{PUBLIC})snakemake\b", re.MULTILINE)
    assert [path.name for path in PACKAGE.rglob("*.py") if imports.search(path.read_text())] == ["private.py"]


def test_an_envs_script_runs_from_a_folder_with_a_space(tmp_path):
    (script := tmp_path / "My Disk's.post-deploy.sh").write_text('touch "$0.ran"')
    env = SimpleNamespace(address="", conda=SimpleNamespace(shellcmd=lambda _, command: command))
    private._deploy(env, "env.yaml", str(script))
    assert script.with_suffix(".sh.ran").exists()
