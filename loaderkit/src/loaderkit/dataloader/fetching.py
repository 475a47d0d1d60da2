"""Making one batch from its indices, in a worker or in the training process."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import default_collate

from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.cached import caching_in
from loaderkit.feeding.batches import Buffers

if TYPE_CHECKING:
    from loaderkit.dataloader.image_work import ImageWork


@dataclass(frozen=True)
class FetchSettings:
    cache: Cache | None = None
    sends_bytes: bool = False  # if true, the batch's receiver turns its images into floats, on the device


def image_work_in(dataset: Any, is_batched: bool, cache: Cache | None) -> "ImageWork | None":
    """Returns what can be done faster, or None if the script has no torchvision. Importing that takes a second."""
    if "torchvision" not in sys.modules:
        return None
    from loaderkit.dataloader.image_work import ImageWork

    return ImageWork(dataset, is_batched, cache)


class Fetcher:
    """Takes the place of torch's fetcher, with the same attributes."""

    dataset: Any
    auto_collation: bool
    collate_fn: Any

    def __init__(self, torchs: Any, settings: FetchSettings) -> None:
        vars(self).update(vars(torchs))
        self._fetch_as_torch = type(torchs).fetch
        self._settings = settings
        self._work = image_work_in(self.dataset, self.auto_collation, settings.cache)
        self._buffers = Buffers()

    @property
    def differs_from_torchs(self) -> bool:
        has_image_work = self._work is not None and bool(self._work.reads_samples or self._work.loans.loans)
        return has_image_work or self._settings.cache is not None

    def fetch(self, indices: Any) -> Any:
        work = self._work
        with caching_in(self._settings.cache), work.loans.in_place() if work else nullcontext():
            if work is None or not work.reads_samples:
                return self._fetch_as_torch(self, indices)
            if self.collate_fn is default_collate:
                return work.batch(indices, self._buffers, self._settings.sends_bytes)
            return self.collate_fn(work.samples(indices))
