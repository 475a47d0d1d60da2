"""The tiers of tests, their order, and the fixtures that many files share."""

import os
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

import remembering_conda

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # every job would compile all that it imports again
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests share the cores, and a model's threads would spin for their turn

# Under nohup SIGHUP is ignored, and the commands that tests interrupt would inherit that.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)  # unlike SIG_IGN, a handler ends at `exec`

pytest.register_assert_rewrite("workspace")

# Each file runs whole in one worker. The longest start first, so that no core is left idle at the end.
LONGEST_FILES = [
    "test_contract.py",
    "test_advice.py",
    "test_pretended_gpu.py",
    "test_media.py",
    "test_failures.py",
    "test_slurm.py",
    "test_ray_nodes.py",
    "test_studies.py",
    "test_explaining.py",
    "test_exported_loaders.py",
    "test_resuming_loaders.py",
    "test_profile.py",
    "test_profile_scripts.py",
    "test_profile_writers.py",
    "test_transforms.py",
    "test_released.py",
    "test_sources.py",
]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests: every loader, SLURM, the browser")
    parser.addoption("--release", action="store_true", help="run every test, also those that CI leaves out")


def pytest_configure(config):
    from workspace import Workspace

    Workspace.may_preload = not config.option.release


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Leave out the tests of the tiers that were not asked for, and put the longest files first."""
    left_out = {item for item in items if not is_asked_for(item, config.option)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def is_asked_for(item, options):
    """Return whether a test's tier is to run. A loader's own slow tests also run when -k names the loader."""
    if options.release:
        return True
    if item.get_closest_marker("release"):
        return False
    if options.slow or not item.get_closest_marker("slow"):
        return True
    return loader_of(item) in re.findall(r"(?<!not )\b\w+", options.keyword)


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def loader_of(item):
    return parameters_of(item).get("loader")


@pytest.fixture(scope="module")
def chosen_parameters(request):
    """Return the parameters of each selected test of this module, so that its fixtures prepare no other cases."""
    return [parameters_of(item) for item in request.session.items if item.module is request.module]


@pytest.fixture(scope="module")
def chosen_loaders(chosen_parameters):
    """Return the loaders that this module's selected tests are about."""
    return sorted({parameters["loader"] for parameters in chosen_parameters if "loader" in parameters})


@pytest.fixture(autouse=True, scope="session")
def no_real_aws_account():
    """No test may find the developer's own credentials or endpoint."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true"
    )


@pytest.fixture(autouse=True, scope="session")
def conda_is_asked_once(request, tmp_path_factory):
    """Put a conda on PATH that repeats the real one's answers, except with --release."""
    conda = shutil.which("conda")
    if conda and not request.config.option.release:
        folder = tmp_path_factory.mktemp("conda")
        remembering_conda.write(conda, folder)
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def space(tmp_path):
    from workspace import Workspace

    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes():
        process.kill()


@pytest.fixture(scope="module")
def cluster():
    """Start a real SLURM with two nodes on this machine."""
    from cluster import two_nodes
    from workspace import require

    require(os.geteuid() == 0 and shutil.which("slurmctld"), "root, and Debian's slurmctld, slurmd and munge")
    with two_nodes() as running:
        yield running


@pytest.fixture(scope="session")
def torch_python():
    """Return the Python of PyTorch's conda env, which has none of the tools. The tests' own venv stands on it."""
    return Path(sys.base_prefix) / "bin" / "python"


@pytest.fixture(scope="session")
def media_python(tmp_path_factory):
    """Return the Python of PyTorch's env for audio and video."""
    from workspace import Workspace

    space = Workspace(tmp_path_factory.mktemp("env"))
    space.write({"e": {"dataset": "a", "loader": "pytorch"}}, datasets={"a": {"kind": "random", "medium": "audio"}})
    return space.pythons()["pytorch-av"]


@pytest.fixture
def report(space, monkeypatch):
    import madeup

    return partial(madeup.report, space, monkeypatch)
