"""PyTorch's DataLoader, whose workers spin after each batch until they have lost 15% of their speed."""

import time
from typing import Any

from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"packages": ["torch"], "format": "files", "api": "torch.utils.data.DataLoader", "tuned": "as pytorch's"}

SPEED = 0.85


class Slowed(FileDataset):
    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        began = time.thread_time()
        examples = [self[index] for index in indices]
        until = began + (time.thread_time() - began) / SPEED
        while time.thread_time() < until:
            pass
        return examples


def read(request: Request) -> Feed:
    return request.shuffled_feed(Slowed(request))
