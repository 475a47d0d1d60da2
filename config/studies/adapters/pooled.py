"""A synthetic loader with DataLoader's timetable: workers take turns, and stand still while their queues are full.

Options: `samples_per_s` (of all workers together), `prefetch` (batches per worker) and `hold_s` (how long the first
batch is kept back while the queues fill, as they do during a model's slow first step).
"""

import time
from collections import deque
from collections.abc import Iterator

import torch

from loaderbench.toolkit.api import Batch, Feed, Request, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "synthetic": True}


def read(request: Request) -> Feed:
    dataset = FileDataset(request)
    options = request.options
    workers = max(request.workers, 1)
    examples = [dataset[index] for index in range(len(dataset))]
    depth = workers * request.prefetch
    work_s = workers * request.batch_size / options["samples_per_s"]

    def epoch(number: int) -> Iterator[Batch]:
        started = time.monotonic()
        ready_at = deque(started + (1 + place // workers) * work_s for place in range(depth))
        time.sleep(0 if number else options.get("hold_s", 0))
        for indices in torch.randperm(len(examples)).split(request.batch_size):
            early = ready_at[0] - time.monotonic()
            if early > 0:
                time.sleep(early)
            # Taking a batch gives its worker another, to begin once it is through with those that it has.
            ready_at.append(max(ready_at[-workers], time.monotonic()) + work_s)
            ready_at.popleft()
            yield collate([examples[index] for index in indices.tolist()])

    return Feed(epoch, depth * request.batch_size)
