"""The training step that every real model takes."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from loaderbench.toolkit.api import Batch


def training_step(
    model: torch.nn.Module,
    make_optimiser: Callable[[Any], torch.optim.Optimizer],
    loss_of: Callable[[torch.nn.Module, Batch], torch.Tensor],
    device: torch.device,
    ranks: int,
) -> Callable[[Batch], torch.Tensor]:
    """Forward, backward and optimiser step, in mixed precision on CUDA. The step returns its loss."""
    cuda = device.type == "cuda"
    threads = int(os.environ["OMP_NUM_THREADS"])  # the supervisor's choice, the same for every loader
    model = model.to(device).train()
    if ranks > 1:
        model = DistributedDataParallel(model, device_ids=[device] if cuda else None)
    optimiser = make_optimiser(model.parameters())
    scaler = torch.amp.GradScaler(device.type, enabled=cuda)

    def step(batch: Batch) -> torch.Tensor:
        if torch.get_num_threads() != threads:  # a library may have changed it, as FFCV does at import
            torch.set_num_threads(threads)
        optimiser.zero_grad()
        with torch.autocast(device.type, enabled=cuda):
            loss = loss_of(model, batch)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss.detach()

    return step
