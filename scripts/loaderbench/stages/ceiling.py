"""How fast this machine can do each stage of loading a dataset, in its fastest form and with nothing else to do."""

import gc
import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torchvision.io import decode_jpeg

from loaderbench.ceilings import media, plain, reading
from loaderbench.ceilings.sample import Picked, pick
from loaderbench.ceilings.timing import on_every_core, on_this_core
from loaderbench.manifest import Dataset
from loaderbench.runner.importing import importing
from loaderbench.runner.ranks import join_ranks
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import CeilingJob
from loaderbench.schema.records import CeilingResult
from loaderbench.timing import seat
from loaderkit.media.image.decoding import jpeg_size
from loaderkit.media.image.transform import Transform, prepare
from loaderkit.media.staged import InStages

BATCHES_AT_ONCE = 4  # nvJPEG gains from more images than a sample has


def run(job: CeilingJob) -> CeilingResult:
    dataset, on_cpu = Dataset.open(job.dataset), job.device == "cpu"
    transform = prepare(load_transform(job.transform, dataset), dataset, tuned=True)
    sample, own = list[Picked](), plain.Forms()
    if isinstance(transform, InStages):
        forms, worth = media.forms(dataset, transform, job.seed + job.repeat)
    else:
        sample = pick(dataset, transform.steps.crop, job.seed + job.repeat)
        forms, worth = plain.forms(sample, transform, on_cpu), dict.fromkeys(CeilingResult.SERIES, len(sample))
    if job.library:
        with importing():
            module = importlib.import_module(f"loaderbench.ceilings.{job.library}")
        own = module.forms(sample, transform, on_cpu)
    gc.collect()  # now, and not while a stage is timed
    seat.wait_for_start()
    started, forms = seat.now(), forms | own
    passes = on_every_core(list(forms.values()), in_turns=True)
    timed = sorted((worth[form[0]] * rate, *form) for rate, form in zip(passes, forms, strict=True))
    rates, fastest = {stage: rate for rate, stage, _ in timed}, {stage: library for _, stage, library in timed}
    rates |= reading.rates(dataset, Path(job.read_from), job.cold)
    if sample and not on_cpu:  # last, as CUDA doesn't survive a fork
        rates |= _on_the_gpu(sample, transform)
    return CeilingResult(
        samples_per_s=rates,
        clock_start=started,
        decoder=fastest["decode"],
        operators_of=job.library if any(stage == "transform" for stage, _ in own) else "",
        headline=f"{dataset.in_units(CeilingResult.in_series(rates)):,.0f} {dataset.traits.rate} in series",
    )


def _on_the_gpu(sample: list[Picked], transform: Transform) -> dict[str, float]:
    """Returns the samples per second of copying batches to the GPU, and of decoding JPEGs there."""
    dtype = torch.uint8 if transform.deferred else torch.float32
    jpegs = [torch.frombuffer(each.encoded, dtype=torch.uint8) for each in sample if jpeg_size(each.encoded)]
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
