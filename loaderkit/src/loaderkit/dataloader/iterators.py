"""The iterators over one epoch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from loaderkit.dataloader.workers import NO_SEED, WorkerContext

BatchStep = Callable[[Any], Any]  # from a batch to a batch


class LoaderView:
    """A loader as torch's iterator is to see it. What is set on the view doesn't change the loader."""

    pin_memory: bool
    multiprocessing_context: WorkerContext

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class WorkerIterator(_MultiProcessingDataLoaderIter):
    """torch's iterator, with loaderkit's workers."""

    def __init__(self, loader: Any) -> None:
        self._context: WorkerContext = loader.multiprocessing_context
        self._process = os.getpid()
        super().__init__(loader)

    @classmethod
    def lasting(cls, loader: Any, idle: "WorkerIterator | None") -> "WorkerIterator":
        """Returns an iterator whose workers outlast the epoch: the idle one, or else a new one."""
        if idle is None:
            with torch.inference_mode(False):  # or the seed could be changed only in that mode
                loader.multiprocessing_context.base_seed = torch.tensor(NO_SEED).share_memory_()
            iterator = cls(loader)
        else:
            iterator = idle
            iterator._start_again(loader)
        # Only now, or with `pin_memory` torch would hold each worker until the script exits, and then wait for it.
        iterator._persistent_workers = True
        return iterator

    def _start_again(self, loader: Any) -> None:
        """Starts an epoch with the same workers. It draws from the script's generator what a new iterator draws."""
        assert self._context.base_seed is not None
        _BaseDataLoaderIter.__init__(self, loader)
        self._context.base_seed.fill_(self._base_seed)
        self._reset(loader)

    @property
    def has_all_workers(self) -> bool:
        return all(worker.is_alive() for worker in self._workers)

    def _shutdown_workers(self) -> None:
        if os.getpid() == self._process:  # a forked process that drops its copy must not stop them
            super()._shutdown_workers()
            self._context.forget_ended_workers()


class Epoch(_BaseDataLoaderIter):
    """Yields an iterator's batches through the steps. After the last batch, it gives the iterator away to `on_end`.

    It is one of torch's iterators too, as profilers hook their `__next__`.
    """

    def __init__(self, iterator: Any, steps: list[BatchStep], on_end: Callable[[Any], None] | None = None) -> None:
        self._iterator = iterator
        self._steps = steps
        self._on_end = on_end
        # The base class's constructor would draw another seed. Its other methods need these after the end too.
        self._index_sampler = iterator._index_sampler
        self._sampler_iter = iterator._sampler_iter
        self._profile_name = iterator._profile_name
        self._num_yielded = 0

    def _next_data(self) -> Any:
        if self._iterator is None:
            raise StopIteration
        try:
            batch = self._iterator._next_data()
        except StopIteration:
            if self._on_end is not None:
                self._on_end(self._iterator)
                self._iterator = None
            raise
        for step in self._steps:
            batch = step(batch)
        return batch

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Starts the next epoch of persistent workers."""
        self._num_yielded = 0
        self._iterator._reset(loader, first_iter)

    def _shutdown_workers(self) -> None:
        """Stops the workers, unless they were given away. Scripts call this method of torch's iterator."""
        if isinstance(self._iterator, WorkerIterator):
            self._iterator._shutdown_workers()

    def __getattr__(self, name: str) -> Any:
        """Returns an attribute of torch's iterator, such as `_workers`."""
        return getattr(vars(self).get("_iterator"), name)
