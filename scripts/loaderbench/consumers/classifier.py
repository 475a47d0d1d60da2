"""A torchvision classifier with random weights, trained with Adam as in the paper."""

from collections.abc import Callable

import torch
import torchvision

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.running.training import training_step
from loaderbench.toolkit.api import Batch


def build(settings: Json, dataset: Dataset, device: torch.device, ranks: int) -> Callable[[Batch], torch.Tensor]:
    model = torchvision.models.get_model(settings["model"], num_classes=max(len(dataset.classes), 2))
    return training_step(model, torch.optim.Adam, _loss, device, ranks)


def _loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    # Batch norm can't take statistics from one value, which a last batch of one small image comes to.
    training = len(batch.images) > 1
    if model.training != training:
        model.train(training)
    images = batch.images.contiguous()  # one memory layout for all loaders, as it changes the model's speed
    return torch.nn.functional.cross_entropy(model(images), batch.labels)
