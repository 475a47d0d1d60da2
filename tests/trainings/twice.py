"""Streams that are split among workers, where only an epoch with one worker tells the data's repeats from a fault."""

import random

from common import COUNT, Stream, everything, own_part, run_cases, train
from torch.utils.data import DataLoader


def duplicates_across_workers():
    train(DataLoader(Stream(lambda _: own_part(random.sample(range(COUNT), COUNT))), 16, num_workers=2), 1, step_s=0.25)


def fine_with_each_sample_twice():
    data = Stream(lambda epoch: own_part([number for number in everything(epoch)[:128] for _ in range(2)]))
    train(DataLoader(data, 16, num_workers=2), 1, step_s=0.25)


if __name__ == "__main__":
    run_cases(globals())
