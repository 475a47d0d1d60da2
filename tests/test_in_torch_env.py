"""What needs torch itself, run by the Python of PyTorch's env."""

import json
import re
import subprocess
import sys
import sysconfig

import pytest

from workspace import ROOT, Workspace, require

TRAIN = """
import importlib, json, sys, types, torch
from loaderbench.toolkit.api import Batch
settings = json.loads(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)  # as importing FFCV does
consumer = importlib.import_module("loaderbench.consumers." + settings["module"])
step = consumer.build(settings, types.SimpleNamespace(classes="abc"), torch.device("cpu"), 1)
ids, images = torch.arange(2), torch.randn(2, 3, 64, 64)
if settings["module"] == "detector":  # the second image has no box
    labels, boxes = [torch.tensor([2]), torch.zeros(0).long()], [torch.tensor([[8.0, 8, 40, 50]]), torch.zeros(0, 4)]
    batch = Batch(ids, images, labels, boxes)
else:
    batch = Batch(ids, images, torch.tensor([0, 2]))
print([[step(batch).item() for _ in range(6)], torch.get_num_threads()])
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("env")).write({"e": {"dataset": "noise", "loader": "pytorch"}})
    space.run("--conda-create-envs-only")
    return space.folder / re.search(r"pytorch\.yaml\t\t(\S+)", space.run("--list-conda-envs"))[1] / "bin" / "python"


@pytest.mark.parametrize(
    "settings", [{"module": "classifier", "model": "resnet18"}, {"module": "detector", "size": 64}]
)
def test_a_real_model_learns_on_all_its_threads(python, settings):
    command = [python, "-c", TRAIN, json.dumps(settings)]
    variables = {"PYTHONPATH": str(ROOT / "scripts"), "OMP_NUM_THREADS": "2"}
    losses, threads = json.loads(subprocess.check_output(command, env=variables))
    assert threads == 2
    assert losses[-1] < 0.6 * losses[0]


def test_without_conda_only_the_installed_libraries_run(space, python):
    require(sys.version_info[:2] == (3, 11), "Python 3.11, to lend its Snakemake to PyTorch's env")
    space.variables["PYTHONPATH"] = sysconfig.get_path("purelib")
    space.wrapper = [python, "-m"]
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}})
    space.run("--workflow-profile", str(ROOT / "profiles" / "active-env"))
    pytorch, ffcv = space.table().itertuples()
    assert (pytorch.status, pytorch.delivered) == ("ok", 96)
    assert (ffcv.status, ffcv.reason) == ("unsupported", "not installed in the active environment: ffcv")
