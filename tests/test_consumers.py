"""The real models that a timed run trains."""

from types import SimpleNamespace

import pytest
import torch
import torchvision

from loaderbench.consumers import classifier, detector
from loaderbench.schema.parts import Consumer
from loaderbench.study.consumers import CLASSIFIERS
from loaderbench.toolkit.api import Batch
from workspace import PROBES

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """Let a model have two threads, as its job would, but leave torch with one, as importing FFCV does."""
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def dataset_for(task, size):
    entry = SimpleNamespace(target={})
    return SimpleNamespace(classes="abc", size=size, task=task, settings={}, entries=lambda: iter([entry]))


def assert_learns_on_all_its_threads(step, batch):
    losses = [step(batch).item() for _ in range(6)]
    assert losses[-1] < 0.6 * losses[0]
    assert torch.get_num_threads() == 2


def test_the_classifiers_are_torchvisions():
    assert sorted(CLASSIFIERS) == torchvision.models.list_models(torchvision.models)


def test_a_classifier_learns():
    settings = Consumer("model", module="classifier", real=True, model="resnet18")
    step = classifier.build(settings, dataset_for("classification", 64), CPU, 1)
    assert_learns_on_all_its_threads(step, Batch(torch.arange(2), torch.randn(2, 3, 64, 64), torch.tensor([0, 2])))


@pytest.mark.slow
def test_the_detector_learns_though_an_image_has_no_box():
    settings = Consumer("model", module="detector", real=True, size=64)
    step = detector.build(settings, dataset_for("detection", 64), CPU, 1)
    labels = [torch.tensor([2]), torch.zeros(0).long()]
    boxes = [torch.tensor([[8.0, 8, 40, 50]]), torch.zeros(0, 4)]
    assert_learns_on_all_its_threads(step, Batch(torch.arange(2), torch.randn(2, 3, 64, 64), labels, boxes))


@pytest.mark.parametrize(
    ("function", "paper_step", "channels_last", "fused"),
    [("reshaping", None, True, True), ("viewing", None, False, True), ("reshaping", True, False, False)],
)
def test_a_step_is_channels_last_and_fused_where_it_may_be_and_a_rehearsal_teaches_nothing(
    function, paper_step, channels_last, fused
):
    file = str(PROBES / "models.py")
    settings = Consumer("model", module="classifier", real=True, file=file, function=function, paper_step=paper_step)
    step = classifier.build(settings, dataset_for("classification", 8), CPU, 1)
    batch = Batch(torch.arange(2), torch.randn(2, 3, 8, 8), torch.tensor([0, 2]))

    def state():
        return [tensor.tolist() for tensor in step.model.state_dict().values()]

    before = state()
    step.rehearse(batch)
    assert state() == before
    step(batch)
    assert state() != before
    assert step.model.conv.weight.is_contiguous(memory_format=torch.channels_last) == channels_last
    assert bool(step._optimiser.defaults["fused"]) == fused
