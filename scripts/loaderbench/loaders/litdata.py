"""LitData: binary chunks, shuffled as chunks and within each one."""

import json
import os
import random
from pathlib import Path
from typing import Any

import litdata
from litdata.streaming import downloader

from loaderbench.manifest import Dataset
from loaderbench.records import Json
from loaderbench.toolkit import files, shards
from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.file_dataset import Selection
from loaderbench.toolkit.transforms import Example

ABOUT = {
    "packages": ["litdata"],
    "notes": ["shuffles chunks and within each, so its store is written in shuffled order"],
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
}


def write(dataset: Dataset, store: Path, options: Json) -> None:
    entries = list(dataset.entries())
    if options.get("shuffle_store", True):  # a batch comes from one chunk, so sorted classes would never mix
        random.Random(0).shuffle(entries)

    def row(position: int) -> Json:
        entry = entries[position]
        return {"id": entry.id, "image": dataset.read(entry), "target": json.dumps(entry.target)}

    settings = {"num_workers": 1, "start_method": "fork", "reorder_files": False, "keep_data_ordered": True}
    litdata.optimize(
        row, [*range(len(entries))], str(store), chunk_size=shards.shard_size(dataset, options), **settings
    )
    files.write_index(store, entries)


def read(request: Request) -> Feed:
    transform, notes = request.transform, []

    def prepare(row: Any) -> Example:
        return transform(row["id"], row["image"], json.loads(row["target"]))

    settings: Json = {"shuffle": True, "seed": request.seed, "transform": prepare}
    if request.remote:
        if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"):
            downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for this
        settings["cache_dir"] = str(request.scratch)
        notes.append("keeps the chunks that it fetches on the local disk")
    # Ranks stay in step by dropping what doesn't fill a batch on each.
    dataset = litdata.StreamingDataset(request.store, drop_last=request.ranks > 1, **settings)
    if request.filter:
        feed = request.shuffled_feed(Selection(request, dataset.__getitem__))
        return Feed(feed.epoch, feed.read_ahead, ["has no filter, so the chosen rows are read one by one"])
    loader = litdata.StreamingDataLoader(dataset, persistent_workers=request.persistent, **request.loader_settings())
    return Feed(request.finish(lambda number: loader), request.read_ahead, notes)
