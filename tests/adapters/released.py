"""An outside adapter as format 1's toolkit allowed it: its own store, its own threads, the paper's transform."""

import dataclasses
import json
import random

from loaderbench.errors import Unsupported
from loaderbench.manifest import Dataset, image_name
from loaderbench.toolkit import files
from loaderbench.toolkit.api import Feed, Request, collate
from loaderbench.toolkit.file_dataset import list_files
from loaderbench.toolkit.transforms import Transform
from loaderbench.toolkit.tuned import Normaliser, TunedTransform

ABOUT = {"packages": ["torch"], "workers": "threads", "tuned": "uint8 until the batch", "tuned_options": {"own": True}}


def write(dataset: Dataset, store, options):
    assert [entry.id for entry, _ in dataset.samples()] == list(range(dataset.count))
    files.write(dataset, store, options)
    (store / "classes.json").write_text(json.dumps(dataset.classes))


def read(request: Request) -> Feed:
    if request.batch_size == 5:
        raise Unsupported("five is not a round number")
    assert json.loads(request.read_file("classes.json")) == request.dataset.classes
    listed = list_files(dataclasses.replace(request, workers=0))
    transform = (TunedTransform if request.tuned else Transform)(request.dataset, request.augment)
    normalise = Normaliser(request.dataset, request.batch_size, request.device)

    def epoch(number):
        order = random.Random(request.seed + number).sample(listed, len(listed))
        for start in range(0, len(order), request.batch_size):
            some = order[start : start + request.batch_size]
            batch = collate([transform(key, request.read_file(image_name(key)), target) for key, target in some])
            yield batch._replace(images=normalise(batch.images)) if request.tuned else batch

    return Feed(epoch, 0, ["a note of its own"])
