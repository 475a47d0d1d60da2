"""SPDL: a pipeline of stages on threads, over loose files."""

import math
from collections.abc import Iterator
from typing import Any

from spdl.pipeline import PipelineBuilder
from spdl.source import DistributedRandomSampler
from torch.utils.data import BatchSampler

from loaderkit.dataset.loose_files import FileDataset, downloads_at_once
from loaderkit.feeding.batches import Batch, use_one_thread
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.transform import Example

ABOUT = {
    "packages": ["spdl"],
    "s3_packages": ["s3torchconnector"],
    "api": "spdl.pipeline.PipelineBuilder",
    "format": "files",
    "reads": ["files"],
    "workers": "threads",
    "notes": ["its FFmpeg decoder is too far from Pillow to pass the audit, and is not used"],
    "tuned": "torchvision's decoder, a whole batch per task, written straight into reused buffers",
    "media": {
        "audio": {"notes": ["its own decoders are not used"]},
        "video": {"notes": ["its own decoders are not used"]},
    },
}


def read(request: Request) -> Feed:
    dataset, threads = FileDataset(request), max(request.workers, 1)
    sampler = DistributedRandomSampler(len(dataset), rank=request.rank, world_size=request.ranks, seed=request.seed)
    fill = request.batch_filler() if request.tuned else None
    downloads = downloads_at_once(request.dataset, threads) if request.remote else 0
    example: Any = dataset.example if downloads else dataset.__getitem__

    def load(item: Any) -> Example:
        use_one_thread()
        return example(item)

    def epoch(number: int) -> Iterator[Batch]:
        sampler.shuffle(request.seed + number)  # or it would repeat its order
        stages = PipelineBuilder()
        if downloads:  # it mostly waits, so it gets a wider stage of its own
            stages.add_source(sampler).pipe(dataset.fetch, concurrency=downloads, output_order="input")
            if fill:
                stages.aggregate(request.batch_size)
        else:
            stages.add_source(BatchSampler(sampler, request.batch_size, drop_last=False) if fill else sampler)
        if fill:
            stages.pipe(lambda items: fill(map(example, items)), concurrency=threads)
        else:
            stages.pipe(load, concurrency=threads)
            stages.aggregate(request.batch_size).pipe(request.collate)
            if request.device.type == "cuda":
                stages.pipe(lambda batch: batch._replace(images=batch.images.pin_memory()))
        # By default it logs a sample that fails, and goes on without it.
        pipeline = stages.add_sink(threads * request.prefetch).build(num_threads=threads + downloads, max_failures=0)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    steps = math.ceil(len(sampler) / request.batch_size)
    return Feed(request.finish(epoch), _read_ahead(request, threads, downloads), steps=steps)


def _read_ahead(request: Request, threads: int, downloads: int) -> int:
    """Each stage holds what it works on, and 2 more in the queue behind it."""
    samples = downloads + 4 if downloads else 0  # keeping them in order takes 2 more
    batches = threads * request.prefetch + 2  # in the sink, and on their way in and out
    if request.tuned:
        batches += threads + 2 + (3 if downloads else 0)
    else:
        samples += threads + 2
        batches += 9 if request.device.type == "cuda" else 6
    return samples + batches * request.batch_size
