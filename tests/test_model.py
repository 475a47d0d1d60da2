"""The typed model, and the layers that stand on it."""

import ast
import json
import sys

import pytest

from loaderbench.locations import PACKAGE
from loaderbench.results.records import PLAN_VARIABLE, read_plan, write_plan
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.serial import from_json
from loaderbench.study.identity import with_imports


def imported_by(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {*modules, *(node.module or "." for node in nodes if isinstance(node, ast.ImportFrom))}


@pytest.mark.parametrize("study", ["quick", "bottlenecks"])
def test_a_plan_is_read_back_as_it_was_written(space, monkeypatch, study):
    write_plan(path := space.folder / "plan.json", plan := space.plan(study=study, device="cpu"))
    monkeypatch.setenv(PLAN_VARIABLE, str(path))
    assert read_plan() == plan


def test_keys_and_codes_of_a_later_release_are_passed_over():
    later = json.loads('{"code": "not_invented_yet", "message": "m", "severity": 3}')
    assert from_json(Finding, later) == Finding(Code.OTHER, "m")


def test_the_model_needs_only_the_standard_library():
    needed = {
        name.partition(".")[0] for path in with_imports(*PACKAGE.glob("schema/*.py")) for name in imported_by(path)
    }
    assert needed - sys.stdlib_module_names <= {"loaderbench", "loaderkit"}


def test_only_its_command_knows_of_the_race():
    outside = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "advise"]
    knowing = [path for path in outside if any(name.startswith("loaderbench.advise") for name in imported_by(path))]
    assert knowing == [PACKAGE / "cli" / "advise.py"]
