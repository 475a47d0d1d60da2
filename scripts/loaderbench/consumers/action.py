"""A few convolutions over space and time with random weights, or the user's own model, learning a clip's class."""

from typing import Any

import torch
from torch import nn

from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, output_count, own_model
from loaderkit.dataset.manifest import Dataset


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    classes = output_count(dataset)
    model = own_model(settings, classes) if settings.file else _tiny_model(classes)
    return Trainer(model, torch.optim.AdamW, _loss, settings, device, ranks)


def _tiny_model(classes: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv3d(3, 32, kernel_size=(1, 8, 8), stride=(1, 8, 8))]  # patches of each frame
    for width in (32, 64):
        layers += [nn.GroupNorm(1, width), nn.GELU(), nn.Conv3d(width, 2 * width, kernel_size=3, stride=2, padding=1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(128, classes))


def _loss(model: nn.Module, batch: Any) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch.images), batch.labels)
