"""The training step that every real model takes, and building a user's own model."""

import copy
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from loaderbench.errors import Unsupported, UserError
from loaderbench.host.compilers import why_no_compiler
from loaderbench.runner.importing import import_file
from loaderbench.schema.parts import Consumer
from loaderbench.toolkit.api import Batch
from loaderkit.dataset.manifest import Dataset

BYTE_VALUES = 256


class Trainer:
    """Does the forward pass, the backward pass and the optimiser's step, in mixed precision on CUDA.

    A call returns the loss without waiting for the GPU. With `paper_step` it uses fp16 and an unfused optimiser, as the
    paper did, and then every step waits for the GPU.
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
        if settings.compile:
            reason = why_no_compiler(device.type)
            if reason:
                raise Unsupported(reason)
        self._on_cuda = device.type == "cuda"
        self._loss_of = loss_of
        self._layout = layout
        self._threads = int(os.environ["OMP_NUM_THREADS"])  # the supervisor's choice, the same for every loader
        self._full_batch_size = 0  # the largest so far

        self.model = model.to(device).train()
        if layout == torch.channels_last:
            model.to(memory_format=layout)
        self._trained = self.model
        if ranks > 1:
            self._trained = DistributedDataParallel(model, device_ids=[device] if self._on_cuda else None)
        self._optimiser = make_optimiser(self._trained.parameters(), fused=None if settings.paper_step else True)
        bf16 = self._on_cuda and not settings.paper_step and torch.cuda.is_bf16_supported(including_emulation=False)
        self._precision = torch.bfloat16 if bf16 else torch.float16
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._on_cuda and not bf16)
        self._compiled = torch.compile(self._trained, dynamic=False) if settings.compile else self._trained

    def __call__(self, batch: Batch) -> torch.Tensor:
        loss = self._forward_and_backward(batch)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss

    def rehearse(self, batch: Batch) -> None:
        """Has the kernels for this size of batch compiled and tuned, and leaves the model's weights as they were."""
        state = copy.deepcopy(self.model.state_dict())
        self._forward_and_backward(batch)
        self._optimiser.zero_grad()
        self.model.load_state_dict(state)

    def _forward_and_backward(self, batch: Batch) -> torch.Tensor:
        if torch.get_num_threads() != self._threads:  # a loader's library may have changed it when it was imported
            torch.set_num_threads(self._threads)
        self._optimiser.zero_grad()
        batch_size = len(batch.inputs)
        classifies_images = batch.inputs.ndim == 4 and batch.boxes is None
        if classifies_images:
            # Batch norm can't take statistics from one value, which is all that a last batch of one small image has.
            training = batch_size > 1
            if self.model.training != training:
                self._trained.train(training)
        # Only full batches go through the compiled model, as any other size would be compiled again.
        self._full_batch_size = max(self._full_batch_size, batch_size)
        model = self._compiled if batch_size == self._full_batch_size else self._trained
        if isinstance(batch, Batch):  # every loader's images get the same layout, as it changes the speed
            batch = batch._replace(images=batch.images.float().contiguous(memory_format=self._layout))
        with torch.autocast("cuda", self._precision, enabled=self._on_cuda):
            loss = self._loss_of(model, batch)
        self._scaler.scale(loss).backward()
        return loss.detach()


def output_count(dataset: Dataset) -> int:
    """Returns how many outputs a model needs to learn this dataset."""
    if "vocabulary" in dataset.settings:
        return dataset.settings["vocabulary"]
    if "text" in next(dataset.entries()).target:  # a transcript is learnt byte by byte
        return BYTE_VALUES
    if dataset.task == "detection":  # the background is a class too
        return len(dataset.classes) + 1
    return max(len(dataset.classes), 2)


def own_model(settings: Consumer, classes: int) -> torch.nn.Module:
    """Returns the model that the user's own function builds for this many classes."""
    assert settings.file and settings.function, "only a user's own model has a file"
    module = import_file(settings.file, "loaderbench_model")
    build_model = getattr(module, settings.function)
    model = build_model(classes)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"{settings.name} returned {type(model).__name__}, not a torch.nn.Module")
    return model
