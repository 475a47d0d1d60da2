"""Faster R-CNN with a ResNet-50 FPN and random weights, or the user's own detector, trained with the paper's SGD."""

from functools import partial

import torch

from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, output_count, own_model
from loaderbench.toolkit.api import Batch
from loaderkit.dataset.manifest import Dataset


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    classes = output_count(dataset)
    model = own_model(settings, classes) if settings.file else _faster_rcnn(classes, settings.size)
    layout = torch.contiguous_format if settings.paper_step or settings.file else torch.channels_last
    return Trainer(model, partial(torch.optim.SGD, lr=0.005, momentum=0.9), _loss, settings, device, ranks, layout)


def _faster_rcnn(classes: int, size: int | None) -> torch.nn.Module:
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    return fasterrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=classes,
        min_size=size,
        max_size=size,
        image_mean=[0.0] * 3,  # the loaders have normalised already
        image_std=[1.0] * 3,
    )


def _loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    # The model keeps label 0 for the background.
    targets = [{"labels": labels + 1, "boxes": boxes} for labels, boxes in zip(batch.labels, batch.boxes, strict=True)]
    return sum(model(list(batch.images), targets).values())
