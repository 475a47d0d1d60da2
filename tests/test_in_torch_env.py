"""What needs torch itself, run by the Python of PyTorch's env."""

import json
import subprocess
import sys
import sysconfig

import pytest

from loaderbench.planning.consumers import CLASSIFIERS
from workspace import PROBES, ROOT, Workspace, require

TRAIN = """
import importlib, json, sys, types, torch
from loaderbench.toolkit.api import Batch
settings = json.loads(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)  # as importing FFCV does
consumer = importlib.import_module("loaderbench.consumers." + settings["module"])
task = "detection" if settings["module"] == "detector" else "classification"
dataset = types.SimpleNamespace(classes="abc", size=64, task=task)
step = consumer.build(types.SimpleNamespace(file=None, **settings), dataset, torch.device("cpu"), 1)
ids, images = torch.arange(2), torch.randn(2, 3, 64, 64)
if settings["module"] == "detector":  # the second image has no box
    labels, boxes = [torch.tensor([2]), torch.zeros(0).long()], [torch.tensor([[8.0, 8, 40, 50]]), torch.zeros(0, 4)]
    batch = Batch(ids, images, labels, boxes)
else:
    batch = Batch(ids, images, torch.tensor([0, 2]))
print([[step(batch).item() for _ in range(6)], torch.get_num_threads()])
"""

KEEP = """
import json, types, numpy, torch
from loaderbench.toolkit.tuned import BatchFiller
fill = BatchFiller(types.SimpleNamespace(size=8, mean=[0.0] * 3, std=[1.0] * 3), 2, torch.device("cpu"))
def batch(level):
    return fill({"image": numpy.full((8, 8, 3), level, numpy.uint8)} for _ in range(2))[0]
kept = batch(255)[1:]
addresses = {batch(0).data_ptr() for _ in range(5)}
print(json.dumps({"kept": bool((kept == 1).all()), "reused": len(addresses) == 1 and len(fill.free) == 1}))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("env")).write({"e": {"dataset": "noise", "loader": "pytorch"}})
    return space.pythons()["pytorch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"module": "classifier", "model": "resnet18"}, {"module": "detector", "size": 64}]
)
def test_a_real_model_learns_on_all_its_threads(python, settings):
    losses, threads = run_in(python, TRAIN, json.dumps(settings))
    assert threads == 2
    assert losses[-1] < 0.6 * losses[0]


def run_in(python, code, *arguments):
    variables = {"PYTHONPATH": str(ROOT / "scripts"), "OMP_NUM_THREADS": "2"}
    return json.loads(subprocess.check_output([python, "-c", code, *arguments], env=variables))


def test_the_classifiers_are_torchvisions(python):
    code = "import json, torchvision as t; print(json.dumps(t.models.list_models(t.models)))"
    assert sorted(CLASSIFIERS) == run_in(python, code)


def test_validation_drops_only_the_randomness_or_asks(python):
    finish = "ToImage ToDtype Normalize"
    assert run_in(python, (PROBES / "validating.py").read_text()) == {
        "usual": f"Resize(73) CenterCrop(64) {finish}",
        "padded crop": f"CenterCrop(32) {finish}",
        "random scale": f"Resize(73) CenterCrop(64) {finish}",
        "turned": f"CenterCrop(64) {finish}",
        "nested": "Resize(64) ToImage ToDtype Normalize",
        "normalises in a random step": "asks",
        "function": f"Resize(73) CenterCrop(64) {finish}",
        "stretches the contrast": "asks",
        "standardises": "asks",
    }


def test_a_batch_that_is_kept_is_never_overwritten(python):
    assert run_in(python, KEEP) == {"kept": True, "reused": True}


@pytest.mark.slow
def test_without_conda_only_the_installed_libraries_run(space, python):
    require(sys.version_info[:2] == (3, 11), "Python 3.11, to lend its Snakemake to PyTorch's env")
    space.variables["PYTHONPATH"] = sysconfig.get_path("purelib")
    space.wrapper = [python, "-m"]
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}})
    space.run("--workflow-profile", str(ROOT / "profiles" / "active-env"))
    pytorch, ffcv = space.table().itertuples()
    assert (pytorch.status, pytorch.delivered) == ("ok", 96)
    assert (ffcv.status, ffcv.reason) == ("unsupported", "not installed in the active environment: ffcv")
