"""Getting batches onto a GPU while it is still busy with the step before."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from loaderkit.feeding.nested import tensors_in

AnyBatch = TypeVar("AnyBatch")


class SideStream:
    """Runs a batch's copy, and what is done to it on the device, beside the training step's kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)

    def run(self, work: Callable[[], AnyBatch]) -> tuple[AnyBatch, torch.cuda.Event]:
        """Queues the work, from any thread. Returns its batch, and the event after which that is ready."""
        with torch.cuda.stream(self.stream):
            return work(), self.stream.record_event()

    def hand_over(self, batch: AnyBatch, done: torch.cuda.Event) -> AnyBatch:
        """Makes the training stream wait for the batch. Call it from the training thread, which doesn't wait itself."""
        training = torch.cuda.current_stream(self.device)
        training.wait_event(done)
        parts: Any = list(batch) if isinstance(batch, tuple) else batch  # a tuple that has `to` would be one part
        for tensor in tensors_in(parts):
            if tensor.is_cuda:
                tensor.record_stream(training)  # or its memory could go to the next batch during the step
        return batch

    def __call__(self, work: Callable[[], AnyBatch]) -> AnyBatch:
        return self.hand_over(*self.run(work))
