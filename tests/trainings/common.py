"""What the scripts here share. A function that is named for a code has that fault, and one named `fine_` has none."""

import sys
import time
import warnings

import torch

warnings.simplefilter("ignore")
COUNT = 256
WEIGHT = torch.ones(1, requires_grad=True)


def train(loader, epochs=2, before=lambda epoch: None, step_s=0):
    for epoch in range(epochs):
        before(epoch)
        for _ in loader:
            WEIGHT.sum().backward()
            time.sleep(step_s)


def sample(number, count=COUNT):
    """They are sorted by label."""
    return torch.arange(4.0) + number / count, number * 4 // count


def shuffled(numbers, seed):
    return [numbers[place] for place in torch.randperm(len(numbers), generator=torch.Generator().manual_seed(seed))]


class Indexed(torch.utils.data.Dataset):
    def __init__(self, make=sample, count=COUNT):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, numbers, make=sample):
        self.numbers, self.make, self.epoch = numbers, make, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return map(self.make, self.numbers(self.epoch))


def own_part(numbers):
    worker = torch.utils.data.get_worker_info()
    return numbers[worker.id :: worker.num_workers] if worker else numbers


def everything(epoch):
    return shuffled(range(COUNT), epoch)


def run_cases(script):
    """Those that the command names, or all."""
    for name, case in script.items():
        if "_" in name and getattr(case, "__module__", "") == "__main__" and name in (sys.argv[1:] or script):
            case()
