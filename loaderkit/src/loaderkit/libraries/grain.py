"""Grain: an ArrayRecord file, read at random through its Dataset API."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grain
import torch
from array_record.python.array_record_module import ArrayRecordWriter

from loaderkit.dataset.loose_files import list_files, write_index
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.feeds import InSequence, Reading, Start
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["grain", "array-record"],
    "api": "grain.MapDataset.to_iter_dataset, then mp_prefetch",
    "tuned_api": "grain.MapDataset.to_iter_dataset",
    "unsupported": {"s3": "ArrayRecord reads local files and Google Cloud Storage, but not S3"},
    "workers": "threads when tuned",
    "tuned": (
        "works on threads in place of processes; runs torchvision's steps in faster forms; "
        "writes each image straight into a reused batch"
    ),
    "resume": "the iterator's get_state",
    "resumes_with_other": ["rank"],
    "seeded": True,
    "seed_limits": [
        {
            "recipes": ["tuned"],
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "tuned Grain runs the steps on threads of the training process",
        }
    ],
    "race_order": 50,
    "media": {"text": {"tuned_options": {"prefetch": 8}}},
}

FILE = "data.array_record"
MOST_EPOCHS = 1_000_000


def write(dataset: Dataset, store: Path, options: Options) -> None:
    # The settings that ArrayRecord advises for random access.
    sink = ArrayRecordWriter(str(store / FILE), "group_size:1,uncompressed")
    for entry, image in dataset.samples():
        sink.write(json.dumps([entry.id, entry.target]).encode() + b"\n" + image)
    sink.close()
    write_index(store, dataset.entries())


def read(request: Request) -> Feed:
    source = grain.sources.ArrayRecordDataSource(str(Path(request.store, FILE)))
    records = grain.MapDataset.source(source)
    if request.filter:
        records = records.slice([position for position, _ in list_files(request)])
    share = len(records) // request.ranks  # what is left over would put the ranks out of step
    records = records.shuffle(request.seed).slice(slice(request.rank, share * request.ranks, request.ranks))
    steps = math.ceil(share / request.batch_size)
    # One long stream, as in its guide: each pass is shuffled anew, and the workers start once.
    batches = records.batch(request.batch_size, batch_fn=list).repeat(MOST_EPOCHS)
    batches = batches.map_with_index(_batch_loader(request, steps))

    def start_reading(start: Start) -> Reading:
        iterator = _prefetching(batches.slice(slice(start.first_epoch * steps, None)), request)
        done = 0  # of this epoch's steps, as the stream knows nothing of epochs
        if start.state:
            iterator.set_state(start.state["iterator"])
            done = start.state["done"]

        def next_epoch() -> Iterator[Batch]:
            nonlocal done
            while done < steps:
                batch = next(iterator)
                done += 1
                yield batch if request.tuned else request.batching.from_arrays(batch)
            done = 0

        return Reading(next_epoch, lambda: {"iterator": iterator.get_state(), "done": done})

    epochs = InSequence(start_reading)
    feed = Feed(
        request.finish(epochs),
        read_ahead=request.read_ahead + request.workers * request.batch_size,
        notes=["workers are threads"] if request.tuned else [],
        steps=steps,
        full_steps=share // request.batch_size,
    )
    return epochs.resumable(feed)


def _batch_loader(request: Request, steps: int) -> Callable[[int, list[bytes]], Any]:
    """Returns the function that makes a batch from its place in the stream and its records.

    The function is pickled for Grain's worker processes, so it holds only the parts of the request that it needs.
    """
    transform = request.transform
    seeds = request.seeds
    fill = request.batch_filler() if request.tuned else None
    in_worker_process = request.workers > 0 and not request.tuned

    def examples(step: int, records: list[bytes]) -> Iterator[Example]:
        seeded = transform.seeded_by(seeds.in_epoch(step // steps))  # the workers read ahead into the next epoch
        for record in records:
            header, _, data = record.partition(b"\n")
            sample_id, target = json.loads(header)
            yield seeded(sample_id, data, target)

    def load(step: int, records: list[bytes]) -> Any:
        if fill:
            return fill(examples(step, records))
        if in_worker_process:
            torch.set_num_threads(1)
        # NumPy's arrays leave its workers through shared memory.
        return transform.batching.as_arrays(list(examples(step, records)))

    return load


def _prefetching(batches: Any, request: Request) -> Any:
    """Returns an iterator over the batches, which threads make in the tuned recipe, and processes in the default."""
    if request.tuned:
        options = grain.ReadOptions(request.workers, prefetch_buffer_size=request.workers * request.prefetch)
        return iter(batches.to_iter_dataset(options))
    stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    options = grain.MultiprocessingOptions(request.workers, per_worker_buffer_size=request.prefetch)
    return iter(stream.mp_prefetch(options))
