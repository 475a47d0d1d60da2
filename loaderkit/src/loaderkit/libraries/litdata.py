"""LitData: binary chunks, shuffled as chunks and within each one."""

import json
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import litdata

from loaderkit.dataset import loose_files as files
from loaderkit.dataset import sharding
from loaderkit.dataset.loose_files import Selection
from loaderkit.dataset.manifest import Dataset, Options, UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.feeds import InSequence, Reading, shuffled_feed, with_local_copy
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.parts import litdata_s3
from loaderkit.media.image.transform import Example

ABOUT = {
    "packages": ["litdata"],
    "api": "litdata.StreamingDataLoader; with a filter, StreamingDataset in a torch DataLoader",
    "notes": ["shuffles chunks, and within each"],
    "keeps_a_copy": True,
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
    "resume": "StreamingDataLoader.state_dict",
    "export_options": {"mend_state": True},
    "resumes_with_other": ["rank", "workers", "ranks"],
    "media": {"text": {"tuned_options": {"prefetch": 8}}},
}

CHUNKS_AHEAD = 32  # per worker: from S3 it raises max_pre_download by itself, up to this


def write(dataset: Dataset, store: Path, options: Options) -> None:
    entries = dataset.mixed(options)

    def row(position: int) -> Options:
        entry, image = dataset.sample_at(entries, position)
        return {"id": entry.id, "image": image, "target": json.dumps(entry.target)}

    settings = {
        "num_workers": dataset.writers,
        "start_method": "fork",
        "reorder_files": False,
        "keep_data_ordered": True,
    }
    litdata.optimize(row, [*range(len(entries))], str(store), chunk_size=_chunk_size(dataset, options), **settings)
    files.write_index(store, entries)


def _chunk_size(dataset: Dataset, options: Options) -> int:
    """Its FAQ advises 64 MB, and 256 MB for samples of megabytes."""
    aim_bytes = 256_000_000 if dataset.total_bytes > 1_000_000 * dataset.count else 64_000_000
    return sharding.shard_size(dataset, options, aim_bytes, dealt_whole=False)


def read(request: Request) -> Feed:
    transform = request.transform
    request.join_ranks()

    def prepare(row: Any) -> Example:
        return transform(row["id"], row["image"], json.loads(row["target"]))

    settings: Options = {"shuffle": True, "seed": request.seed, "transform": prepare}
    if request.remote:
        litdata_s3.use_own_store_for(request.store)
        settings["storage_options"] = request.s3.boto3_options(retries=litdata_s3.RETRIES)
        settings["cache_dir"] = str(request.scratch)
    # Ranks stay in step by dropping what doesn't fill a batch on each.
    dataset = litdata.StreamingDataset(request.store, drop_last=request.ranks > 1, **settings)
    # If it knows of several nodes, from its second epoch on it gives a chunk that lay across two to both.
    dataset.distributed_env.num_nodes = request.nodes if request.options.get("keep_to_nodes") else 1
    if request.filter:
        feed = shuffled_feed(request, Selection(request, dataset.__getitem__))
        feed.notes.append("has no filter, so the chosen rows are read one by one")
        return with_local_copy(request, feed, request.dataset.count)  # a row brings its whole chunk
    options = request.loader_settings() | {"persistent_workers": request.persistent}

    def start(number: int, state: Options | None) -> Reading:
        """Each persistent worker counts the epochs that it finishes, so after a break they would shuffle apart."""
        loader = litdata.StreamingDataLoader(dataset, **options)
        loader.current_epoch = number
        if state:  # it refuses one from when its folders were others, or from before the ranks had to be evened out
            now = {"input_dir_path": dataset.input_dir.path, "cache_dir_path": dataset.cache_dir.path}
            loader.load_state_dict(state | {"dataset": state["dataset"] | now | {"drop_last": dataset.drop_last}})
        if state and request.options.get("mend_state"):
            _mend(dataset, state["dataset"], request)
        # After an epoch's last batch it has nothing to restore, and its next pass is the next epoch.
        passes: list[Iterable[Batch]] = [()] if state and not loader.restore else []
        weakref.finalize(next_epoch := lambda: passes.pop() if passes else loader, _stop_workers, loader)
        return Reading(next_epoch, loader.state_dict)

    steps, epoch = len(litdata.StreamingDataLoader(dataset, **options)), InSequence(start)
    feed = epoch.resumable(Feed(request.finish(epoch), request.read_ahead, steps=steps))
    if dataset.distributed_env.num_nodes < request.nodes:
        feed.notes.append("deals its chunks out over all nodes in every epoch, so each comes to fetch them all")
    chunks = max(request.workers, 1) * (CHUNKS_AHEAD + 1)
    return with_local_copy(request, feed, chunks * _chunk_size(request.dataset, request.options))


def _mend(dataset: litdata.StreamingDataset, state: Options, request: Request) -> None:
    """Its next state would have the first epoch's order, and would forget a change of workers or ranks."""
    if (state["num_workers"], state["world_size"]) != (max(request.workers, 1), request.ranks):
        raise UserError("LitData would later repeat samples with other workers or ranks; start the epoch again")
    dataset.current_epoch = state["current_epoch"]


def _stop_workers(loader: litdata.StreamingDataLoader) -> None:
    """It and its iterator refer to each other, so persistent workers would live on until garbage is collected."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()
