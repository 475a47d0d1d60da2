"""The drop-in DataLoader."""

import copy
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils import data

from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.cache_sharing import open_cache
from loaderkit.dataloader.cache_size import cache_bytes
from loaderkit.dataloader.fetching import Fetcher, FetchSettings, image_work_in
from loaderkit.dataloader.iterators import Epoch, WorkerIterator
from loaderkit.dataloader.to_device import Mover, checked_device
from loaderkit.dataloader.workers import NO_SEED, WorkerContext
from loaderkit.feeding.allocator import reuse_freed_memory

Sample = TypeVar("Sample", covariant=True)

_torchs_context: Any = data.DataLoader.multiprocessing_context  # the property, which checks a new value


class DataLoader(data.DataLoader[Sample]):
    """torch's DataLoader, with its arguments, its order and its random numbers, but faster where it knows the work.

    Args:
        cache: A size such as "16GB". Up to that much of ImageFolder's decoded images, and of the results of `cached`
            functions, is kept in memory that the workers and the ranks of one machine share.
        device: Where the batches' tensors go. ImageFolder's images go there as uint8, and are normalised there.
    """

    def __init__(
        self,
        dataset: data.Dataset[Sample],
        *args: Any,
        cache: str | int | None = None,
        device: torch.device | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        self.cache = cache  # Lightning rebuilds a loader from the attributes that are named like its arguments
        self.device = None if device is None else checked_device(device)
        self._cache_bytes = None if cache is None else cache_bytes(cache)
        self._open_cache: Cache | None = None
        super().__init__(dataset, *args, **kwargs)

    def explain(self) -> str:
        """Returns which steps run in a faster form, which run as they are written, and why. It reads no sample."""
        from loaderkit.dataloader.explaining import explain

        return explain(self)

    def __iter__(self) -> Any:
        mover = None if self.device is None else Mover(checked_device(self.device))
        work = image_work_in(self.dataset, self._auto_collation, cache=None)  # its imports come before any fork
        if work is not None and self.num_workers > 0:
            from loaderkit.dataloader import kept_workers

            fingerprint = kept_workers.fingerprint(self, work, self.multiprocessing_context.get_start_method())
            idle = kept_workers.take(self, fingerprint)
            if fingerprint is not None:
                return Epoch(self._lasting_workers(idle), mover, on_end=partial(kept_workers.keep, self, fingerprint))
        iterator = super().__iter__()
        return iterator if mover is None else Epoch(iterator, mover, on_end=None)

    def _get_iterator(self) -> Any:
        if self.num_workers > 0:
            self.check_worker_number_rationality()
            return WorkerIterator(self._for_iterator())
        reuse_freed_memory()
        iterator: Any = data.DataLoader._get_iterator(self._for_iterator())
        fetcher = Fetcher(iterator._dataset_fetcher, self._fetch_settings(for_own_iterator=True))
        if fetcher.differs_from_torchs:
            iterator._dataset_fetcher = fetcher
        return iterator

    def _lasting_workers(self, idle: WorkerIterator | None) -> WorkerIterator:
        """Returns an iterator whose workers can outlast the epoch: the idle one, or else a new one."""
        settings = self._for_iterator()
        object.__setattr__(settings, "persistent_workers", True)  # DataLoader forbids assigning to it
        if idle is not None:
            idle.start_again(settings)
            return idle
        with torch.inference_mode(False):  # or the seed could be changed only in that mode
            settings.multiprocessing_context.base_seed = torch.tensor(NO_SEED).share_memory_()
        self.check_worker_number_rationality()
        return WorkerIterator(settings)

    def _for_iterator(self) -> "DataLoader[Sample]":
        """Returns a copy of the loader, with the settings that only an iterator of this class can deal with."""
        settings = copy.copy(self)
        if self.device is not None and torch.device(self.device).type == "cuda":
            settings.pin_memory = True
        if self.num_workers > 0:
            settings._fixed_context = self._new_context(for_own_iterator=True)
        return settings

    def _fetch_settings(self, for_own_iterator: bool) -> FetchSettings:
        if self._open_cache is None and self._cache_bytes is not None:  # only now is the job's size sure to be known
            self._open_cache = open_cache(self._cache_bytes, self.dataset)
        leaves_the_cpu = self.device is not None and torch.device(self.device).type != "cpu"
        return FetchSettings(self._open_cache, sends_bytes=for_own_iterator and leaves_the_cpu)

    def _new_context(self, for_own_iterator: bool) -> WorkerContext:
        return WorkerContext(_torchs_context.fget(self), self._fetch_settings(for_own_iterator), self.num_workers)

    _fixed_context: WorkerContext | None = None

    @property
    def multiprocessing_context(self) -> Any:
        """The context that was given, wrapped so that its workers run loaderkit's fetcher."""
        if self.num_workers == 0:
            return None
        return self._fixed_context or self._new_context(for_own_iterator=False)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        _torchs_context.fset(self, context.inner if isinstance(context, WorkerContext) else context)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the cache. A loader that is unpickled opens its own."""
        return vars(self) | {"_open_cache": None}
