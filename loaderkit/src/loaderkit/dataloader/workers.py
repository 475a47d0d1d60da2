"""Starting torch's worker processes with loaderkit's fetcher in them.

This goes through the loader's `multiprocessing_context`. Accelerate copies that attribute when it rebuilds a loader as
a plain one, so its workers are ours too. `worker_init_fn` and `collate_fn` stay the user's own, which Lightning and
timm rely on.
"""

import gc
import random
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any

import torch
from torch.utils.data import _DatasetKind, get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

from loaderkit.dataloader import receiving
from loaderkit.dataloader.blocks import Block, BlockPool
from loaderkit.dataloader.fetching import Fetcher, FetchSettings, import_image_work
from loaderkit.dataloader.parcels import Parcel, Sender
from loaderkit.feeding import batches
from loaderkit.feeding.allocator import keep_all_freed_memory

NO_SEED = -1  # the base seed in the first epoch, for which torch seeds the workers


@dataclass
class WorkerSetup:
    name: str
    settings: FetchSettings
    spare_blocks: list[Block]
    base_seed: torch.Tensor | None  # in shared memory, for workers that are kept for another epoch


class WorkerContext(BaseContext):
    """The user's multiprocessing context, or torch's if that is None, whose processes first run `run_worker`."""

    def __init__(self, inner: Any, settings: FetchSettings, workers: int) -> None:
        self.inner = inner
        self.settings = settings
        self.workers = workers
        self.base_seed: torch.Tensor | None = None
        self._started = 0
        self._processes: weakref.WeakKeyDictionary[Any, weakref.finalize] = weakref.WeakKeyDictionary()

    def get_context(self, method: Any = None) -> Any:
        """Returns the real context. BaseContext makes its queues and events with that."""
        return (self.inner or torch.multiprocessing).get_context(method)

    def get_start_method(self, allow_none: bool = False) -> Any:
        return self.get_context().get_start_method(allow_none)

    def Process(self, target: Callable[..., None], args: tuple[Any, ...] = (), **options: Any) -> Any:
        import_image_work()  # before the fork, or each worker would import it in each epoch
        name = uuid.uuid4().hex
        still_to_start = self.workers - self._started % self.workers
        self._started += 1
        share = 1 / still_to_start if self.get_start_method() == "fork" else 0  # only a fork inherits their memory
        setup = WorkerSetup(name, self.settings, receiving.add_worker(name, share), self.base_seed)
        process = self.get_context().Process(target=run_worker, args=(setup, target, *args), **options)
        forget = weakref.finalize(process, receiving.remove_worker, name)
        forget.atexit = False
        self._processes[process] = forget
        return process

    def forget_ended_workers(self) -> None:
        """Frees their blocks, which otherwise happens when torch drops their processes."""
        for process, forget in list(self._processes.items()):
            if process.exitcode is not None:  # one that is slow to die may still write to its blocks
                forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerContext, (self.inner, FetchSettings(), self.workers)  # a cache can't be saved


class WorkerFetcher(Fetcher):
    def __init__(self, torchs: Any, settings: FetchSettings, sender: Sender) -> None:
        super().__init__(torchs, settings)
        self._sender = sender

    def fetch(self, indices: Any) -> Parcel:
        self._sender.pool.begin_batch()
        return Parcel(super().fetch(indices), self._sender)


def run_worker(setup: WorkerSetup, torchs_loop: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Runs torch's loop of a worker, with loaderkit's fetcher. It changes torch only in this process."""
    gc.freeze()  # or a collection would visit, and so copy, all the objects of the training process
    keep_all_freed_memory()
    sender = Sender(setup.name, BlockPool(setup.spare_blocks))
    setup.spare_blocks = []  # so that a block is unmapped when the pool gives it up
    batches.shared_memory = sender.pool.empty
    if default_collate_fn_map[torch.Tensor] is collate_tensor_fn:  # a script may have put its own function there
        default_collate_fn_map[torch.Tensor] = sender.stack
    create_torchs = _DatasetKind.create_fetcher

    def create_fetcher(kind: Any, dataset: Any, *others: Any, **options: Any) -> Any:
        """Returns the fetcher for one epoch. torch calls this after `worker_init_fn`."""
        torchs = create_torchs(kind, dataset, *others, **options)
        worker = get_worker_info()
        if worker is None or dataset is not worker.dataset:  # the Dataset uses a DataLoader of its own
            return torchs
        _seed_anew(setup.base_seed, worker.id)
        return WorkerFetcher(torchs, setup.settings, sender)

    _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]
    torchs_loop(*args, **kwargs)


def _seed_anew(base_seed: torch.Tensor | None, worker_id: int) -> None:
    """Seeds a worker that was kept as torch seeds a new one. torchvision's steps don't draw from NumPy."""
    if base_seed is not None and base_seed != NO_SEED:
        random.seed(int(base_seed) + worker_id)
        torch.manual_seed(int(base_seed) + worker_id)
