"""The drop-in DataLoader."""

import inspect
from typing import Any, TypeVar

import torch
from torch.utils import data
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from loaderkit.dataloader.cache_slot import CacheSlot
from loaderkit.dataloader.fetching import Fetcher, FetchSettings, image_work_in
from loaderkit.dataloader.iterators import BatchStep, Epoch, LoaderView, WorkerIterator
from loaderkit.dataloader.to_device import Mover, checked_device
from loaderkit.dataloader.workers import WorkerContext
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
        self._cache_slot = CacheSlot(cache)
        super().__init__(dataset, *args, **kwargs)

    def explain(self) -> str:
        """Returns which steps run in a faster form, which run as they are written, and why. It reads no sample."""
        from loaderkit.dataloader.explaining import explain

        return explain(self)

    @property
    def multiprocessing_context(self) -> Any:
        """The context that was given, wrapped so that the workers of a loader that copies it are loaderkit's too."""
        if self.num_workers == 0:
            return None
        settings = FetchSettings(self._current_cache_slot().opened(self.dataset), sends_bytes=False)
        return WorkerContext(_torchs_context.fget(self), settings, self.num_workers)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        _torchs_context.fset(self, context.inner if isinstance(context, WorkerContext) else context)

    def _get_iterator(self) -> Any:
        """Returns a new iterator. torch calls this for each epoch, or only once if the workers are persistent."""
        slot = self._current_cache_slot()
        cache = slot.opened(self.dataset)
        steps: list[BatchStep] = [] if cache is None else [slot.warn_if_empty]
        view = LoaderView(self)
        sends_bytes = False
        if self.device is not None:
            mover = Mover(checked_device(self.device))
            steps.append(mover)
            view.pin_memory = self.pin_memory or mover.needs_pinned_memory
            sends_bytes = mover.device.type != "cpu"
        settings = FetchSettings(cache, sends_bytes)

        if self.num_workers == 0:
            iterator = _iterator_without_workers(view, settings)
            return Epoch(iterator, steps) if steps else iterator
        self.check_worker_number_rationality()
        view.multiprocessing_context = WorkerContext(_torchs_context.fget(self), settings, self.num_workers)
        return self._iterator_with_workers(view, steps)

    def _iterator_with_workers(self, view: LoaderView, steps: list[BatchStep]) -> Any:
        work = image_work_in(self.dataset, self._auto_collation, cache=None)
        if work is not None:
            from loaderkit.dataloader import kept_workers

            fingerprint = kept_workers.fingerprint(self, work, view.multiprocessing_context.get_start_method())
            idle = kept_workers.take(self, fingerprint)
            if fingerprint is not None:
                on_end = kept_workers.keeper(self, fingerprint)
                return Epoch(WorkerIterator.lasting(view, idle), steps, on_end)
        iterator = WorkerIterator(view)
        return Epoch(iterator, steps) if steps else iterator

    def _current_cache_slot(self) -> CacheSlot:
        if self._cache_slot.setting != self.cache:  # the script has assigned to it
            self._cache_slot = CacheSlot(self.cache)
        return self._cache_slot


def _iterator_without_workers(loader: Any, settings: FetchSettings) -> Any:
    reuse_freed_memory()
    iterator: Any = _SingleProcessDataLoaderIter(loader)
    fetcher = Fetcher(iterator._dataset_fetcher, settings)
    if fetcher.differs_from_torchs:
        iterator._dataset_fetcher = fetcher
    return iterator


def _with_torchs_parameters(constructor: Any) -> inspect.Signature:
    """Returns the signature of torch's DataLoader in the installed version, with the constructor's keywords added.

    Lightning matches a loader's positional arguments against it, and `help` shows it.
    """
    torchs = inspect.signature(data.DataLoader.__init__)
    parameters = list(torchs.parameters.values())
    for parameter in inspect.signature(constructor).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            parameters.append(parameter)
    return torchs.replace(parameters=sorted(parameters, key=lambda parameter: parameter.kind))


DataLoader.__init__.__signature__ = _with_torchs_parameters(DataLoader.__init__)  # type: ignore[attr-defined]
