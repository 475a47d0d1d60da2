"""Faster R-CNN with a ResNet-50 FPN and random weights, trained with the paper's SGD."""

from collections.abc import Callable
from functools import partial

import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.running.training import training_step
from loaderbench.toolkit.api import Batch


def build(settings: Json, dataset: Dataset, device: torch.device, ranks: int) -> Callable[[Batch], torch.Tensor]:
    model = fasterrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=len(dataset.classes) + 1,
        min_size=settings["size"],
        max_size=settings["size"],
        image_mean=[0.0] * 3,  # the loaders have normalised already
        image_std=[1.0] * 3,
    )
    return training_step(model, partial(torch.optim.SGD, lr=0.005, momentum=0.9), _loss, device, ranks)


def _loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    # The model keeps label 0 for the background.
    targets = [{"labels": labels + 1, "boxes": boxes} for labels, boxes in zip(batch.labels, batch.boxes, strict=True)]
    return sum(model(list(batch.images), targets).values())
