"""Getting batches onto a GPU while it is still busy with the step before."""

from collections.abc import Callable

import torch

from loaderkit.feeding.batches import Batch


class SideStream:
    """Runs a batch's copy, and what is done to it on the device, beside the training step's kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)

    def run(self, work: Callable[[], Batch]) -> tuple[Batch, torch.cuda.Event]:
        """Queues the work, from any thread. Returns its batch, and the event after which that is ready."""
        with torch.cuda.stream(self.stream):
            batch = work().to(self.device)
            return batch, self.stream.record_event()

    def hand_over(self, batch: Batch, done: torch.cuda.Event) -> Batch:
        """Makes the training stream wait for the batch. Call it from the training thread, which doesn't wait itself."""
        training = torch.cuda.current_stream(self.device)
        training.wait_event(done)
        for part in batch[1:]:
            tensors = part if isinstance(part, list) else [part]
            for tensor in tensors:
                if getattr(tensor, "is_cuda", False):
                    tensor.record_stream(training)  # or its memory could go to the next batch during the step
        return batch

    def __call__(self, work: Callable[[], Batch]) -> Batch:
        return self.hand_over(*self.run(work))
