"""Make a dataset's shrunk copy, which all its stores are then written from, and time that."""

import os
import time
from dataclasses import replace

from loaderbench.host.disk import empty_folder, format_bytes, require_free_space
from loaderbench.manifest import Dataset
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import ShrinkJob
from loaderbench.schema.records import DatasetFacts, DatasetResult, Shrinking
from loaderbench.schema.serial import from_json
from loaderkit.dataset.shrinking import Shrink, shrink
from loaderkit.media.medium import medium_of


def run(job: ShrinkJob) -> DatasetResult:
    original, dataset = read_record(job.dataset.record, DatasetResult).result, Dataset.open(job.dataset)
    how, folder = Shrink.named(job.shrink, dataset.medium), empty_folder(job.data)
    require_free_space(folder, medium_of(dataset.medium).shrunk_bytes(dataset, how), "the shrunk copy")
    started = time.perf_counter()
    shrunk = shrink(dataset, how, folder)
    seconds = time.perf_counter() - started
    os.sync()  # or the kernel would still be writing them during a measurement
    headline = f"{format_bytes(dataset.total_bytes)} to {format_bytes(shrunk.total_bytes)} in {seconds:.1f} s"
    shrinking = Shrinking(seconds, dataset.total_bytes, original.headline)
    return replace(original, dataset=from_json(DatasetFacts, vars(shrunk)), shrinking=shrinking, headline=headline)
