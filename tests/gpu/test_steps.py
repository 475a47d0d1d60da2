"""The models' training steps give the CPU's loss, learn, and wait for the GPU only where the docs say so."""

import importlib
from types import SimpleNamespace

import pytest
import torch
from material import CLASSES, never_waiting

from loaderbench.errors import Unsupported
from loaderbench.schema.parts import Consumer
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.sequences import Sequences

OWN_MODELS = """
from torch import nn
from loaderbench.consumers.speech import TinySpeech as speech
def classifier(classes):
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))
"""
IDS = torch.arange(4)
LABELS = torch.tensor([0, 2, 1, 0])
LENGTHS = torch.tensor([8000, 6000, 7000, 3000])
generator = torch.Generator().manual_seed(0)
IMAGES = Batch(IDS, torch.randn(4, 3, 64, 64, generator=generator), LABELS)
CLIPS = Batch(IDS, torch.randn(4, 3, 4, 32, 32, generator=generator), LABELS)
TOKENS = Sequences(IDS, *torch.randint(1000, (2, 4, 1024), generator=generator))
SOUNDS = Sequences(IDS, torch.randn(4, 8000, generator=generator), LABELS, LENGTHS)
SPEECH = SOUNDS._replace(labels=["one", "and two", "", "é"])
# The consumer's module and settings, the medium, a batch, and whether a step waits for the GPU.
STEPS = {
    "resnet18": ("classifier", {"model": "resnet18"}, "image", IMAGES, False),
    "own_classifier": ("classifier", {"function": "classifier"}, "image", IMAGES, False),
    "compiled": ("classifier", {"function": "classifier", "compile": True}, "image", IMAGES, False),
    "paper_step": ("classifier", {"function": "classifier", "paper_step": True}, "image", IMAGES, True),
    "tiny_gpt": ("language", {}, "text", TOKENS, False),
    "tiny_speech_classes": ("speech", {}, "audio", SOUNDS, False),
    "tiny_speech_transcripts": ("speech", {}, "audio", SPEECH, False),
    "own_speech_with_ctc": ("speech", {"function": "speech"}, "audio", SPEECH, True),
    "tiny_video": ("action", {}, "video", CLIPS, False),
}


@pytest.fixture
def build(tmp_path):
    (tmp_path / "models.py").write_text(OWN_MODELS)

    def build(module, settings, medium, batch, device):
        torch.manual_seed(0)
        target = {"text": ""} if batch is SPEECH else {}
        dataset = SimpleNamespace(
            classes=CLASSES,
            size=64,
            task="detection" if module == "detector" else "classification",
            medium=medium,
            settings={"vocabulary": 1000, "window": 1024} if medium == "text" else {},
            entries=lambda: iter([SimpleNamespace(target=target)]),
        )
        file = str(tmp_path / "models.py") if "function" in settings else None
        consumer = Consumer("model", module, real=True, file=file, **settings)
        return importlib.import_module(f"loaderbench.consumers.{module}").build(consumer, dataset, device, 1)

    return build


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_that_of_the_cpu(build, gpu, name):
    module, settings, medium, batch, waits = STEPS[name]
    expected = build(module, settings | {"compile": None}, medium, batch, torch.device("cpu"))(batch).item()
    step = build(module, settings, medium, batch, gpu)
    batch = batch.to(gpu)
    losses = [step(batch).item() for _ in range(8)]
    assert losses[0] == pytest.approx(expected, rel=0.1)  # it has 16 bits
    assert min(losses[1:]) < losses[0]
    assert waits_for_gpu(step, batch) == waits


def waits_for_gpu(step, batch):
    try:
        with never_waiting():
            step(batch)
    except RuntimeError as error:
        assert "synchronizing" in str(error)
        return True
    return False


def test_a_card_without_bf16_trains_in_fp16_and_still_never_waits(build, gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: False)
    step = build(*STEPS["own_classifier"][:4], gpu)
    batch = IMAGES.to(gpu)
    losses = [step(batch).item() for _ in range(8)]
    assert losses[-1] < losses[0]
    assert not waits_for_gpu(step, batch)


def test_the_detector_takes_a_step(build, gpu):
    labels = [torch.tensor([2]), torch.zeros(0, dtype=torch.int64)]
    batch = Batch(IDS[:2], IMAGES.images[:2], labels, [torch.tensor([[8.0, 8, 40, 50]]), torch.zeros(0, 4)])
    expected = build("detector", {"size": 64}, "image", batch, torch.device("cpu"))(batch).item()
    loss = build("detector", {"size": 64}, "image", batch, gpu)(batch.to(gpu)).item()
    assert loss == pytest.approx(expected, rel=0.5)  # each device draws other regions


def test_compiling_without_a_compiler_is_unsupported(build, gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(Unsupported, match="needs a C compiler"):
        build(*STEPS["compiled"][:4], gpu)
