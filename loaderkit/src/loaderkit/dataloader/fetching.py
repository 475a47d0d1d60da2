"""Making one batch from its indices, in a worker or in the training process."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.cached import caching_in
from loaderkit.dataloader.parcels import Sender
from loaderkit.feeding.batches import Buffers

if TYPE_CHECKING:
    from loaderkit.dataloader.image_work import ImageWork


@dataclass(frozen=True)
class FetchSettings:
    cache: Cache | None = None
    sends_bytes: bool = False  # if true, the batch's receiver turns its images into floats, on the device


def import_image_work() -> "type[ImageWork] | None":
    """Returns the class, or None if the script has no torchvision. Importing that takes a second."""
    if "torchvision" not in sys.modules:
        return None
    from loaderkit.dataloader.image_work import ImageWork

    return ImageWork


def image_work_in(dataset: Any, is_batched: bool, cache: Cache | None) -> "ImageWork | None":
    """Returns what can be done faster for this Dataset, or None if the script has no torchvision."""
    work_class = import_image_work()
    return None if work_class is None else work_class(dataset, is_batched, cache)


def is_default_collation(collate_fn: Any) -> bool:
    """Returns whether this is default_collate, and the script has put no function of its own in that one's table."""
    usual_modules = (default_collate.__module__, Sender.__module__)
    modules = [getattr(function, "__module__", None) for function in default_collate_fn_map.values()]
    return collate_fn is default_collate and all(module in usual_modules for module in modules)


class Fetcher:
    """Makes batches in place of torch's fetcher. It has that one's attributes, so torch's `fetch` can run on it."""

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
        if self._settings.cache is not None:
            return True
        return self._work is not None and bool(self._work.reads_samples or self._work.loans.loans)

    def fetch(self, indices: Any) -> Any:
        with caching_in(self._settings.cache):
            if self._work is None:
                return self._fetch_as_torch(self, indices)
            with self._work.loans.in_place():
                return self._fetch_with(self._work, indices)

    def _fetch_with(self, work: "ImageWork", indices: Any) -> Any:
        if not work.reads_samples:
            return self._fetch_as_torch(self, indices)
        if is_default_collation(self.collate_fn):
            return work.batch(indices, self._buffers, self._settings.sends_bytes)
        return self.collate_fn(work.samples(indices))
