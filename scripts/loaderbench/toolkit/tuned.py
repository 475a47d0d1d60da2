"""The paper's transform, tuned: in uint8 until the batch is on its device."""

import torch

from loaderkit.dataset.manifest import Dataset
from loaderkit.feeding import batches
from loaderkit.media.image.presets.paper import TunedPaper as TunedTransform
from loaderkit.media.image.steps import Normalise
from loaderkit.media.image.transform import decode

__all__ = ["BatchFiller", "Normaliser", "TunedTransform", "decode"]


class Normaliser(batches.Normaliser):
    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        super().__init__(Normalise(dataset.mean, dataset.std), dataset.size, batch_size, device)


class BatchFiller(batches.BatchFiller):
    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        super().__init__(Normalise(dataset.mean, dataset.std), dataset.size, batch_size, device)
