"""LitData: binary chunks, shuffled as chunks and within each one."""

import json
import weakref
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import litdata

from loaderkit.dataset import sharding
from loaderkit.dataset.loose_files import Selection, write_index
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.feeds import InSequence, Reading, Start, with_local_copy
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.litdata import s3

ABOUT = {
    "packages": ["litdata"],
    "api": "litdata.StreamingDataLoader; with a filter, StreamingDataset in a torch DataLoader",
    "notes": ["shuffles chunks, and within each"],
    "keeps_a_copy": True,
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs"
    ),
    "resume": "StreamingDataLoader.state_dict",
    "export_options": {"mend_state": True},
    "resumes_with_other": ["rank", "workers", "ranks"],
    "seeded": True,
    "race_order": 70,
    "media": {"text": {"tuned_options": {"prefetch": 8}}},
}

CHUNKS_AHEAD = 32  # per worker: from S3 it raises max_pre_download by itself, up to this
# Its FAQ advises these sizes for a chunk.
CHUNK_BYTES = 64_000_000
CHUNK_BYTES_OF_LARGE_SAMPLES = 256_000_000
LARGE_SAMPLE_BYTES = 1_000_000


def write(dataset: Dataset, store: Path, options: Options) -> None:
    entries = dataset.mixed(options)

    def row(position: int) -> Options:
        entry, image = dataset.sample_at(entries, position)
        return {"id": entry.id, "image": image, "target": json.dumps(entry.target)}

    litdata.optimize(
        row,
        inputs=list(range(len(entries))),
        output_dir=str(store),
        chunk_size=_chunk_size(dataset, options),
        num_workers=dataset.writers,
        start_method="fork",
        reorder_files=False,
        keep_data_ordered=True,
    )
    write_index(store, entries)


def _chunk_size(dataset: Dataset, options: Options) -> int:
    """Returns the number of samples in a chunk."""
    has_large_samples = dataset.total_bytes > LARGE_SAMPLE_BYTES * dataset.count
    aim_bytes = CHUNK_BYTES_OF_LARGE_SAMPLES if has_large_samples else CHUNK_BYTES
    return sharding.shard_size(dataset, options, aim_bytes, dealt_whole=False)


def read(request: Request) -> Feed:
    request.join_ranks()
    request.seeds.rank = 0  # it can resume on other ranks, and a sample must keep its seed then
    dataset = _open(request)
    if request.filter:
        feed = request.shuffled_feed(Selection(request, dataset.__getitem__))
        feed.notes.append("has no filter, so the chosen rows are read one by one")
        return with_local_copy(request, feed, request.dataset.count)  # a row brings its whole chunk
    steps = len(request.data_loader(dataset, litdata.StreamingDataLoader))
    # Each persistent worker counts the epochs that it finishes, so after a break they would shuffle differently.
    epochs = InSequence(partial(_start_reading, request, dataset))

    def epoch(number: int) -> Iterable[Batch]:
        request.set_epoch(number)
        return epochs(number)

    full_steps = steps if dataset.drop_last else request.dataset.count // request.batch_size
    feed = epochs.resumable(Feed(request.finish(epoch), request.read_ahead, steps=steps, full_steps=full_steps))
    if dataset.distributed_env.num_nodes < request.nodes:
        feed.notes.append("deals its chunks out over all nodes in every epoch, so each comes to fetch them all")
    chunks = max(request.workers, 1) * (CHUNKS_AHEAD + 1)
    return with_local_copy(request, feed, chunks * _chunk_size(request.dataset, request.options))


def _open(request: Request) -> litdata.StreamingDataset:
    transform = request.transform

    def prepare(row: Any) -> Example:
        return transform(row["id"], row["image"], json.loads(row["target"]))

    settings: Options = {"shuffle": True, "seed": request.seed, "transform": prepare}
    if request.remote:
        s3.use_own_store_for(request.store)
        settings["storage_options"] = request.s3.boto3_options(retries=s3.RETRIES)
        settings["cache_dir"] = str(request.scratch)
    # Ranks stay in step by dropping what doesn't fill a batch on each.
    dataset = litdata.StreamingDataset(request.store, drop_last=request.ranks > 1, **settings)
    # By default LitData is told that there is one node. With several, from the second epoch on it gives a chunk that
    # was split between two nodes to both of them.
    dataset.distributed_env.num_nodes = request.nodes if request.options.get("keep_to_nodes") else 1
    return dataset


def _start_reading(request: Request, dataset: litdata.StreamingDataset, start: Start) -> Reading:
    loader = request.data_loader(dataset, litdata.StreamingDataLoader)
    loader.current_epoch = start.first_epoch
    if start.state:
        loader.load_state_dict(_with_present_settings(start.state, dataset))
        if request.options.get("mend_state"):
            _mend(dataset, start.state["dataset"], request)
    # After an epoch's last batch it has nothing to restore, and its next pass is the next epoch.
    nothing_is_left = bool(start.state) and not loader.restore

    def next_epoch() -> Iterable[Batch]:
        nonlocal nothing_is_left
        if nothing_is_left:
            nothing_is_left = False
            return ()
        return loader

    weakref.finalize(next_epoch, _stop_workers, loader)
    return Reading(next_epoch, loader.state_dict)


def _with_present_settings(state: Options, dataset: litdata.StreamingDataset) -> Options:
    """Returns a state that LitData takes, although its folders have moved or the ranks now have to be evened out."""
    present = {
        "input_dir_path": dataset.input_dir.path,
        "cache_dir_path": dataset.cache_dir.path,
        "drop_last": dataset.drop_last,
    }
    return state | {"dataset": state["dataset"] | present}


def _mend(dataset: litdata.StreamingDataset, state: Options, request: Request) -> None:
    """Makes the next saved state correct, so that a run can be resumed exactly a second time.

    Without this, that state would have the first epoch's order. It would also forget a change of workers or ranks, so
    such a change is refused.
    """
    if (state["num_workers"], state["world_size"]) != (max(request.workers, 1), request.ranks):
        raise UserError("LitData would later repeat samples with other workers or ranks; start the epoch again")
    dataset.current_epoch = state["current_epoch"]


def _stop_workers(loader: litdata.StreamingDataLoader) -> None:
    """Ends persistent workers now. Before 0.2.78 the loader and its iterator refer to each other, and linger."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()
