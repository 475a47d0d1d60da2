"""The iterators over one epoch."""

import os
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from loaderkit.dataloader.workers import WorkerContext


class WorkerIterator(_MultiProcessingDataLoaderIter):
    """torch's iterator, for a loader whose `multiprocessing_context` is a WorkerContext."""

    def __init__(self, loader: DataLoader) -> None:
        self._context: WorkerContext = loader.multiprocessing_context
        self._process = os.getpid()
        super().__init__(loader)

    def start_again(self, loader: DataLoader) -> None:
        """Starts an epoch with the same workers. It draws from the script's generator what a new iterator draws."""
        assert self._context.base_seed is not None
        _BaseDataLoaderIter.__init__(self, loader)
        self._context.base_seed.fill_(self._base_seed)
        self._reset(loader)

    def _shutdown_workers(self) -> None:
        if os.getpid() == self._process:  # a forked process that drops its copy must not stop them
            super()._shutdown_workers()
            self._context.forget_workers()


class Epoch:
    """Yields an iterator's batches through `finish`. After the last batch, it hands the iterator to `on_end`."""

    def __init__(
        self, iterator: Any, finish: Callable[[Any], Any] | None, on_end: Callable[[Any], None] | None
    ) -> None:
        self._iterator = iterator
        self._sampler = iterator._index_sampler
        self._finish = finish
        self._on_end = on_end

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return len(self._sampler)

    def __next__(self) -> Any:
        if self._iterator is None:
            raise StopIteration
        try:
            batch = next(self._iterator)
        except StopIteration:
            if self._on_end is not None:
                self._on_end(self._iterator)
                self._iterator = None
            raise
        return batch if self._finish is None else self._finish(batch)

    def __getattr__(self, name: str) -> Any:
        """Some scripts reach into torch's iterator, as for `_shutdown_workers`."""
        return getattr(vars(self).get("_iterator"), name)
