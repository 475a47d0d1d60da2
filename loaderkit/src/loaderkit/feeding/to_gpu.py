"""Getting batches onto a GPU while it is still busy with the step before."""

from collections.abc import Callable

import torch

from loaderkit.feeding.batches import Batch


class SideStream:
    """Runs a batch's copy, and what is done to it on the device, beside the training step's kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)

    def run(self, work: Callable[[], Batch]) -> tuple[Batch, torch.cuda.Event]:
        """From any thread. It only queues the work, which is done when the event is."""
        with torch.cuda.stream(self.stream):
            return work().to(self.device), self.stream.record_event()

    def hand_over(self, batch: Batch, done: torch.cuda.Event) -> Batch:
        """From the training thread, whose stream then waits for it. The thread itself doesn't."""
        training = torch.cuda.current_stream(self.device)
        training.wait_event(done)
        for part in batch[1:]:
            for tensor in part if isinstance(part, list) else [part]:
                if getattr(tensor, "is_cuda", False):
                    tensor.record_stream(training)  # or its memory could go to the next batch during the step
        return batch

    def __call__(self, work: Callable[[], Batch]) -> Batch:
        return self.hand_over(*self.run(work))
