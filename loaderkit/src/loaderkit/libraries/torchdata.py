"""TorchData's nodes, laid out as in its guide to migrating from DataLoader."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DistributedSampler
from torchdata import nodes

from loaderkit.dataset.loose_files import FileDataset, downloads_at_once
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["torchdata"],
    "s3_packages": ["s3torchconnector"],
    "api": "torchdata.nodes.Loader",
    "format": "files",
    "reads": ["files"],
    "notes": ["torchdata.nodes; the DataPipes that the paper used no longer exist"],
    "workers": "threads when tuned",
    "tuned": (
        "works on threads in place of processes; runs torchvision's steps in faster forms; "
        "writes each image straight into a reused batch"
    ),
    "resume": "nodes.Loader.state_dict",
    "resumes_with_other": ["rank"],
    "seeded": True,
    "seed_limits": [
        {
            "recipes": ["tuned"],
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "tuned TorchData runs the steps on threads of the training process",
        }
    ],
    "race_order": 20,
    "media": {"audio": {"resumes_with_other": ["rank"]}, "video": {"resumes_with_other": ["rank"]}},
}

IN_FLIGHT = 2  # the tasks that a ParallelMapper holds for each of its workers


def read(request: Request) -> Feed:
    pipeline = Pipeline(request)
    samples = len(pipeline.sampler)
    return Feed(
        request.finish(pipeline.epoch),
        read_ahead=pipeline.read_ahead,
        notes=["workers are threads"] if request.tuned else [],
        steps=math.ceil(samples / request.batch_size),
        full_steps=samples // request.batch_size,
        state_dict=pipeline.loader.state_dict,
        load_state_dict=pipeline.loader.load_state_dict,
    )


class Pipeline:
    """The nodes: sample, perhaps download, batch, load, perhaps pin, and prefetch."""

    def __init__(self, request: Request) -> None:
        self.request = request
        dataset = FileDataset(request)
        request.set_epoch(0)  # taking a state starts the nodes too
        self.sampler = DistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
        self.source = nodes.SamplerWrapper(self.sampler, epoch_updater=lambda _: request.seeds.epoch)
        node = self.source
        self.read_ahead = request.read_ahead + IN_FLIGHT * request.workers * request.batch_size

        self.downloader = None
        if request.remote and request.tuned:
            downloads = downloads_at_once(request.dataset, request.workers)
            self.downloader = nodes.ParallelMapper(node, dataset.fetch, num_workers=downloads)
            self.read_ahead += IN_FLIGHT * downloads
            node = self.downloader

        load = _batch_loader(request, dataset.example if self.downloader else dataset.__getitem__)
        node = nodes.Batcher(node, request.batch_size, drop_last=False)
        method = "thread" if request.tuned else "process"
        self.mapper = nodes.ParallelMapper(node, load, num_workers=request.workers, method=method)
        node = self.mapper

        self.pinner = None
        if request.device.type == "cuda" and not request.tuned:
            self.pinner = nodes.PinMemory(node)
            self.read_ahead += request.batch_size
            node = self.pinner

        self.prefetcher = None
        if request.workers:
            self.prefetcher = nodes.Prefetcher(node, prefetch_factor=request.prefetch * request.workers)
            node = self.prefetcher
        # If it restarted, a state from an epoch's end would bring another epoch.
        self.loader = nodes.Loader(node, restart_on_stop_iteration=False)

    def epoch(self, number: int) -> Iterator[Batch]:
        self.request.set_epoch(number)
        self.source.epoch = number
        batches = iter(self.loader)
        try:
            yield from batches
        finally:
            self._stop_threads()

    def _stop_threads(self) -> None:
        if self.prefetcher:
            self.prefetcher._it._shutdown()
        if self.pinner:  # its thread reads from the mapper, and with no workers does the loading
            self.pinner._it._shutdown()
            self.pinner._it._thread.join()
        if self.request.workers:
            _stop(self.mapper)
        if self.downloader:
            _stop(self.downloader)


def _batch_loader(request: Request, example: Callable[[Any], Any]) -> Callable[[list[Any]], Batch]:
    """Returns the function with which a worker makes one batch."""
    parent = os.getpid()
    fill = request.batch_filler() if request.tuned else None

    def load(items: list[Any]) -> Batch:
        if os.getpid() != parent:
            torch.set_num_threads(1)  # or a forked worker would wait for ever on its parent's threads
        examples = map(example, items)
        return fill(examples) if fill else request.collate(list(examples))

    return load


def _stop(mapper: nodes.ParallelMapper) -> None:
    """Ends a mapper's threads, which nodes have no public way to do.

    A thread that is in torch when Python exits aborts the process.
    """
    mapping = mapper._it._it
    mapping._stop.set()
    mapping._sort_thread.join()  # before the workers end, as it fetches their tensors from them
    mapping._shutdown()
    for worker in mapping._workers:
        if isinstance(worker, threading.Thread):  # _shutdown gives each only half a second
            worker.join()
