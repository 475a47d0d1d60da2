"""What workflow/private.py gets from Snakemake. tests/test_reruns.py and test_failures.py cover the rest of it."""

import ast
from types import SimpleNamespace

import snakemake.api  # noqa: F401  (its other modules import each other in a circle)
from snakemake.persistence import FileBackupMixin

from loaderbench.locations import PACKAGE
from loaderbench.workflow import private

DOCUMENTED = {f"snakemake.{name}" for name in ("exceptions", "io", "logging", "utils")}


def test_no_other_file_imports_snakemakes_internals():
    def imports_internals(path):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        return any(name.partition(".")[0] == "snakemake" for name in modules - DOCUMENTED)

    assert [path.name for path in PACKAGE.rglob("*.py") if imports_internals(path)] == ["private.py"]


def test_an_envs_script_runs_from_a_folder_with_a_space(tmp_path):
    class PlainShell(private.CondaEnv):
        address = ""
        conda = SimpleNamespace(shellcmd=lambda _, command: command)

        def __init__(self):
            pass

    script = tmp_path / "My Disk's.post-deploy.sh"
    script.write_text('touch "$0.ran"')
    PlainShell().execute_deployment_script("env.yaml", str(script))
    assert script.with_suffix(".sh.ran").exists()


def test_only_the_outputs_of_other_workflows_are_backed_up(tmp_path, monkeypatch):
    for method in ("backup_output", "restore_output"):  # so that they are put back afterwards
        monkeypatch.setattr(FileBackupMixin, method, getattr(FileBackupMixin, method))
    private.skip_backups(lambda path: path.name == "ours")
    persistence = FileBackupMixin()
    persistence.path = tmp_path / ".snakemake"
    for name in ("ours", "theirs"):
        path = tmp_path / name
        path.write_text("before")
        persistence.backup_output(path)
        path.write_text("after")
        assert persistence.restore_output(path)
    assert [(tmp_path / name).read_text() for name in ("ours", "theirs")] == ["after", "before"]
