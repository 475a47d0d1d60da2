"""The training step that every real model takes."""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from loaderbench.errors import Unsupported, UserError
from loaderbench.host.compilers import why_no_compiler
from loaderbench.manifest import Dataset
from loaderbench.runner.importing import import_file
from loaderbench.schema.parts import Consumer
from loaderbench.toolkit.api import Batch


class Trainer:
    """Forward, backward and optimiser step, in mixed precision on CUDA. A call returns its loss, without waiting.

    The paper's step has fp16 and an unfused optimiser, which makes it wait for the GPU every time.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        make_optimiser: Callable[..., torch.optim.Optimizer],
        loss_of: Callable[[Any, Batch], torch.Tensor],
        settings: Consumer,
        device: torch.device,
        ranks: int,
        layout: torch.memory_format = torch.contiguous_format,
    ) -> None:
        if settings.compile and (missing := why_no_compiler(device.type)):
            raise Unsupported(missing)
        self.model = self._trained = model.to(device).train()
        if layout == torch.channels_last:
            model.to(memory_format=layout)
        self._cuda, self._loss_of, self._layout = device.type == "cuda", loss_of, layout
        self._threads = int(os.environ["OMP_NUM_THREADS"])  # the supervisor's choice, the same for every loader
        if ranks > 1:
            self._trained = DistributedDataParallel(model, device_ids=[device] if self._cuda else None)
        self._optimiser = make_optimiser(self._trained.parameters(), fused=None if settings.paper_step else True)
        bf16 = self._cuda and not settings.paper_step and torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.bfloat16 if bf16 else torch.float16
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._cuda and not bf16)
        self._compiled = torch.compile(self._trained, dynamic=False) if settings.compile else self._trained
        self._full_batch = 0

    def __call__(self, batch: Batch) -> torch.Tensor:
        loss = self._backward(batch)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss

    def rehearse(self, batch: Batch) -> None:
        """Has the kernels for such a batch compiled and chosen, and learns nothing from it."""
        state = copy.deepcopy(self.model.state_dict())
        self._backward(batch)
        self._optimiser.zero_grad()
        self.model.load_state_dict(state)

    def _backward(self, batch: Batch) -> torch.Tensor:
        if torch.get_num_threads() != self._threads:  # a library may have changed it, as FFCV does at import
            torch.set_num_threads(self._threads)
        self._optimiser.zero_grad()
        classifies_images = batch.inputs.ndim == 4 and batch.boxes is None
        # Batch norm can't take statistics from one value, which a last batch of one small image comes to.
        if classifies_images and self.model.training != (training := len(batch.inputs) > 1):
            self._trained.train(training)
        self._full_batch = max(self._full_batch, len(batch.inputs))
        model = self._compiled if len(batch.inputs) == self._full_batch else self._trained  # or it would compile again
        if isinstance(batch, Batch):  # one layout, as it changes the speed
            batch = batch._replace(images=batch.images.float().contiguous(memory_format=self._layout))
        with torch.autocast("cuda", self._precision, enabled=self._cuda):
            loss = self._loss_of(model, batch)
        self._scaler.scale(loss).backward()
        return loss.detach()


def outputs_for(dataset: Dataset) -> int:
    """A detector has one for the background too, and a transcript is learnt byte by byte."""
    if dataset.medium == "text":
        return dataset.settings["vocabulary"]
    if dataset.medium == "audio" and "text" in next(dataset.entries()).target:
        return 256
    return len(dataset.classes) + 1 if dataset.task == "detection" else max(len(dataset.classes), 2)


def own_model(settings: Consumer, classes: int) -> torch.nn.Module:
    model = getattr(import_file(str(settings.file), "loaderbench_model"), str(settings.function))(classes)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"{settings.name} returned {type(model).__name__}, not a torch.nn.Module")
    return model
