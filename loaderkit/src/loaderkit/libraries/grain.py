"""Grain: an ArrayRecord file, read at random through its Dataset API."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import grain
import torch
from array_record.python.array_record_module import ArrayRecordWriter

from loaderkit.dataset import loose_files as files
from loaderkit.dataset.loose_files import list_files
from loaderkit.dataset.manifest import Dataset, Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.feeds import InSequence, Reading
from loaderkit.feeding.request import Feed, Request
from loaderkit.media.image.transform import Example

ABOUT = {
    "packages": ["grain", "array-record"],
    "api": "grain.MapDataset.to_iter_dataset, then mp_prefetch",
    "tuned_api": "grain.MapDataset.to_iter_dataset",
    "unsupported": {"s3": "ArrayRecord reads local files and Google Cloud Storage, but not S3"},
    "workers": "threads when tuned",
    "tuned": "threads for processes, torchvision's decoder, written straight into reused buffers",
    "resume": "the iterator's get_state",
    "resumes_with_other": ["rank"],
    "media": {"text": {"tuned_options": {"prefetch": 8}}},
}

FILE = "data.array_record"
MOST_EPOCHS = 1_000_000


def write(dataset: Dataset, store: Path, options: Options) -> None:
    sink = ArrayRecordWriter(str(store / FILE), "group_size:1,uncompressed")  # as it asks for random access
    for entry, image in dataset.samples():
        sink.write(json.dumps([entry.id, entry.target]).encode() + b"\n" + image)
    sink.close()
    files.write_index(store, dataset.entries())


def read(request: Request) -> Feed:
    transform, workers, batching = request.transform, request.workers, request.batching

    def prepare(record: bytes) -> Example:
        header, _, image = record.partition(b"\n")
        sample_id, target = json.loads(header)
        return transform(sample_id, image, target)

    def stack(records: list[bytes]) -> Options:  # NumPy arrays leave its workers through shared memory
        if workers:
            torch.set_num_threads(1)
        return batching.as_arrays([prepare(record) for record in records])

    source = grain.sources.ArrayRecordDataSource(str(Path(request.store, FILE)))
    records = grain.MapDataset.source(source)
    if request.filter:
        records = records.slice([position for position, _ in list_files(request)])
    share = len(records) // request.ranks  # what is left over would put the ranks out of step
    records = records.shuffle(request.seed).slice(slice(request.rank, share * request.ranks, request.ranks))

    ahead, steps, fill = workers * request.prefetch, math.ceil(share / request.batch_size), request.batch_filler()
    batches = records.batch(
        request.batch_size, batch_fn=(lambda some: fill(map(prepare, some))) if request.tuned else stack
    )

    def start(number: int, state: Options | None) -> Reading:
        """One long stream, as in its guide: each pass is shuffled anew, and the workers start once."""
        rest = batches.repeat(MOST_EPOCHS).slice(slice(number * steps, None))
        if request.tuned:
            ready = iter(rest.to_iter_dataset(grain.ReadOptions(num_threads=workers, prefetch_buffer_size=ahead)))
        else:
            stream = rest.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
            options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=request.prefetch)
            ready = iter(stream.mp_prefetch(options))
        done = 0  # of this epoch's steps, as the stream knows nothing of epochs
        if state:
            ready.set_state(state["iterator"])
            done = state["done"]

        def next_epoch() -> Iterator[Batch]:
            nonlocal done
            while done < steps:
                each, done = next(ready), done + 1
                yield each if request.tuned else batching.from_arrays(each)
            done = 0

        return Reading(next_epoch, lambda: {"iterator": ready.get_state(), "done": done})

    notes, epoch = ["workers are threads"] if request.tuned else [], InSequence(start)
    return epoch.resumable(Feed(request.finish(epoch), (ahead + workers) * request.batch_size, notes, steps))
