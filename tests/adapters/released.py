"""An outside adapter with only the names that the first release's docs show: its own store, and no DataLoader."""

import dataclasses
import json
import random

from loaderbench.errors import Unsupported
from loaderbench.manifest import Dataset
from loaderbench.toolkit.api import Feed, Request

ABOUT = {"packages": ["torch"], "workers": "threads", "tuned": "uint8 until the batch", "tuned_options": {"own": True}}


def write(dataset: Dataset, store, options):
    assert [entry.id for entry, _ in dataset.samples()] == list(range(dataset.count))
    for entry, data in dataset.samples():
        (store / str(entry.id)).write_bytes(data)
    (store / "targets.json").write_text(json.dumps([entry.target for entry in dataset.entries()]))


def read(request: Request) -> Feed:
    if request.batch_size == 5:
        raise Unsupported("five is not a round number")
    request = dataclasses.replace(request, workers=0)
    listed = list(enumerate(json.loads(request.read_file("targets.json"))))
    fill = request.batch_filler()

    def epoch(number):
        order = random.Random(request.seed + number).sample(listed, len(listed))
        for start in range(0, len(order), request.batch_size):
            chosen = order[start : start + request.batch_size]
            yield fill(request.transform(key, request.read_file(str(key)), target) for key, target in chosen)

    return Feed(request.finish(epoch), 0, ["a note of its own"])
