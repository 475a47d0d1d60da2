"""Fails on a label or a token that is too large, or on a sample that can't be read."""

import sys

import torch
from common import Indexed

case = sys.argv[1]


def read(index):
    if case == "sample" and index == 21:
        raise OSError("secret")
    return torch.rand(3), index % 4 + 1


def train(_rank=0):
    model = torch.nn.Linear(3, 4 if case in ("labels", "spawned") else 5)
    for inputs, labels in torch.utils.data.DataLoader(Indexed(read), 8, num_workers=1):
        if case == "tokens":
            torch.nn.Embedding(4, 2)(labels)
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()


if case == "spawned":  # which catches the error and exits, as Hydra does
    torch.multiprocessing.start_processes(train, start_method="fork")
else:
    train()
