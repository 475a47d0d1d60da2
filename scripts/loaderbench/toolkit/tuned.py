"""The paper's transform, tuned: in uint8 until the batch is on its device."""

import torch

from loaderbench.portable import batches
from loaderbench.portable.dataset import Dataset
from loaderbench.portable.steps import Normalise
from loaderbench.portable.transform import decode
from loaderbench.transforms.paper import TunedPaper as TunedTransform

__all__ = ["BatchFiller", "Normaliser", "TunedTransform", "decode"]


class Normaliser(batches.Normaliser):
    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        super().__init__(Normalise(dataset.mean, dataset.std), dataset.size, batch_size, device)


class BatchFiller(batches.BatchFiller):
    def __init__(self, dataset: Dataset, batch_size: int, device: torch.device) -> None:
        super().__init__(Normalise(dataset.mean, dataset.std), dataset.size, batch_size, device)
