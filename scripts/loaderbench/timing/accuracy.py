"""A classifier's accuracy on a dataset's held-out images, which no loader touches."""

import torch

from loaderbench.results.datasets import held_out
from loaderbench.runner.heartbeat import beat
from loaderbench.toolkit.api import collate
from loaderkit.dataset.manifest import Dataset
from loaderkit.media.transform import Transform


@torch.no_grad()
def validation_accuracy(
    model: torch.nn.Module, dataset: Dataset, transform: Transform, batch_size: int, device: torch.device
) -> float:
    """Returns the share of the held-out images that the model classifies correctly."""
    validation = held_out(dataset)
    entries = list(validation.entries())
    correct = 0
    model.eval()
    for start in range(0, len(entries), batch_size):
        beat()
        batch_entries = entries[start : start + batch_size]
        samples = [transform(entry.id, validation.read(entry), entry.target) for entry in batch_entries]
        batch = collate(samples).to(device)
        predictions = model(batch.images.float()).argmax(1)
        correct += int((predictions == batch.labels).sum())
    model.train()
    return correct / len(entries)
