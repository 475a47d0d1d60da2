"""PyTorch's DataLoader, each of whose processes spins after a batch until it has lost 15% of its speed."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loaderbench.toolkit.api import Batch, Feed, Request
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"packages": ["torch"], "format": "files", "api": "torch.utils.data.DataLoader", "tuned": "as pytorch's"}

SPEED = 0.85
paid_until: dict[int, float] = {}  # each process's CPU time


def brake() -> None:
    """Spins for long enough that the CPU time since the last call grows by the factor 1 / SPEED."""
    now = time.process_time()
    since = paid_until.get(os.getpid(), now)
    until = since + (now - since) / SPEED
    paid_until[os.getpid()] = until
    while time.process_time() < until:
        pass


class Slowed(FileDataset):
    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        brake()
        return [self[index] for index in indices]


def read(request: Request) -> Feed:
    feed = request.shuffled_feed(Slowed(request))

    def epoch(number: int) -> Iterator[Batch]:
        for batch in feed.epoch(number):
            brake()
            yield batch

    return replace(feed, epoch=epoch)
