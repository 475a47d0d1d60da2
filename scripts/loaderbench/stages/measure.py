"""The stage that times one repeat of a cell, in a fresh process."""

import gc
import importlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from loaderbench.errors import Unsupported
from loaderbench.results.datasets import open_dataset
from loaderbench.results.records import read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.runner.importing import import_file
from loaderbench.runner.ranks import Ranks, join_ranks
from loaderbench.runner.request import make_request
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.records import AuditResult, Result
from loaderbench.timing import page_cache
from loaderbench.timing.accuracy import validation_accuracy
from loaderbench.timing.loop import Step, time_cached_step, time_run
from loaderbench.timing.training import Trainer
from loaderbench.toolkit.api import Batch, Request
from loaderkit.dataset.manifest import Dataset


def run(job: MeasureJob) -> Result:
    audit = read_record(job.audit, AuditResult).result if job.needs_audit else None
    with join_ranks(job.device, job.cell.ranks, job.nodes) as ranks:
        adapter = import_file(job.adapter)
        request = make_request(job, ranks)
        dataset = open_dataset(job.dataset)
        step = _build_consumer(job, dataset, request, ranks)
        if audit and job.tunes_kernels:
            _rehearse(step, audit.batch_sizes, request)
        between_epochs = BetweenEpochs(job, request, step)
        if job.cell.cache == "cold":
            _empty_page_cache(Path(job.store), ranks)
        epoch_units = dataset.count
        if audit:
            epoch_units = audit.units or audit.delivered or 0
        gc.collect()  # now, so that it doesn't happen while the loader is timed
        result, first_batch = time_run(
            adapter.read,
            request,
            step,
            ranks,
            job,
            epoch_units=epoch_units,
            between_epochs=between_epochs.run if between_epochs.has_work else None,
        )
        cached_rate = None
        if job.consumer.real and not dataset.traits.padded:  # with padding, no batch is like another
            cached_rate = _rate_on_cached_batch(step, first_batch, dataset, ranks)
    if result is None:  # only rank 0's result is kept
        return Result()

    result.cached_samples_per_s = cached_rate
    result.accuracies = between_epochs.accuracies
    result.still_cached = between_epochs.still_cached
    rate = dataset.in_units(result.window.samples / result.window.seconds)
    result.headline = f"{rate:,.1f} {dataset.traits.rate}"
    if result.accuracies:
        result.headline += f", {result.accuracies[-1]:.1%} right after {len(result.accuracies)} epochs"
    return result


class BetweenEpochs:
    """The untimed work after each epoch: emptying the page cache again, and validating the model."""

    def __init__(self, job: MeasureJob, request: Request, step: Any) -> None:
        self.job = job
        self.request = request
        self.step = step
        self.has_work = job.cell.cache == "cold" or bool(job.target_accuracy)
        self.accuracies: list[float] = []
        self.still_cached: list[float] = []  # the share of the store that each eviction left
        if job.target_accuracy:
            self._transform = replace(request, augment=False, tuned=False).transform
            self._originals = open_dataset(job.dataset.unshrunk)  # a model is judged on images as it will meet them

    def run(self) -> bool:
        """Does the work, and returns whether the model has reached its target accuracy."""
        if self.job.cell.cache == "cold":
            self.still_cached.append(page_cache.evict(Path(self.job.store)))
        if not self.job.target_accuracy:
            return False
        accuracy = validation_accuracy(
            self.step.model, self._originals, self._transform, self.request.batch_size, self.request.device
        )
        self.accuracies.append(accuracy)
        return accuracy >= self.job.target_accuracy


def _build_consumer(job: MeasureJob, dataset: Dataset, request: Request, ranks: Ranks) -> Any:
    """Returns the function that takes a step on a batch. For a real model that is a Trainer."""
    consumer = importlib.import_module(f"loaderbench.consumers.{job.consumer.module}")
    settings = job.consumer
    if dataset.traits.padded:
        # Such batches differ in what they hold, so an emulated step takes its time in proportion to that.
        # Otherwise a library could keep the accelerator busy just by making its batches smaller.
        settings = replace(settings, of_samples=job.cell.batch_size)
    output_shape = request.transform.shape
    if output_shape:  # the model gets what the transform gives, whatever the dataset's `size`
        dataset = replace(dataset, size=output_shape[-1])
    return consumer.build(settings, dataset, ranks.device, ranks.count)


def _empty_page_cache(store: Path, ranks: Ranks) -> None:
    still_cached = max(ranks.gather(page_cache.evict(store)))
    if still_cached > page_cache.COLD_ENOUGH:
        raise Unsupported(f"{still_cached:.0%} of the store stays in memory after eviction, as it does on tmpfs")


def _rate_on_cached_batch(step: Step, batch: Batch, dataset: Dataset, ranks: Ranks) -> float:
    """Returns the samples per second of all ranks when they step on one batch, with no loader running."""
    step_s = time_cached_step(step, batch, ranks)
    [units] = ranks.add_up(batch.units)
    return units / dataset.units_per_sample / step_s


def _rehearse(trainer: Trainer, batch_sizes: list[int], request: Request) -> None:
    """Has the kernels for each batch size compiled and tuned before the timing starts.

    That takes about a second for each size, once in a whole training. In a short window it would look like waiting for
    data.
    """
    for size in batch_sizes:
        beat()
        labels = torch.zeros(size, dtype=torch.int64)
        images = torch.randn(size, *request.transform.shape)
        trainer.rehearse(Batch(ids=labels, images=images, labels=labels).to(request.device))
