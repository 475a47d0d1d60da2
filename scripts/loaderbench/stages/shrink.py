"""The stage that makes a dataset's shrunk copy, which all its stores are then written from, and times that."""

import os
import time
from dataclasses import replace

from loaderbench.host.disk import empty_folder, format_bytes, require_free_space
from loaderbench.results.datasets import open_dataset
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import ShrinkJob
from loaderbench.schema.records import DatasetFacts, DatasetResult, Shrinking
from loaderbench.schema.serial import from_json
from loaderkit.dataset.shrinking import Shrink, shrink


def run(job: ShrinkJob) -> DatasetResult:
    original = read_record(job.dataset.record, DatasetResult).result
    dataset = open_dataset(job.dataset)
    how = Shrink.named(job.shrink, dataset.medium)
    folder = empty_folder(job.data)

    started = time.perf_counter()
    shrunk = shrink(dataset, how, folder, lambda needed: require_free_space(folder, needed, "the shrunk copy"))
    seconds = time.perf_counter() - started
    os.sync()  # or the kernel would still be writing the copy during a measurement

    return replace(
        original,
        dataset=from_json(DatasetFacts, vars(original.dataset) | shrunk.facts()),
        shrinking=Shrinking(seconds, dataset.total_bytes, original.headline),
        headline=f"{format_bytes(dataset.total_bytes)} to {format_bytes(shrunk.total_bytes)} in {seconds:.1f} s",
    )
