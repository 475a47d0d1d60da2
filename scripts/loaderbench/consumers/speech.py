"""A few convolutions with random weights, or the user's own model, learning classes or transcripts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, output_count, own_model
from loaderkit.dataset.manifest import Dataset

WIDTH = 96
PADDING = -1  # the target of a step past a recording's end


class TinySpeech(nn.Module):
    """A model that returns N×T×outputs logits, with a time step for every 20 ms."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv1d(1, WIDTH, kernel_size=400, stride=160, padding=200)]  # 25 ms every 10 ms
        for stride in (2, 1, 1):
            convolution = nn.Conv1d(WIDTH, WIDTH, kernel_size=5, stride=stride, padding=2)
            layers += [nn.GroupNorm(1, WIDTH), nn.GELU(), convolution]
        self.encoder = nn.Sequential(*layers)
        self.head = nn.Linear(WIDTH, outputs)

    def forward(self, waveforms: torch.Tensor) -> torch.Tensor:
        features = self.encoder(waveforms[:, None])
        return self.head(features.transpose(1, 2))


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    if settings.file:
        model = own_model(settings, output_count(dataset))
        loss = partial(_loss, transcript_loss=_ctc_loss)
    else:
        model = TinySpeech(output_count(dataset))
        loss = partial(_loss, transcript_loss=_evenly_aligned_loss)
    return Trainer(model, torch.optim.AdamW, loss, settings, device, ranks)


def _loss(model: nn.Module, batch: Any, transcript_loss: Callable[..., torch.Tensor]) -> torch.Tensor:
    """Returns the loss over a transcript's bytes, or for classes the cross-entropy of the mean over time."""
    output = model(batch.inputs)
    logits = getattr(output, "logits", output).float()  # a Hugging Face model wraps them
    if logits.ndim == 2:
        return nn.functional.cross_entropy(logits, batch.labels)
    steps = (batch.lengths * logits.shape[1] // batch.inputs.shape[1]).clamp(min=1)  # without the padding
    if not torch.is_tensor(batch.labels):
        return transcript_loss(logits, steps, [text.encode() for text in batch.labels])
    weights = (torch.arange(logits.shape[1]) < steps[:, None]) / steps[:, None]
    mean_logits = (logits * _to_device(weights, logits.device)[..., None]).sum(1)
    return nn.functional.cross_entropy(mean_logits, batch.labels)


def _ctc_loss(logits: torch.Tensor, steps: torch.Tensor, transcripts: list[bytes]) -> torch.Tensor:
    """Returns the loss that speech models really train with. PyTorch waits for the GPU in it."""
    targets = _to_device(torch.tensor(list(b"".join(transcripts)), dtype=torch.int64), logits.device)
    lengths = torch.tensor([len(transcript) for transcript in transcripts])
    log_probabilities = logits.log_softmax(2).transpose(0, 1)
    return nn.functional.ctc_loss(log_probabilities, targets, steps, lengths, zero_infinity=True)


def _evenly_aligned_loss(logits: torch.Tensor, steps: torch.Tensor, transcripts: list[bytes]) -> torch.Tensor:
    """Returns the cross-entropy with each transcript's bytes spread evenly over its recording's steps."""
    targets = torch.full(logits.shape[:2], PADDING)
    for row, count, transcript in zip(targets, steps.tolist(), transcripts, strict=True):
        codes = torch.tensor(list(transcript or b" "))
        row[:count] = codes[torch.arange(count) * len(codes) // count]
    targets = _to_device(targets, logits.device)
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PADDING)


def _to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Queues a copy to the device, without waiting for the work that is queued before it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
