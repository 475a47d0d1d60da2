"""What needs torch itself, run by the Python of PyTorch's env."""

import json
import subprocess
import sys

import pytest

from loaderbench.study.consumers import CLASSIFIERS
from workspace import PROBES, PYTHONPATH, ROOT, TOOLS_PACKAGES, require

TRAIN = """
import importlib, json, sys, types, torch
from loaderbench.schema.parts import Consumer
from loaderbench.toolkit.api import Batch
settings = json.loads(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)  # as importing FFCV does
consumer = importlib.import_module("loaderbench.consumers." + settings["module"])
task = "detection" if settings["module"] == "detector" else "classification"
dataset = types.SimpleNamespace(classes="abc", size=64, task=task, medium="image")
step = consumer.build(Consumer("model", real=True, **settings), dataset, torch.device("cpu"), 1)
ids, images = torch.arange(2), torch.randn(2, 3, 64, 64)
if settings["module"] == "detector":  # the second image has no box
    labels, boxes = [torch.tensor([2]), torch.zeros(0).long()], [torch.tensor([[8.0, 8, 40, 50]]), torch.zeros(0, 4)]
    batch = Batch(ids, images, labels, boxes)
else:
    batch = Batch(ids, images, torch.tensor([0, 2]))
print([[step(batch).item() for _ in range(6)], torch.get_num_threads()])
"""

STEPS = """
import json, sys, types, torch
from loaderbench.consumers import classifier
from loaderbench.schema.parts import Consumer
from loaderbench.toolkit.api import Batch
dataset = types.SimpleNamespace(classes="abc", size=8, task="classification", medium="image")
batch, found = Batch(torch.arange(2), torch.randn(2, 3, 8, 8), torch.tensor([0, 2])), {}
for name, function, paper in (("usual", "reshaping", None), ("views", "viewing", None), ("paper", "reshaping", True)):
    settings = Consumer(name, "classifier", True, file=sys.argv[1], function=function, paper_step=paper)
    step = classifier.build(settings, dataset, torch.device("cpu"), 1)
    def state():
        return [each.tolist() for each in step.model.state_dict().values()]
    before = state()
    step.rehearse(batch)
    unchanged = state() == before
    step(batch)
    channels_last = step.model.conv.weight.is_contiguous(memory_format=torch.channels_last)
    found[name] = [channels_last, bool(step._optimiser.defaults["fused"]), unchanged, state() != before]
print(json.dumps(found))
"""

MODELS = """
import torch
class Model(torch.nn.Module):
    def __init__(self, classes, flatten):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
        self.head, self.flatten = torch.nn.Linear(144, classes), flatten
    def forward(self, images):
        return self.head(self.flatten(self.norm(self.conv(images)), len(images), -1))
def reshaping(classes): return Model(classes, torch.Tensor.reshape)
def viewing(classes): return Model(classes, torch.Tensor.view)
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


@pytest.fixture
def python(torch_python):
    return torch_python


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"module": "classifier", "model": "resnet18"}, {"module": "detector", "size": 64}]
)
def test_a_real_model_learns_on_all_its_threads(python, settings):
    losses, threads = run_in(python, TRAIN, json.dumps(settings))
    assert threads == 2
    assert losses[-1] < 0.6 * losses[0]


def run_in(python, code, *arguments):
    variables = {"PYTHONPATH": PYTHONPATH, "OMP_NUM_THREADS": "2"}
    return json.loads(subprocess.check_output([python, "-c", code, *arguments], env=variables))


def test_the_classifiers_are_torchvisions(python):
    code = "import json, torchvision as t; print(json.dumps(t.models.list_models(t.models)))"
    assert sorted(CLASSIFIERS) == run_in(python, code)


def test_each_ceiling_has_its_due_of_the_crops_that_are_slow_to_resize(python):
    true, timed = run_in(python, (PROBES / "ceiling_crops.py").read_text())
    assert timed == pytest.approx([true] * 8, abs=0.06)
    assert sum(timed) / 8 == pytest.approx(true, abs=0.025)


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


def test_a_step_is_channels_last_and_fused_where_it_may_be_and_a_rehearsal_teaches_nothing(python, tmp_path):
    (models := tmp_path / "models.py").write_text(MODELS)
    assert run_in(python, STEPS, str(models)) == {
        "usual": [True, True, True, True],
        "views": [False, True, True, True],
        "paper": [False, False, True, True],
    }


def test_a_crop_is_the_same_at_whatever_scale_and_wherever_it_is_decoded(python):
    assert run_in(python, (PROBES / "cropping.py").read_text()) == {
        "faults": [],
        "scales": [2, 4, 8],
        "said": [False, True],
    }


@pytest.mark.parametrize(("load_s", "epoch_s"), [(0.001, 0.001 + 30 * 0.04), (0.1, 30 * 0.1 + 0.04)])
def test_a_gpus_steps_are_timed_when_they_run_and_not_when_they_are_queued(python, load_s, epoch_s):
    found = run_in(python, (PROBES / "queueing.py").read_text(), str(load_s))
    assert found["steps"] == [0.04]
    assert found["waiting"] == pytest.approx(1 - 30 * 0.04 / epoch_s, abs=1e-4)
    assert found["last"] == pytest.approx(3 * epoch_s, abs=1e-4)  # without the pauses between epochs


def test_a_batch_that_is_kept_is_never_overwritten(python):
    assert run_in(python, KEEP) == {"kept": True, "reused": True}


@pytest.mark.slow
def test_without_conda_only_the_installed_libraries_run(space, python):
    require(sys.version_info[:2] == (3, 11), "Python 3.11, to lend its Snakemake to PyTorch's env")
    space.variables["PYTHONPATH"] = str(TOOLS_PACKAGES)
    space.wrapper = [python, "-m"]
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}})
    space.run("--workflow-profile", str(ROOT / "profiles" / "active-env"))
    pytorch, ffcv = space.table().itertuples()
    assert (pytorch.status, pytorch.delivered) == ("ok", 96)
    assert (ffcv.status, ffcv.reason) == ("unsupported", "not installed in the active environment: ffcv")


def test_packing_and_pools_lose_nothing_and_resume_anywhere(python):
    assert run_in(python, (PROBES / "regrouping.py").read_text()) < 0.1  # the padding
