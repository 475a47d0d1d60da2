"""The training step that every real model takes."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from loaderbench.errors import UserError
from loaderbench.manifest import Dataset
from loaderbench.model.parts import Consumer
from loaderbench.toolkit.api import Batch
from loaderbench.toolkit.importing import import_file


class Trainer:
    """Forward, backward and optimiser step, in mixed precision on CUDA. A call returns its loss."""

    def __init__(
        self,
        model: torch.nn.Module,
        make_optimiser: Callable[[Any], torch.optim.Optimizer],
        loss_of: Callable[[torch.nn.Module, Batch], torch.Tensor],
        device: torch.device,
        ranks: int,
    ) -> None:
        self.model = self._trained = model.to(device).train()
        self._cuda, self._loss_of = device.type == "cuda", loss_of
        self._threads = int(os.environ["OMP_NUM_THREADS"])  # the supervisor's choice, the same for every loader
        if ranks > 1:
            self._trained = DistributedDataParallel(model, device_ids=[device] if self._cuda else None)
        self._optimiser = make_optimiser(self._trained.parameters())
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._cuda)

    def __call__(self, batch: Batch) -> torch.Tensor:
        if torch.get_num_threads() != self._threads:  # a library may have changed it, as FFCV does at import
            torch.set_num_threads(self._threads)
        self._optimiser.zero_grad()
        with torch.autocast("cuda" if self._cuda else "cpu", enabled=self._cuda):
            loss = self._loss_of(self._trained, batch)
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.detach()


def outputs_for(dataset: Dataset) -> int:
    """A detector has one for the background too."""
    return len(dataset.classes) + 1 if dataset.task == "detection" else max(len(dataset.classes), 2)


def own_model(settings: Consumer, classes: int) -> torch.nn.Module:
    model = getattr(import_file(str(settings.file), "loaderbench_model"), str(settings.function))(classes)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"{settings.name} returned {type(model).__name__}, not a torch.nn.Module")
    return model
