"""A torchvision classifier with random weights, or the user's own, trained with Adam as in the paper."""

from typing import Any

import torch

from loaderbench.errors import Unsupported
from loaderbench.manifest import Dataset
from loaderbench.measuring.training import Trainer, outputs_for, own_model
from loaderbench.model.parts import Consumer
from loaderbench.toolkit.api import Batch


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    classes = outputs_for(dataset)
    model = own_model(settings, classes) if settings.file else _by_name(str(settings.model), classes, dataset.size)
    return Trainer(model, torch.optim.Adam, _loss, device, ranks)


def _by_name(name: str, classes: int, size: int) -> torch.nn.Module:
    from torchvision.models import get_model

    settings: dict[str, Any] = {"num_classes": classes}
    if name in ("googlenet", "inception_v3"):
        settings |= {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        settings["image_size"] = size
    try:
        model = get_model(name, **settings)
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError) as error:
        raise Unsupported(f"{name} can't take images of {size} px: {str(error).splitlines()[0]}") from None
    return model


def _loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    # Batch norm can't take statistics from one value, which a last batch of one small image comes to.
    training = len(batch.images) > 1
    if model.training != training:
        model.train(training)
    images = batch.images.float().contiguous()  # one memory layout for all loaders, as it changes the model's speed
    return torch.nn.functional.cross_entropy(model(images), batch.labels)
