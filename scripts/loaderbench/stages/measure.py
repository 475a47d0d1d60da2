"""One timed repeat of a cell, in a fresh process."""

import gc
import importlib
from dataclasses import replace
from pathlib import Path

import torch

from loaderbench.errors import Unsupported
from loaderbench.manifest import Dataset
from loaderbench.results.records import read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.runner.importing import import_file
from loaderbench.runner.ranks import join_ranks
from loaderbench.runner.request import make_request
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.records import AuditResult, Result
from loaderbench.timing import page_cache
from loaderbench.timing.accuracy import validation_accuracy
from loaderbench.timing.timing import time_cached_step, time_run
from loaderbench.timing.training import Trainer
from loaderbench.toolkit.api import Batch, Request


def run(job: MeasureJob) -> Result:
    audit = read_record(job.audit, AuditResult).result
    target, cold = job.target_accuracy, job.cell.cache == "cold"
    accuracies: list[float] = []
    still_cached: list[float] = []
    with join_ranks(job.device, job.cell.ranks, job.nodes) as ranks:
        adapter, request, dataset = import_file(job.adapter), make_request(job, ranks), Dataset.open(job.dataset)
        consumer = importlib.import_module(f"loaderbench.consumers.{job.consumer.module}")
        side = [dataset.size, *request.transform.shape][-1]
        # Batches of audio differ in their seconds, and a library could look fed only by making them smaller.
        settings = replace(job.consumer, of_samples=job.cell.batch_size) if dataset.medium == "audio" else job.consumer
        step = consumer.build(settings, replace(dataset, size=side), ranks.device, ranks.count)
        on_a_gpu = job.device == "cuda" and not job.consumer.paper_step
        if job.consumer.module == "classifier" and (on_a_gpu or job.consumer.compile):
            _rehearse(step, audit.batch_sizes, request)
        plain = replace(request, augment=False, tuned=False).transform if target else None
        unshrunk = Dataset.open(job.dataset.unshrunk)  # a model is judged on images as it will meet them

        def between_epochs() -> bool:
            if cold:
                still_cached.append(page_cache.evict(Path(job.store)))
            if plain:
                accuracies.append(validation_accuracy(step.model, unshrunk, plain, request.batch_size, ranks.device))
            return bool(target and accuracies[-1] >= target)

        if cold and (left := max(ranks.gather(page_cache.evict(Path(job.store))))) > page_cache.COLD_ENOUGH:
            raise Unsupported(f"{left:.0%} of the store stays in memory after eviction, as it does on tmpfs")
        hook = between_epochs if cold or target else None
        gc.collect()  # now, and not while the loader is timed
        result, batch = time_run(adapter.read, request, step, ranks, job, audit.units or audit.delivered or 0, hook)
        cached_rate = None
        if job.consumer.real and dataset.medium != "audio":  # whose padding makes no batch like another
            cached_step_s = time_cached_step(step, batch, ranks)
            cached_rate = ranks.add_up(batch.units)[0] / dataset.units_per_sample / cached_step_s
    if result is None:  # only rank 0's is kept
        return Result()
    result.cached_samples_per_s, result.accuracies, result.still_cached = cached_rate, accuracies, still_cached
    rate = dataset.in_units(result.window.samples / result.window.seconds)
    result.headline = f"{rate:,.1f} {dataset.traits.rate}"
    result.headline += f", {accuracies[-1]:.1%} right after {len(accuracies)} epochs" if accuracies else ""
    return result


def _rehearse(trainer: Trainer, batch_sizes: list[int], request: Request) -> None:
    """Each new size of batch costs a second once in a training, which in a short window would pass for waiting."""
    for size in batch_sizes:
        beat()
        labels = torch.zeros(size, dtype=torch.int64)
        trainer.rehearse(Batch(labels, torch.randn(size, *request.transform.shape), labels).to(request.device))
