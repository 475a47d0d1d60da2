import os
import re
import shlex
import shutil
import subprocess
from functools import partial

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # every job would compile all that it imports again
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests share the cores, and a model's threads would spin for their turn

pytest.register_assert_rewrite("workspace")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests: every loader, SLURM, the browser")


def pytest_itemcollected(item):
    if item.name == "test_advice_and_its_script":  # a whole race; marked here, as the released tests never change
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Slow tests run with --slow, and a loader's own also when -k names it."""
    named = re.findall(r"(?<!not )\b\w+", config.option.keyword)
    if not config.option.slow:
        slow = [item for item in items if item.get_closest_marker("slow") and loader_of(item) not in named]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def loader_of(item):
    return item.callspec.params.get("loader") if hasattr(item, "callspec") else None


@pytest.fixture(scope="module")
def chosen_loaders(request):
    """Those that this module's selected tests are about, so that its fixtures work for no others."""
    return sorted({loader_of(item) for item in request.session.items if item.module is request.module} - {None})


@pytest.fixture(autouse=True, scope="session")
def no_real_aws_account():
    """No test may find the developer's own credentials or endpoint."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true"
    )


@pytest.fixture(autouse=True, scope="session")
def conda_is_asked_once(tmp_path_factory):
    """At every start Snakemake asks conda two things, which takes half of a dry run. They get its first answers."""
    if not (conda := shutil.which("conda")):
        return
    folder, lines = tmp_path_factory.mktemp("conda"), ["#!/bin/sh"]
    for question in ("info --json", "config --get channel_priority --json"):
        (answer := folder / question).write_bytes(subprocess.check_output([conda, *question.split()]))
        lines.append(f'[ "$*" = "{question}" ] && exec cat {shlex.quote(str(answer))}')
    (folder / "conda").write_text("\n".join([*lines, f'exec {shlex.quote(conda)} "$@"\n']))
    (folder / "conda").chmod(0o755)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def space(tmp_path):
    from workspace import Workspace

    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes():
        process.kill()


@pytest.fixture(scope="session")
def torch_python(tmp_path_factory):
    from workspace import Workspace

    space = Workspace(tmp_path_factory.mktemp("env")).write({"e": {"dataset": "noise", "loader": "pytorch"}})
    return space.pythons()["pytorch"]


@pytest.fixture
def report(space, monkeypatch):
    import madeup

    return partial(madeup.report, space, monkeypatch)
