"""A loader whose state counts the two batches that it pretends to have read ahead."""

import random

from loaderbench.toolkit.api import Feed, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "unsupported": {"s3": "no", "detection": "no", "filter": "no", "ranks": "no"}}


def read(request):
    dataset, size, at = FileDataset(request), request.batch_size, {"done": 0}

    def epoch(number):
        order = random.Random(request.seed + number).sample(range(len(dataset)), len(dataset))
        while indices := order[at["done"] * size :][:size]:
            at["done"] += 1
            yield collate([dataset[index] for index in indices])
        at["done"] = 0

    return Feed(epoch, 0, state_dict=lambda: {"done": at["done"] + 2}, load_state_dict=at.update)
