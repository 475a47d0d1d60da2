"""A few convolutions with random weights, or the user's own model, learning classes or transcripts."""

from typing import Any

import torch
from torch import nn

from loaderbench.manifest import Dataset
from loaderbench.measuring.training import Trainer, outputs_for, own_model
from loaderbench.model.parts import Consumer

WIDTH = 96


class TinySpeech(nn.Module):
    """Gives N×T×outputs, with a step for every 20 ms."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv1d(1, WIDTH, 400, 160, 200)]
        for stride in (2, 1, 1):
            layers += [nn.GroupNorm(1, WIDTH), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 5, stride, 2)]
        self.hearing, self.guessing = nn.Sequential(*layers), nn.Linear(WIDTH, outputs)

    def forward(self, waveforms: torch.Tensor) -> torch.Tensor:
        return self.guessing(self.hearing(waveforms[:, None]).transpose(1, 2))


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    model = own_model(settings, outputs_for(dataset)) if settings.file else TinySpeech(outputs_for(dataset))
    return Trainer(model, torch.optim.AdamW, _loss, settings, device, ranks)


def _loss(model: nn.Module, batch: Any) -> torch.Tensor:
    """CTC over a transcript's bytes, or cross-entropy of the mean over time."""
    output = model(batch.inputs)
    logits = getattr(output, "logits", output).float()
    if logits.ndim == 2:
        return nn.functional.cross_entropy(logits, batch.labels)
    steps = (batch.lengths * logits.shape[1] // batch.inputs.shape[1]).clamp(min=1)
    if torch.is_tensor(batch.labels):
        heard = (torch.arange(logits.shape[1]) < steps[:, None]) / steps[:, None]
        return nn.functional.cross_entropy((logits * heard[..., None].to(logits.device)).sum(1), batch.labels)
    said = [text.encode() for text in batch.labels]
    targets, lengths = torch.tensor(list(b"".join(said)), device=logits.device), torch.tensor([*map(len, said)])
    return nn.functional.ctc_loss(logits.log_softmax(2).transpose(0, 1), targets, steps, lengths, zero_infinity=True)
