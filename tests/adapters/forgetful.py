"""A loader whose state counts the two batches that it pretends to have read ahead."""

import random

from loaderbench.toolkit.api import Feed, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "unsupported": {"s3": "no", "detection": "no", "filter": "no", "ranks": "no"}}


def read(request):
    dataset = FileDataset(request)
    size = request.batch_size
    position = {"done": 0}

    def epoch(number):
        order = random.Random(request.seed + number).sample(range(len(dataset)), len(dataset))
        while indices := order[position["done"] * size :][:size]:
            position["done"] += 1
            yield collate([dataset[index] for index in indices])
        position["done"] = 0

    return Feed(epoch, 0, state_dict=lambda: {"done": position["done"] + 2}, load_state_dict=position.update)
