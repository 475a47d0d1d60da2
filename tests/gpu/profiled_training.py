"""Trains a tiny model on the GPU from a slow loader, until `profile` ends it."""

import itertools
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Slow(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.full((16,), index / 64), index % 2, torch.arange(8)  # tokens have the loss looked at


if __name__ == "__main__":
    # A script may read data before it starts CUDA, and before it takes any memory on a GPU.
    list(DataLoader(range(2)))
    torch.cuda.init()
    list(DataLoader(range(25)))

    device = torch.device("cuda", torch.cuda.device_count() - 1)
    model = torch.nn.Linear(16, 2).to(device)
    loader = DataLoader(Slow(), batch_size=4, shuffle=True)
    for _ in itertools.count():
        for inputs, labels, _tokens in loader:
            torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
