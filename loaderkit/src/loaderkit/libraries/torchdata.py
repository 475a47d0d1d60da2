"""TorchData's nodes, laid out as in its guide to migrating from DataLoader."""

import math
import os
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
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
    "tuned": "threads for processes, torchvision's decoder, written straight into reused buffers",
    "resume": "nodes.Loader.state_dict",
    "resumes_with_other": ["rank"],
    "media": {"audio": {"resumes_with_other": ["rank"]}, "video": {"resumes_with_other": ["rank"]}},
}


def read(request: Request) -> Feed:
    dataset, fill = FileDataset(request), request.batch_filler() if request.tuned else None
    parent, current = os.getpid(), 0
    downloads = downloads_at_once(request.dataset, request.workers) if request.remote and request.tuned else 0
    example: Any = dataset.example if downloads else dataset.__getitem__

    def load(items: list[Any]) -> Batch:
        if os.getpid() != parent:  # a forked worker would repeat the others' random crops; `random` reseeds itself
            torch.set_num_threads(1)  # or it would wait for ever on its parent's threads
            torch.default_generator.manual_seed(random.getrandbits(63))
            np.random.seed(random.getrandbits(32))
        examples = map(example, items)
        return fill(examples) if fill else request.collate(list(examples))

    sampler = DistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
    source = nodes.SamplerWrapper(sampler, epoch_updater=lambda _: current)
    node = downloader = nodes.ParallelMapper(source, dataset.fetch, num_workers=downloads) if downloads else source
    node = nodes.Batcher(node, request.batch_size, drop_last=False)
    node = nodes.ParallelMapper(node, load, num_workers=request.workers, method="thread" if fill else "process")
    mapper = node
    pinner = None
    if request.device.type == "cuda" and not fill:
        node = pinner = nodes.PinMemory(node)
    if request.workers:
        node = nodes.Prefetcher(node, prefetch_factor=request.prefetch * request.workers)
    loader = nodes.Loader(node, restart_on_stop_iteration=False)  # or a state at an end would bring another epoch

    def epoch(number: int) -> Iterator[Batch]:
        nonlocal current
        source.epoch = current = number
        batches = iter(loader)
        try:
            yield from batches
        finally:
            if request.workers:
                node._it._shutdown()
            if pinner:  # its thread reads from the mapper, and with no workers does the loading
                pinner._it._shutdown()
                pinner._it._thread.join()
            if request.workers:
                _stop(mapper)
            if downloads:
                _stop(downloader)

    notes = ["workers are threads"] if fill else []
    ahead = request.read_ahead + 2 * request.workers * request.batch_size + 2 * downloads  # two per worker
    ahead += request.batch_size if pinner else 0
    feed = Feed(request.finish(epoch), ahead, notes, math.ceil(len(sampler) / request.batch_size))
    feed.state_dict, feed.load_state_dict = loader.state_dict, loader.load_state_dict
    return feed


def _stop(mapper: nodes.ParallelMapper) -> None:
    """Nodes have no public way to end their threads, and one that is in torch when Python exits aborts the process."""
    (mapping := mapper._it._it)._stop.set()
    mapping._sort_thread.join()  # before the workers end, as it fetches their tensors from them
    mapping._shutdown()
    for worker in mapping._workers:
        if isinstance(worker, threading.Thread):  # _shutdown gives each only half a second
            worker.join()
