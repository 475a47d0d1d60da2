"""The typed model, and the layers that stand on it."""

import ast
import json
import subprocess
import sys

import pytest

from loaderbench.locations import PACKAGE
from loaderbench.results.records import PLAN_VARIABLE, read_plan, write_plan
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.serial import from_json
from loaderbench.study.identity import with_imports
from workspace import PYTHONPATH, ROOT, TOOLS_PYTHON

KIT = ROOT / "loaderkit" / "src" / "loaderkit"


def imported_by(path):
    """Return the modules that a file imports anywhere. `from a import b` counts as importing both `a` and `a.b`."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
            modules.update(f"{node.module}.{alias.name}" for alias in node.names)
    return modules


def importers_of(module, folder):
    """Return the files under the folder that import the module or a part of it."""
    importers = set()
    for path in folder.rglob("*.py"):
        if any(f"{name}.".startswith(f"{module}.") for name in imported_by(path)):
            importers.add(path.relative_to(folder).as_posix())
    return importers


@pytest.mark.parametrize("study", ["quick", "bottlenecks"])
def test_a_plan_is_read_back_as_it_was_written(space, monkeypatch, study):
    path = space.folder / "plan.json"
    plan = space.plan(study=study, device="cpu")
    write_plan(path, plan)
    monkeypatch.setenv(PLAN_VARIABLE, str(path))
    assert read_plan() == plan


def test_keys_and_codes_of_a_later_release_are_passed_over():
    later = json.loads('{"code": "not_invented_yet", "message": "m", "severity": 3}')
    assert from_json(Finding, later) == Finding(Code.OTHER, "m")


def test_the_model_needs_only_the_standard_library():
    needed = set()
    for path in with_imports(*PACKAGE.glob("schema/**/*.py")):
        needed.update(name.partition(".")[0] for name in imported_by(path))
    assert needed - sys.stdlib_module_names <= {"loaderbench", "loaderkit"}


def test_loaderkit_imports_nothing_of_loaderbench_or_snakemake():
    assert importers_of("loaderbench", KIT) == set()
    assert importers_of("snakemake", KIT) == set()


def test_only_its_command_knows_of_the_race():
    outside = {path for path in importers_of("loaderbench.advise", PACKAGE) if not path.startswith("advise/")}
    assert outside == {"cli/advise.py"}


def test_the_commands_that_tests_start_have_no_torch():
    """So a test of planning or of a command fails if either comes to need torch."""
    command = [TOOLS_PYTHON, "-c", "import torch"]
    refusal = subprocess.run(command, env={"PYTHONPATH": PYTHONPATH}, capture_output=True, text=True)
    assert "No module named 'torch'" in refusal.stderr
