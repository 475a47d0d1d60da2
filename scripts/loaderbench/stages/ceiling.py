"""The stage that measures how fast this machine can do each part of loading, with nothing else to do.

A *form* is one implementation of a part, such as Pillow's or FFCV's for decoding. Every form is timed, and the
fastest sets that part's rate. The forms are in ceilings/.
"""

import gc
import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torchvision.io import decode_jpeg

from loaderbench.ceilings import media, plain, reading
from loaderbench.ceilings.sample import Picked, pick
from loaderbench.ceilings.timing import on_every_core, on_this_core
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.importing import importing
from loaderbench.runner.ranks import join_ranks
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import CeilingJob
from loaderbench.schema.records import CeilingResult
from loaderbench.timing import run_clock
from loaderkit.media.image.decoding import jpeg_size
from loaderkit.media.image.transform import prepare
from loaderkit.media.staged import InStages
from loaderkit.media.transform import Transform

BATCHES_AT_ONCE = 4  # nvJPEG is faster on larger batches, so the picked images are repeated this many times


def run(job: CeilingJob) -> CeilingResult:
    dataset = open_dataset(job.dataset)
    on_cpu = job.device == "cpu"
    seed = job.seed + job.repeat
    transform = prepare(load_transform(job.transform, dataset), dataset, tuned=True)
    if isinstance(transform, InStages):  # text, audio or video, whose transform does its own decoding
        images: list[Picked] = []
        forms, samples_per_pass = media.forms(dataset, transform, seed)
    else:
        images = pick(dataset, transform.steps.crop, seed, transform)
        forms = plain.forms(images, transform, on_cpu)
        samples_per_pass = dict.fromkeys(CeilingResult.SERIES, len(images))
    library_forms = plain.Forms()
    if job.library:
        with importing():
            module = importlib.import_module(f"loaderbench.ceilings.{job.library}")
        library_forms = module.forms(images, transform, on_cpu)
    forms |= library_forms

    gc.collect()  # now, so that it doesn't happen while a part is timed
    run_clock.wait_for_start()
    started = run_clock.now()
    passes_per_s = on_every_core(list(forms.values()), interleaved=True)
    timed = []
    for (part, library), passes in zip(forms, passes_per_s, strict=True):
        timed.append((samples_per_pass[part] * passes, part, library))
    rates = {}
    fastest_library = {}
    for rate, part, library in sorted(timed):  # the fastest form of each part comes last, and stays
        rates[part] = rate
        fastest_library[part] = library
    rates |= reading.rates(dataset, Path(job.read_from), job.cold)
    if images and not on_cpu:  # last, as CUDA doesn't survive a fork
        rates |= _on_the_gpu(images, transform)

    has_own_operators = any(part == "transform" for part, _ in library_forms)
    return CeilingResult(
        samples_per_s=rates,
        clock_start=started,
        decoder=fastest_library["decode"],
        operators_of=job.library if has_own_operators else "",
        headline=f"{dataset.in_units(CeilingResult.in_series(rates)):,.0f} {dataset.traits.rate} in series",
    )


def _on_the_gpu(sample: list[Picked], transform: Transform) -> dict[str, float]:
    """Returns the samples per second of copying batches to the GPU, and of decoding JPEGs there."""
    dtype = torch.uint8 if transform.deferred else torch.float32
    files = [bytearray(picked.encoded) for picked in sample if jpeg_size(picked.encoded)]  # torch wants them writable
    jpegs = [torch.frombuffer(file, dtype=torch.uint8) for file in files]
    with join_ranks("cuda", 1) as ranks:

        def per_second(work: Callable[[], object]) -> float:
            def until_done() -> None:
                work()
                ranks.synchronise_device()

            return on_this_core([until_done])[0]

        pinned = torch.zeros(len(sample), *transform.shape, dtype=dtype, pin_memory=True)
        rates = {"copy": len(sample) * per_second(lambda: pinned.to(ranks.device, non_blocking=True))}
        if jpegs:
            jpegs *= BATCHES_AT_ONCE
            rates["nvJPEG"] = len(jpegs) * per_second(lambda: decode_jpeg(jpegs, "RGB", ranks.device))
    return rates
