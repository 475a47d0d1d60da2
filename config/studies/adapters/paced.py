"""A synthetic loader that hands out ready batches by a timetable, so that its true rate is known.

Options: `samples_per_s` (without it, no waiting at all), `burst` (batches that come together), `start_s` (a delay
before the first), `queue` (batches made before any is handed out) and `spin` (it computes for that long instead).
"""

import math
import time
from collections.abc import Iterator

import torch

from loaderbench.toolkit.api import Batch, Feed, Request, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "synthetic": True}

ORDERS = 2  # made in advance and taken in turn, so that an epoch's start costs nothing


def read(request: Request) -> Feed:
    dataset = FileDataset(request)
    options = request.options
    examples = [dataset[index] for index in range(len(dataset))]

    def shuffled_batches() -> list[Batch]:
        order = torch.randperm(len(examples)).split(request.batch_size)
        return [collate([examples[index] for index in indices.tolist()]) for indices in order]

    epochs = [shuffled_batches() for _ in range(ORDERS)]
    if "samples_per_s" not in options:
        return Feed(lambda number: epochs[number % ORDERS], 0)
    burst = options.get("burst", 1)
    queue = options.get("queue", 0)
    seconds_per_batch = request.batch_size / options["samples_per_s"]

    def spinning(number: int) -> Iterator[Batch]:
        due = time.thread_time()
        for batch in epochs[number % ORDERS]:
            due += seconds_per_batch
            while time.thread_time() < due:
                pass
            yield batch

    def epoch(number: int) -> Iterator[Batch]:
        started = time.monotonic() + (0 if number else options.get("start_s", 0))
        for made, batch in enumerate(epochs[number % ORDERS], start=1):
            due = started + max(math.ceil(made / burst) * burst, queue) * seconds_per_batch
            early = due - time.monotonic()
            if early > 0:
                time.sleep(early)
            yield batch

    return Feed(spinning if options.get("spin") else epoch, max(burst, queue) * request.batch_size)
