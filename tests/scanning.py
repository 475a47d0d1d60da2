"""A dataset as a study's scan gives it, without Snakemake."""

import tempfile
from pathlib import Path

from loaderbench.manifest import Dataset
from loaderbench.schema.jobs import DatasetJob
from loaderbench.stages import dataset as stage
from loaderbench.study.datasets import resolve_source
from loaderbench.study.validation import check


def scan(beside, path=None, **entry):
    """The dataset, and the scan's result."""
    entry["path"] = str(path or beside)
    check(entry, "dataset", "the test")
    located = resolve_source(entry)
    assert located.contents
    job = DatasetJob(title="", source=located.source, output=f"{tempfile.mkdtemp(dir=Path(beside).parent)}/record.json")
    result = stage.run(job)
    return Dataset(job.data, **Dataset.lying_at(located.source.path), **vars(result.dataset)), result
