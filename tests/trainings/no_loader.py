"""python no_loader.py function|method|generator. A language model's loop, which takes random windows of tokens."""

import sys
import time

import torch

torch.manual_seed(0)
TOKENS = {"train": torch.randint(50, (5000,)), "val": torch.randint(50, (1000,))}
model = torch.nn.Embedding(50, 50)


def get_batch(split):
    starts = torch.randint(len(TOKENS[split]) - 9, (4,))
    time.sleep(0.02)  # storage
    windows = torch.stack([TOKENS[split][start : start + 9] for start in starts])
    return windows[:, :-1], windows[:, 1:]


class Windows:
    def __init__(self, split):
        self.split = split

    def next_batch(self):
        return get_batch(self.split)


def batches(split):
    while True:
        yield get_batch(split)


def loss_of(inputs, targets):
    return torch.nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())


sources = {
    "function": {split: lambda split=split: get_batch(split) for split in TOKENS},
    "method": {split: Windows(split).next_batch for split in TOKENS},
    "generator": {split: batches(split).__next__ for split in TOKENS},
}[sys.argv[1]]
for step in range(30):
    if step % 10 == 0:
        with torch.no_grad():
            for _ in range(3):
                loss_of(*sources["val"]())
    loss = loss_of(*sources["train"]())
    loss.backward()
print(f"loss {loss.item().hex()}")
