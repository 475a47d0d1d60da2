"""SPDL: a pipeline of stages on threads, over loose files."""

import math
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from spdl.pipeline import PipelineBuilder
from spdl.source import DistributedRandomSampler
from torch.utils.data import BatchSampler

from loaderkit.dataset.loose_files import FileDataset, downloads_at_once
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request
from loaderkit.feeding.threads import use_one_thread

ABOUT = {
    "packages": ["spdl"],
    "s3_packages": ["s3torchconnector"],
    "api": "spdl.pipeline.PipelineBuilder",
    "format": "files",
    "reads": ["files"],
    "workers": "threads",
    "notes": ["its FFmpeg decoder is too far from Pillow to pass the audit, and is not used"],
    "tuned": (
        "runs torchvision's steps in faster forms; gives each thread a whole batch; "
        "writes each image straight into a reused batch"
    ),
    "seeded": True,
    "seed_limits": [
        {
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "SPDL runs the steps on threads of the training process",
        }
    ],
    "race_order": 60,
    "media": {
        "audio": {"notes": ["its own decoders are not used"]},
        "video": {"notes": ["its own decoders are not used"]},
    },
}

QUEUED = 2  # items in the queue behind each stage
FOR_ORDER = 2  # further items that a stage holds to keep them in order


def read(request: Request) -> Feed:
    dataset = FileDataset(request)
    threads = max(request.workers, 1)
    sampler = DistributedRandomSampler(len(dataset), rank=request.rank, world_size=request.ranks, seed=request.seed)
    fill = request.batch_filler() if request.tuned else None
    downloads = downloads_at_once(request.dataset, threads) if request.remote else 0
    example: Any = dataset.example if downloads else dataset.__getitem__
    # An ordered stage starts more tasks than its `concurrency`, and the threads for downloading could run them.
    free_workers = threading.Semaphore(threads) if downloads else nullcontext()

    def load_sample(item: Any) -> Example:
        use_one_thread()
        with free_workers:
            return example(item)

    def load_batch(items: list[Any]) -> Batch:
        assert fill
        with free_workers:
            return fill(map(example, items))

    def build_pipeline() -> Any:
        """Every stage keeps its items in order. By default they would come as they happen to be finished."""
        stages = PipelineBuilder()
        if downloads:  # downloading mostly waits, so it gets its own stage with more concurrency
            stages.add_source(sampler)
            stages.pipe(dataset.fetch, concurrency=downloads, output_order="input")
            if fill:
                stages.aggregate(request.batch_size)
        else:
            stages.add_source(BatchSampler(sampler, request.batch_size, drop_last=False) if fill else sampler)
        if fill:
            stages.pipe(load_batch, concurrency=threads, output_order="input")
        else:
            stages.pipe(load_sample, concurrency=threads, output_order="input")
            stages.aggregate(request.batch_size)
            stages.pipe(request.collate)
            if request.device.type == "cuda":
                stages.pipe(lambda batch: batch._replace(images=batch.images.pin_memory()))
        stages.add_sink(threads * request.prefetch)
        # By default it logs a sample that fails, and goes on without it.
        return stages.build(num_threads=threads + downloads, max_failures=0)

    def epoch(number: int) -> Iterator[Batch]:
        request.set_epoch(number)
        sampler.shuffle(request.seed + number)  # or it would repeat its order
        pipeline = build_pipeline()
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    return Feed(
        request.finish(epoch),
        read_ahead=_read_ahead(request, threads, downloads),
        steps=math.ceil(len(sampler) / request.batch_size),
        full_steps=len(sampler) // request.batch_size,
    )


def _read_ahead(request: Request, threads: int, downloads: int) -> int:
    """Returns how many samples the stages hold: each has those that it works on, and those in its queue."""
    one_at_a_time = 1 + QUEUED  # in a stage with no concurrency
    loading = threads + FOR_ORDER + QUEUED
    samples = downloads + FOR_ORDER + QUEUED if downloads else 0
    batches = threads * request.prefetch + 2  # in the sink, and on their way in and out
    if request.tuned:
        batches += loading
        if downloads:
            batches += one_at_a_time  # aggregating
    else:
        samples += loading
        batches += 2 * one_at_a_time  # aggregating and collating
        if request.device.type == "cuda":
            batches += one_at_a_time  # pinning
    return samples + batches * request.batch_size
