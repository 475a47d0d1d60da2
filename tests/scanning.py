"""A dataset as a study's scan gives it, without Snakemake."""

import tempfile
from pathlib import Path

from loaderbench.schema.jobs import DatasetJob
from loaderbench.stages import dataset as stage
from loaderbench.study.datasets import resolve_source
from loaderbench.study.validation import check
from loaderkit.dataset.manifest import Dataset


def scan(beside, path=None, **entry):
    """Returns the dataset, and the scan's result."""
    entry["path"] = str(path or beside)
    check(entry, "dataset", "the test")
    located = resolve_source(entry)
    assert located.contents
    job = DatasetJob(title="", source=located.source, output=f"{tempfile.mkdtemp(dir=Path(beside).parent)}/record.json")
    result = stage.run(job)
    return Dataset.from_facts(job.data, located.source.path, vars(result.dataset)), result
