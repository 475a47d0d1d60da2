"""A classifier's accuracy on a dataset's held-out images, which no loader touches."""

import torch

from loaderbench.manifest import Dataset
from loaderbench.runner.heartbeat import beat
from loaderbench.toolkit.api import collate
from loaderkit.media.image.transform import Transform


@torch.no_grad()
def validation_accuracy(
    model: torch.nn.Module, dataset: Dataset, transform: Transform, batch_size: int, device: torch.device
) -> float:
    held_out = dataset.held_out()
    entries, right = list(held_out.entries()), 0
    model.eval()
    for start in range(0, len(entries), batch_size):
        beat()
        some = entries[start : start + batch_size]
        batch = collate([transform(entry.id, held_out.read(entry), entry.target) for entry in some]).to(device)
        right += int((model(batch.images.float()).argmax(1) == batch.labels).sum())
    model.train()
    return right / len(entries)
