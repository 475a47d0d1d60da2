"""A torchvision classifier with random weights, or the user's own, trained with Adam as in the paper."""

import copy
from typing import Any

import torch

from loaderbench.errors import Unsupported
from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, output_count, own_model
from loaderbench.toolkit.api import Batch
from loaderkit.dataset.manifest import Dataset


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    classes = output_count(dataset)
    if settings.file:
        model = own_model(settings, classes)
        channels_last = not settings.paper_step and _takes_channels_last(model, dataset, device)
    else:
        model = _torchvision_model(str(settings.model), classes, dataset.size)
        channels_last = not settings.paper_step
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return Trainer(model, torch.optim.Adam, _loss, settings, device, ranks, layout)


def _takes_channels_last(model: torch.nn.Module, dataset: Dataset, device: torch.device) -> bool:
    """Returns whether the model runs in the channels-last layout. One that flattens with view() doesn't."""
    try:
        trial = copy.deepcopy(model).to(device, memory_format=torch.channels_last)
        images = torch.zeros(2, 3, dataset.size, dataset.size, device=device)
        trial(images.contiguous(memory_format=torch.channels_last)).sum().backward()
    except Exception:  # if the layout isn't the cause, the first step names what is
        return False
    return True


def _torchvision_model(name: str, classes: int, size: int) -> torch.nn.Module:
    from torchvision.models import get_model

    options: dict[str, Any] = {"num_classes": classes}
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options["image_size"] = size
    try:
        model = get_model(name, **options)
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError) as error:
        raise Unsupported(f"{name} can't take images of {size} px: {str(error).splitlines()[0]}") from None
    return model


def _loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(batch.images), batch.labels)
