"""MosaicML Streaming: MDS shards, with an order worked out in advance for every rank and worker."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import boto3
import streaming
from streaming.base.shared import prefix
from streaming.base.storage.download import S3Downloader

from loaderkit.dataset import sharding
from loaderkit.dataset.loose_files import Selection, write_index
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.source import Options
from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.feeds import with_local_copy
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.s3 import Access

ABOUT = {
    "packages": ["mosaicml-streaming"],
    "api": "streaming.StreamingDataLoader; with a filter, StreamingDataset in a torch DataLoader",
    "keeps_a_copy": True,
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs"
    ),
    "resume": "StreamingDataLoader.state_dict",
    "resumes_with_other": ["rank", "workers", "ranks"],
    "seeded": True,
    "race_order": 90,
    "media": {
        "text": {
            "tuned_options": {"prefetch": 8},
            "holds": {"tokenizers": "it imports transformers, which takes no other tokenizers"},
        }
    },
}

SHARD_BYTES = 1 << 26  # MDSWriter's own limit
LARGEST_SHARD_BYTES = 2**32 - 1  # that its offsets can address
HEADER_BYTES = 1000  # more than a shard's header and one sample's other columns take
SHUFFLE_BLOCK = 5_000_000  # samples over which its algorithm py1e scatters a shard, at most

# Mosaic numbers its shared memory blocks from 0, so two jobs that start together would take the same names.
# Whoever starts several jobs on one machine can give each its own digits in this variable.
prefix._each_prefix_int = lambda: itertools.count(100 * int(os.environ.get("LOADERKIT_SHM_PREFIX", 0)))


class Downloader(S3Downloader):
    """Mosaic's S3 downloader, with the user's S3 settings. The original takes only an endpoint, from a variable."""

    def __init__(self, access: Access) -> None:
        super().__init__()
        self.access = access

    def _create_s3_client(self, unsigned: bool = False, timeout: float = 60) -> None:
        if unsigned:  # after any status 400, Mosaic would retry without credentials for ever
            raise UserError("S3 refused Mosaic's request (400); check the credentials")
        options = self.access.boto3_options(read_timeout=timeout, retries={"mode": "adaptive"})
        self._s3_client = boto3.Session().client("s3", **options)


def write(dataset: Dataset, store: Path, options: Options) -> None:
    columns = {"id": "int", "image": "bytes", "target": "json"}
    samples = sharding.shard_size(dataset, options, SHARD_BYTES, dealt_whole=False)
    shard_bytes = samples * dataset.total_bytes // dataset.count + dataset.max_bytes + HEADER_BYTES
    entries = dataset.mixed(options)
    with streaming.MDSWriter(out=str(store), columns=columns, size_limit=min(shard_bytes, LARGEST_SHARD_BYTES)) as sink:
        for entry, image in dataset.samples(entries):
            sink.write({"id": entry.id, "image": image, "target": entry.target})
    write_index(store, entries)


def read(request: Request) -> Feed:
    transform = request.transform
    request.join_ranks()
    request.seeds.rank = 0  # it can resume on other ranks, and a sample must keep its seed then

    class Examples(streaming.StreamingDataset):
        def get_item(self, sample_id: int, retry: int = 7) -> Example:
            row = super().get_item(sample_id, retry)
            return transform(row["id"], row["image"], row["target"])

    places: Options = {"local": request.store}
    if request.remote:
        stream = streaming.Stream(remote=request.store, local=str(request.shared_scratch))
        stream._downloader = Downloader(request.s3)
        places = {"streams": [stream]}
    dataset = Examples(**places, shuffle=True, shuffle_seed=request.seed, batch_size=request.batch_size)
    if request.remote:  # forked workers would share the connection that fetched the index, and get each other's shards
        dataset.streams[0]._downloader.clean_up()
    if request.filter:
        feed = request.shuffled_feed(Selection(request, dataset.get_item))
        feed.notes.append("has no filter, so the chosen rows are read one by one")
        return with_local_copy(request, feed, request.dataset.count)  # a row brings its whole shard
    loader = request.data_loader(dataset, streaming.StreamingDataLoader)

    def epoch(number: int) -> Iterable[Batch]:
        request.set_epoch(number)
        dataset.next_epoch = number
        return loader

    feed = Feed(
        request.finish(epoch),
        request.read_ahead,
        steps=len(loader),
        full_steps=len(dataset) // request.batch_size,
        state_dict=loader.state_dict,
        load_state_dict=loader.load_state_dict,
    )
    # Reading any sample of a shard downloads the whole shard.
    fetched = SHUFFLE_BLOCK // request.ranks + max(request.workers, 1) * dataset.predownload
    return with_local_copy(request, feed, fetched)
