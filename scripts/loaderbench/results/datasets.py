"""Opening the dataset that a job has scanned or shrunk."""

from dataclasses import replace
from pathlib import Path

from loaderbench.results.records import read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import DatasetRef
from loaderbench.schema.records import DatasetResult
from loaderkit.dataset.manifest import Dataset

HELD_OUT = "held-out"  # the folder, within a dataset's, of the samples that are set aside for validation


def open_dataset(reference: DatasetRef) -> Dataset:
    """Returns the dataset of that record. Reading its samples shows the job's supervisor that the job is alive."""
    facts = read_record(reference.record, DatasetResult).result.dataset
    folder = Path(reference.record).with_name("data")
    return replace(Dataset.from_facts(folder, reference.source, vars(facts)), progress=beat)


def held_out(dataset: Dataset) -> Dataset:
    """Returns the samples that the dataset's `holdout` has set aside for validation."""
    aside = replace(dataset, folder=dataset.folder / HELD_OUT)
    return replace(aside, count=len(aside.indexed()))
