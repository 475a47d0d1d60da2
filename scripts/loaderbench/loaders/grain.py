"""Grain: an ArrayRecord file, read at random through its Dataset API."""

import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import grain
import numpy as np
import torch
from array_record.python.array_record_module import ArrayRecordWriter

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.toolkit import files
from loaderbench.toolkit.api import Batch, Feed, Request, batch_of
from loaderbench.toolkit.file_dataset import list_files
from loaderbench.toolkit.transforms import Example

ABOUT = {
    "packages": ["grain", "array-record"],
    "unsupported": {"s3": "ArrayRecord reads local files and Google Cloud Storage, but not S3"},
    "tuned": "threads for processes, torchvision's decoder, written straight into reused buffers",
}

FILE = "data.array_record"


def write(dataset: Dataset, store: Path, options: Json) -> None:
    sink = ArrayRecordWriter(str(store / FILE), "group_size:1,uncompressed")  # as it asks for random access
    for entry, image in dataset.samples():
        sink.write(json.dumps([entry.id, entry.target]).encode() + b"\n" + image)
    sink.close()
    files.write_index(store, dataset.entries())


def read(request: Request) -> Feed:
    transform, workers = request.transform, request.workers

    def prepare(record: bytes) -> Example:
        header, _, image = record.partition(b"\n")
        sample_id, target = json.loads(header)
        return transform(sample_id, image, target)

    def stack(records: list[bytes]) -> Json:  # NumPy arrays leave its workers through shared memory
        examples = [prepare(record) for record in records]
        return {"images": np.stack([example.pop("image") for example in examples]), "rest": examples}

    source = grain.sources.ArrayRecordDataSource(str(Path(request.store, FILE)))
    records = grain.MapDataset.source(source)
    if request.filter:
        records = records.slice([position for position, _ in list_files(request)])
    share = len(records) // request.ranks  # what is left over would put the ranks out of step
    records = records.shuffle(request.seed).slice(slice(request.rank, share * request.ranks, request.ranks))

    # One endless stream, as in its guide: each pass is shuffled anew, and the workers start once.
    ahead = workers * request.prefetch
    if request.tuned:
        fill = request.batch_filler()
        batches = records.batch(request.batch_size, batch_fn=lambda some: fill(map(prepare, some))).repeat()
        stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=workers, prefetch_buffer_size=ahead))
    else:
        batches = records.batch(request.batch_size, batch_fn=stack).repeat()
        stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        stream = stream.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=request.prefetch))
    endless: Any = iter(stream)

    def epoch(number: int) -> Iterator[Batch]:
        for batch in islice(endless, math.ceil(share / request.batch_size)):
            yield batch if request.tuned else batch_of(torch.from_numpy(batch["images"]), batch["rest"])

    notes = ["workers are threads"] if request.tuned else []
    return Feed(request.finish(epoch), (ahead + workers) * request.batch_size, notes)
