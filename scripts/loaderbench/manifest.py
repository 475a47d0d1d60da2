"""The dataset that a job works on. Adapters import these names."""

from dataclasses import dataclass, replace
from pathlib import Path

from loaderbench.results.records import read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import DatasetRef
from loaderbench.schema.records import DatasetResult
from loaderkit.dataset import manifest as portable
from loaderkit.dataset.manifest import Entry, Target, image_name, labels_of

__all__ = ["Dataset", "Entry", "Target", "image_name", "labels_of"]

HELD_OUT = "held-out"


@dataclass(frozen=True)
class Dataset(portable.Dataset):
    held_out_count: int = 0  # images set aside for validation, which `count` leaves out

    @classmethod
    def open(cls, reference: DatasetRef) -> "Dataset":
        facts = read_record(reference.record, DatasetResult).result.dataset
        return cls(folder=Path(reference.record).with_name("data"), **cls.lying_at(reference.source), **vars(facts))

    def held_out(self) -> "Dataset":
        return replace(self, folder=self.folder / HELD_OUT, count=self.held_out_count, held_out_count=0)

    def read(self, entry: Entry) -> bytes:
        beat()
        return super().read(entry)
