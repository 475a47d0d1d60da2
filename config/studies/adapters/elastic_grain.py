"""Grain's experimental ElasticIterator, which claims to resume on other ranks. It drops a last, short batch."""

import json
from collections.abc import Iterator
from typing import Any

import grain
import torch

from loaderbench.toolkit.api import Batch, Feed, Request
from loaderbench.toolkit.transforms import Example
from loaderkit.libraries.grain import FILE, write  # noqa: F401

ABOUT = {
    "packages": ["grain", "array-record"],
    "api": "grain.experimental.ElasticIterator",
    "workers": "threads",
    "unsupported": {"s3": "ArrayRecord has no S3", "detection": "not written for it", "filter": "it allows none"},
    "resume": "ElasticIterator.get_state",
    "resumes_with_other": ["rank", "workers", "ranks"],
}


def read(request: Request) -> Feed:
    def prepare(record: bytes) -> Example:
        header, _, image = record.partition(b"\n")
        sample_id, target = json.loads(header)
        return request.transform(sample_id, image, target)

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{request.store}/{FILE}"))
    shard = grain.sharding.ShardOptions(request.rank, request.ranks)
    reading = grain.ReadOptions(request.workers, request.workers * request.prefetch)
    batches: Any = None  # the present epoch's iterator
    loaded: list[Any] = []  # a state that the next epoch starts from

    def epoch(number: int) -> Iterator[Batch]:
        nonlocal batches
        request.set_epoch(number)
        examples = records.shuffle(request.seed + number).map(prepare)
        batches = grain.experimental.ElasticIterator(
            examples, request.ranks * request.batch_size, shard, read_options=reading
        )
        if loaded:
            batches.set_state(loaded.pop())
        for batch in batches:
            yield Batch(torch.as_tensor(batch["id"]), torch.as_tensor(batch["image"]), torch.as_tensor(batch["label"]))

    return Feed(epoch, request.read_ahead, state_dict=lambda: batches.get_state(), load_state_dict=loaded.append)
