"""How fast this machine can do each stage of loading a dataset, with nothing else to do."""

import gc
import io
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.io import decode_jpeg

from loaderbench.hardware import is_throttled, usable_cores, usable_memory
from loaderbench.heartbeat import beat
from loaderbench.manifest import Dataset
from loaderbench.measuring import page_cache
from loaderbench.measuring.ranks import join_ranks
from loaderbench.measuring.request import load_transform
from loaderbench.model.jobs import CeilingJob
from loaderbench.model.records import CeilingResult
from loaderbench.portable.batches import Normaliser, collate
from loaderbench.portable.transform import decode, prepare

STAGE_SECONDS = 0.4
THROTTLED_STAGE_SECONDS = 1.6  # a quota is handed out per 0.1 s, and a short stage would gain from its first burst
MOST_IMAGES = 64
MOST_PIXELS = 100_000_000  # decoded images are kept in memory
MEMORY_PER_PIXEL = 24  # so that they take at most an eighth of it
READ_BYTES = 128_000_000

Work = Callable[[], object]  # one stage, for all the chosen images


def run(job: CeilingJob) -> CeilingResult:
    dataset = Dataset.open(job.dataset)
    chosen = set(random.Random(job.seed + job.repeat).sample(range(dataset.count), min(dataset.count, MOST_IMAGES)))
    entries = [entry for entry in dataset.entries() if entry.id in chosen]
    most_pixels = min(MOST_PIXELS, usable_memory() // MEMORY_PER_PIXEL)
    entries = entries[:: 1 + sum(entry.width * entry.height for entry in entries) // most_pixels]
    encoded, count = [dataset.read(entry) for entry in entries], len(entries)
    transform = prepare(load_transform(job.transform, dataset), dataset, tuned=True)
    normalise = transform.deferred and Normaliser(transform.deferred, transform.shape[2], count, torch.device("cpu"))
    pixels = [decode(image).numpy() for image in encoded]

    def transform_all() -> list[Any]:
        return [transform(entry.id, image, entry.target) for entry, image in zip(entries, pixels, strict=True)]

    examples = transform_all()
    batch = collate(examples)
    decoders: dict[str, Work] = {
        "torchvision": lambda: all(decode(image) is not None for image in encoded),
        "Pillow": lambda: all(Image.open(io.BytesIO(image)).load() is not None for image in encoded),
    }
    gc.collect()  # now, and not while a stage is timed
    decoding = {name: count * _on_every_core(work) for name, work in decoders.items()}
    on_cpu = job.device == "cpu"
    rates = {
        "transform": count
        * _on_every_core(lambda: (len(transform_all()), on_cpu and normalise and normalise(batch.images))),
        "collate": count * _on_every_core(lambda: collate(examples)),
        **_reading(dataset, Path(job.read_from), job.cold),
    }
    if not on_cpu:  # last, as CUDA doesn't survive a fork
        with join_ranks("cuda", 1) as ranks:
            pinned, sync = batch.images.pin_memory(), ranks.synchronise_device
            rates["copy"] = count * _rate(lambda: (pinned.to(ranks.device, non_blocking=True), sync()))
            if dataset.encoding == "jpeg":
                jpegs = [torch.frombuffer(image, dtype=torch.uint8) for image in encoded]
                decoding["nvJPEG"] = count * _rate(lambda: (decode_jpeg(jpegs, device=ranks.device), sync()))
    decoder = max(decoding, key=decoding.__getitem__)
    headline = f"{decoder} decodes {decoding[decoder]:,.0f} samples/s"
    return CeilingResult(samples_per_s=rates | {"decode": decoding[decoder]}, decoder=decoder, headline=headline)


def _reading(dataset: Dataset, parent: Path, cold: bool) -> dict[str, float]:
    """Straight through one large file beside the stores, which is the best that any format could do."""
    block, samples = bytearray(1 << 20), READ_BYTES * dataset.count / dataset.total_bytes
    with tempfile.TemporaryDirectory(prefix="loaderbench-", dir=os.path.expandvars(parent.expanduser())) as folder:
        path = Path(folder, "bytes")

        def read() -> None:
            with path.open("rb", buffering=0) as file:
                while file.readinto(block):
                    pass

        with path.open("wb") as file:
            file.write(np.random.default_rng(0).bytes(READ_BYTES if cold else READ_BYTES // 8))
            file.flush()
            os.fsync(file.fileno())
        rates = {"read": samples * path.stat().st_size / READ_BYTES * _on_every_core(read)}
        if cold and page_cache.evict(Path(folder)) <= page_cache.COLD_ENOUGH:
            started = time.perf_counter()
            read()
            rates["read cold"] = samples / (time.perf_counter() - started)
    return rates


def _on_every_core(work: Work) -> float:
    """Calls per second, with a process on each core. Cores may share hardware, so one can't speak for all."""
    beat()
    context, cores = multiprocessing.get_context("fork"), usable_cores()
    together, rates = context.Barrier(cores), context.Array("d", cores)

    def measure(index: int) -> None:
        rates[index] = _rate(work, together.wait)

    processes = [context.Process(target=measure, args=(index,)) for index in range(cores)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not all(rates[:]):
        raise RuntimeError("a process died while a stage was timed")
    return sum(rates[:])


def _rate(work: Work, ready: Callable[[], object] = lambda: None) -> float:
    duration = THROTTLED_STAGE_SECONDS if is_throttled() else STAGE_SECONDS
    work()
    ready()
    started, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < duration:
        work()
        calls += 1
    return calls / seconds
